"""Takes the pictures in this folder from the real app: python screenshots/make.py [NAME ...]

It needs rsvg-convert (librsvg2-bin) and the font DejaVu Sans Mono (fonts-dejavu-core).
"""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from textual.pilot import Pilot

from trtviz.cli.main import main as trtviz
from trtviz.session.session import Session
from trtviz.tui.app import TrtvizApp
from trtviz.tui.kit.job_bar import JobBar

FOLDER = Path(__file__).resolve().parent
WIDE, SMALL = (156, 38), (80, 24)
PICTURES = {
    # name: the terminal's size, and the keys that lead there
    "main": (WIDE, "b n"),
    "small": (SMALL, "z n"),
    "diff": (WIDE, "T { D g j j j"),
    "trace": (WIDE, "/ a d d _ 9 enter escape t"),
    "engines": (WIDE, "b E g"),
    "advice": (WIDE, "a"),
}


async def rest(app: TrtvizApp, pilot: Pilot[None]) -> None:
    workspace = app.main.workspace
    await pilot.pause(0.2)
    while any(bar.jobs for screen in app.screen_stack for bar in screen.query(JobBar)) or (
        workspace.partition and workspace.blockers is None
    ):
        await pilot.pause(0.2)
    if workspace.failure:
        raise SystemExit(workspace.failure)


async def picture(model: Path, size: tuple[int, int], keys: str) -> str:
    with Session(model) as session:
        app = TrtvizApp(session)
        async with app.run_test(size=size) as pilot:
            await rest(app, pilot)
            for key in keys.split():
                await pilot.press(key)
                await rest(app, pilot)
            return app.export_screenshot(title="trtviz demo")


def write_png(svg: str, path: Path) -> None:
    """rsvg ignores ``textLength``, so the font is sized to fill a cell exactly."""
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code", "DejaVu Sans Mono").replace("size: 20px", "size: 20.264px")
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    subprocess.run(["rsvg-convert", "-o", path], input=svg.encode(), check=True)


def main() -> None:
    if shutil.which("rsvg-convert") is None:
        raise SystemExit("rsvg-convert is missing. Install librsvg2-bin, or librsvg on macOS.")
    for variable in ("NO_COLOR", "COLORFGBG"):
        os.environ.pop(variable, None)
    os.chdir(FOLDER.parent)  # source paths show relative to the current folder
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRTVIZ_CACHE_DIR"] = scratch
        os.environ["TRTVIZ_STATE_DIR"] = str(Path(scratch) / "state")
        model = Path(scratch) / "demo.pt2"
        if trtviz(["demo", "-o", str(model)]):
            raise SystemExit(1)
        for name in sys.argv[1:] or PICTURES:
            for kept in ("sessions", "state"):  # so that nothing offers to resume
                shutil.rmtree(Path(scratch) / kept, ignore_errors=True)
            write_png(asyncio.run(picture(model, *PICTURES[name])), FOLDER / f"{name}.png")
            print(FOLDER / f"{name}.png")


if __name__ == "__main__":
    main()
