"""The real TUI on a pseudo-terminal, and a screen on which to see when it has repainted."""

import codecs
import os
import pty
import re
import select
import subprocess
import termios
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.speed.processes import environment, python

ROWS, COLUMNS = 48, 160
QUIET_SECONDS = 0.15
PATIENCE_SECONDS = 120
TOKEN = re.compile(r"\x1b\[([0-?]*)[ -/]*([@-~])|([\r\n])|([^\x1b\r\n]+)")
UNFINISHED = re.compile(r"\x1b(\[[0-?]*[ -/]*)?$")
Cell = tuple[str, str]


class Frame(NamedTuple):
    arrived: float
    rows: list[list[Cell]]

    @property
    def text(self) -> str:
        return "\n".join(map(_text, self.rows))


class Screen:
    """Enough of a terminal for what Textual sends: cursor positions, styles and text."""

    def __init__(self) -> None:
        self.rows: list[list[Cell]] = [[(" ", "")] * COLUMNS for _ in range(ROWS)]
        self._row, self._column, self._style, self._rest = 0, 0, "", ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def feed(self, data: bytes) -> None:
        text = self._rest + self._decoder.decode(data)
        end = found.start() if (found := UNFINISHED.search(text)) else len(text)
        self._rest = text[end:]
        for numbers, command, control, plain in TOKEN.findall(text[:end]):
            if command == "H":
                self._row, self._column = (int(n) - 1 for n in (numbers or "1;1").split(";"))
            elif command == "m":
                self._style = numbers
            elif control:
                self._row, self._column = min(self._row + (control == "\n"), ROWS - 1), 0
            elif plain:
                self._write(plain)

    def _write(self, text: str) -> None:
        row, start = self.rows[self._row], self._column
        self._column += len(text)
        cells = [(character, self._style) for character in text]
        self.rows[self._row] = [*row[:start], *cells, *row[self._column :]][:COLUMNS]


class Terminal:
    def __init__(self, model: Path, cache: Path, *flags: object) -> None:
        self._screen, (self._ours, theirs) = Screen(), pty.openpty()
        self._frame = Frame(0, list(self._screen.rows))
        termios.tcsetwinsize(theirs, (ROWS, COLUMNS))
        looks = {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
        size = {"LINES": str(ROWS), "COLUMNS": str(COLUMNS)}
        self.started = time.perf_counter()
        self._process = subprocess.Popen(
            python("trtviz", model, *flags),
            env=environment(cache) | looks | size,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
        )
        os.close(theirs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._ours)

    @property
    def text(self) -> str:
        return self._frame.text

    def wait_for(self, pattern: str) -> float:
        """When the screen first matched."""
        frames = self._frames_until(lambda: bool(re.search(pattern, self.text)))
        return next(frame.arrived for frame in frames if re.search(pattern, frame.text))

    def press(self, keys: str, expected: str = "") -> list[Frame]:
        """The frames up to the one that stays, with their times counted from the press."""
        before, start = self._frame, time.perf_counter()
        os.write(self._ours, keys.encode())

        def has_settled() -> bool:
            is_new = self._frame.rows != before.rows and "ranking the" not in self.text
            return is_new and bool(re.search(expected, self.text))

        return [f._replace(arrived=f.arrived - start) for f in self._frames_until(has_settled)]

    def _frames_until(self, is_done: Callable[[], bool]) -> list[Frame]:
        frames, deadline = [self._frame], time.perf_counter() + PATIENCE_SECONDS
        while not is_done():
            if time.perf_counter() > deadline:
                raise TimeoutError(f"The screen stays at:\n{self.text}")
            for arrived, data in list(self._burst()):  # parsing as it comes would delay the clock
                self._screen.feed(data)
                self._frame = Frame(arrived, list(self._screen.rows))
                frames.append(self._frame)
        return frames

    def _burst(self) -> Iterator[tuple[float, bytes]]:
        while select.select([self._ours], [], [], QUIET_SECONDS)[0]:
            data = os.read(self._ours, 1 << 20)
            yield time.perf_counter(), data


def _text(row: list[Cell]) -> str:
    return "".join(character for character, _ in row)
