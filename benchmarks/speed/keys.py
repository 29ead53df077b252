"""Sittings at the TUI: opening a model, looking around, excluding, and building."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.terminal import Frame, Terminal
from compiler.settings.options import Settings

Waits = dict[str, list[float]]
"""The seconds that each key press took, by what it did."""
PAGE_DOWN, ENTER, ESCAPE = "\x1b[6~", "\r", "\x1b"
EXPORTED_GRAPH = r"(?s)▼.* [\d,]+ nodes"
PARTITION = r"\d engines? .* of FLOPs"
ALL_BUILT = r"\b(\d+) engines .* \1 built"
SEARCH = "add"


class Builds(NamedTuple):
    full: float
    rebuild: float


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
            _search(terminal, f"op:{op}")
            for partitioner, resize in (("adjacency", "-"), ("global", "+")):
                presses = list(_exclusions(terminal, partitioner, resize))
                waits[partitioner] = [_wait(frames, _without_advice) for frames in presses]
                waits[f"{partitioner} advice"] = list(map(_wait, presses))
                terminal.press("p")
    return waits


def build_twice(model: Path, cache: Path, flags: list[object], node: str) -> Builds:
    """The waits for `b`, before and after the node is excluded."""
    with Terminal(model, cache, *flags) as terminal:
        terminal.wait_for(PARTITION)
        full = _wait(terminal.press("b", ALL_BUILT))
        _search(terminal, node)
        terminal.press("X", "1 stale")
        return Builds(full, _wait(terminal.press("b", ALL_BUILT)))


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


def _search(terminal: Terminal, query: str) -> None:
    terminal.press("/")
    terminal.press(query, rf"{query}: \d+ found")
    terminal.press(ENTER)


def _exclusions(terminal: Terminal, partitioner: str, resize: str) -> Iterator[list[Frame]]:
    """Each at another block size, since the session remembers the partitions that it has made."""
    for index in range(Settings().min_block_size):
        if index:
            terminal.press(resize)
        yield terminal.press("x", rf"(?s){partitioner}.* 1 excluded.*\d\d engines .*◆")
        terminal.press("x", r"\b1 engine .* of FLOPs")
