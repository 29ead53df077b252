"""Fetches the libraries that an interactive map holds, from the npm registry. It needs npm.

To upgrade one, change its version in trtviz/maps/page/vendor/libraries.json, and run
``python -m tools.vendor_page``.
"""

import json
import subprocess
import tarfile
import tempfile
from pathlib import Path

VENDOR = Path(__file__).parent.parent / "trtviz/maps/page/vendor"


def fetch(package: str, version: str, files: dict[str, str]) -> None:
    """``files`` maps each name in the vendor folder to its path in the package."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["npm", "pack", "--silent", f"{package}@{version}"], cwd=folder, check=True)
        (packed,) = Path(folder).glob("*.tgz")
        with tarfile.open(packed) as archive:
            for name, path in files.items():
                (VENDOR / name).write_bytes(archive.extractfile(f"package/{path}").read())


if __name__ == "__main__":
    for name, library in json.loads((VENDOR / "libraries.json").read_text()).items():
        fetch(name, library["version"], library["files"])
