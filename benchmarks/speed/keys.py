"""One sitting at the TUI: opening a model, looking around, and excluding an op."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path

from benchmarks.speed.terminal import Frame, Terminal
from compiler.settings import Settings

Waits = dict[str, list[float]]
"""The seconds that each key press took, by what it did."""
PAGE_DOWN, ENTER, ESCAPE = "\x1b[6~", "\r", "\x1b"
EXPORTED_GRAPH = r"(?s)▼.* [\d,]+ nodes"
PARTITION = r"\d engines? .* of FLOPs"
SEARCH = "add"


def use_tui(model: Path, cache: Path, op: str) -> Waits:
    with Terminal(model, cache) as terminal:
        waits = {"start": [terminal.wait_for(EXPORTED_GRAPH) - terminal.started]}
        terminal.wait_for(PARTITION)
        waits["scrolling"] = [_wait(terminal.press(key)) for key in [*"j" * 8, *[PAGE_DOWN] * 3]]
        waits["stepping"] = list(_stages(terminal))
        terminal.press("/")
        waits["searching"] = [_wait(terminal.press(key, r"\d found")) for key in SEARCH]
        terminal.press(ESCAPE)
        if op:
            _select(terminal, op)
            for partitioner, resize in (("adjacency", "-"), ("global", "+")):
                presses = list(_exclusions(terminal, partitioner, resize))
                waits[partitioner] = [_wait(frames, _without_advice) for frames in presses]
                waits[f"{partitioner} advice"] = list(map(_wait, presses))
                terminal.press("p")
    return waits


def _wait(frames: list[Frame], part: Callable[[Frame], object] = attrgetter("rows")) -> float:
    """Until each character and colour of that part of the screen is as it will stay."""
    return next(frame.arrived for frame in frames if part(frame) == part(frames[-1]))


def _without_advice(frame: Frame) -> object:
    """Blockers are ranked in the background, for the line "First:" and for the inspector."""
    lines = frame.text.splitlines()
    inspector = max(line.rfind("╭") for line in lines)
    return [row[:inspector] for row, line in zip(frame.rows, lines) if "First: " not in line]


def _stages(terminal: Terminal) -> Iterator[float]:
    """Back through every pass to the exported graph, and forward again."""
    for key, last in (("[", "exported"), ("]", "partitioned")):
        while f"▸{last}" not in terminal.text:
            yield _wait(terminal.press(key))


def _select(terminal: Terminal, op: str) -> None:
    terminal.press("/")
    terminal.press(f"op:{op}", rf"op:{op}: \d+ found")
    terminal.press(ENTER)


def _exclusions(terminal: Terminal, partitioner: str, resize: str) -> Iterator[list[Frame]]:
    """Each at another block size, since the session remembers the partitions that it has made."""
    for index in range(Settings().min_block_size):
        if index:
            terminal.press(resize)
        yield terminal.press("x", rf"(?s){partitioner}.* 1 excluded.*\d\d engines .*◆")
        terminal.press("x", r"\b1 engine .* of FLOPs")
