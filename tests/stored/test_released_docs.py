"""Programs and commands that follow the first release's docs still work."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import needs_dot

HERE = Path(__file__).parent


@needs_dot
def test_the_examples_and_commands_still_run(tmp_path):
    shutil.copytree(HERE / "format1/docs", tmp_path, dirs_exist_ok=True)
    shutil.copy(HERE / "format1/profile.json", tmp_path)
    # One of the commands runs `python`.
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    imports = os.pathsep.join([str(HERE.parents[1]), *sys.path])
    ran = subprocess.run(
        [sys.executable, HERE / "follow_docs.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": search_path, "PYTHONPATH": imports},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout[-2000:] + ran.stderr[-3000:]
    assert "2 engines could be 1" in ran.stdout and "torch.Size([4, 2])" in ran.stdout
    for name in ("map.dot", "map.svg", "map.png", "map.pdf", "heat.svg", "fix.toml"):
        assert (tmp_path / name).stat().st_size, name
