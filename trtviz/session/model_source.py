"""Where a session's model is: on disk, or in the caller's memory, where it may change."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, ParamSpec, Protocol, TypeVar

from compiler.pt2.joined_archive import open_archive
from compiler.pt2.memory_archive import Contents, MemoryArchive

if TYPE_CHECKING:
    from trtviz.session.session import Session

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class LiveModel(Protocol):
    def archive(self) -> MemoryArchive:
        """The model as it is now. It is the same object for as long as no weight changes."""


class ModelSource:
    def __init__(self, model: Path | LiveModel, program: str) -> None:
        self._live = None if isinstance(model, Path) else model
        self.archive = open_archive(model, program) if isinstance(model, Path) else model.archive()
        self._steady_blocks = 0
        self._written: tempfile.TemporaryDirectory[str] | None = None

    @property
    def held(self) -> Contents | None:
        """What a worker needs in the place of a path, if the model is in memory."""
        archive = self.archive
        return archive.contents if self._live and isinstance(archive, MemoryArchive) else None

    def close(self) -> None:
        self.archive.close()
        self._written = None

    @contextmanager
    def steady(self, on_change: Callable[[], None]) -> Iterator[None]:
        live = None if self._steady_blocks else self._live
        if live and (archive := live.archive()) is not self.archive:
            self.archive, self._written = archive, None
            on_change()
        self._steady_blocks += 1
        try:
            yield
        finally:
            self._steady_blocks -= 1

    def file(self) -> Path:
        if (held := self.held) is None:
            return self.archive.path.resolve()
        if self._written is None:
            folder = tempfile.TemporaryDirectory(prefix="trtviz-")
            MemoryArchive(held).write(Path(folder.name, "model.pt2"))
            self._written = folder
        return Path(self._written.name, "model.pt2")


def on_current_weights(
    method: Callable[Concatenate[Session, Arguments], Result],
) -> Callable[Concatenate[Session, Arguments], Result]:
    """For the methods of a session whose answer rests on the weights."""

    @wraps(method)
    def checked(session: Session, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with session.steady():
            return method(session, *args, **kwargs)

    return checked
