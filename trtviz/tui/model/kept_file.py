"""A copy of the open model, since ``torch.export.save`` writes the next version over the file."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from compiler.base.errors import InputError
from compiler.base.files import safe_filename
from compiler.base.text import scaled
from compiler.pt2.archive import CHUNK_BYTES
from compiler.pt2.memory_archive import MemoryArchive
from compiler.pt2.weight_marks import weight_marks
from trtviz.session.saved_graphs import folder_of
from trtviz.session.session import Session
from trtviz.tui.kit.jobs import BackgroundJob

LARGEST_BYTES = 2_000_000_000
SPARE_ROOM = 4
"""How many times its size must be free. There can be three copies at once."""
REMEDY = "Export under a new name, and run `trtviz compare`."


class KeptFile:
    """It is made in the background, and has no name, so that no crash leaves it behind."""

    def __init__(self, session: Session, wants_copy: bool) -> None:
        self._session, self._name = session, session.path.name
        self._marks: BackgroundJob[dict[str, str]] | None = None
        self._copy: BackgroundJob[IO[bytes]] | None = None
        is_file = not isinstance(session.archive, MemoryArchive)
        if is_file or folder_of(session.archive):  # a model in memory has no next version
            self._marks = BackgroundJob("Reading the weights", lambda _: self._read_marks())
        if is_file and wants_copy:
            self._copy = BackgroundJob("Copying", lambda _: self._make())

    def wait(self) -> None:
        """Until the session's file is no longer needed."""
        for job in (self._marks, self._copy):
            if job:
                job.outcome.exception()

    @property
    def marks(self) -> dict[str, str]:
        return self._marks.outcome.result() if self._marks else {}

    @contextmanager
    def named(self) -> Iterator[Path]:
        """The copy as a file that a worker can open. Raises ``InputError`` if there is none."""
        if self._copy is None:
            raise InputError(f"The old graphs were not kept. {REMEDY}")
        try:
            source = self._copy.outcome.result()
            with tempfile.TemporaryDirectory(prefix="trtviz-") as folder:
                path = Path(folder, safe_filename(self._name))
                with path.open("wb") as target:
                    _pour(source.fileno(), target)
                yield path
        except OSError as error:
            cause = f"The old file could not be copied ({error.strerror})."
            raise InputError(f"{cause} {REMEDY}") from error

    def _read_marks(self) -> dict[str, str]:
        return weight_marks(self._session.archive, self._session.exported)

    def _make(self) -> IO[bytes]:
        archive = self._session.archive
        # A descriptor of its own, since the session may be closed meanwhile.
        with os.fdopen(os.dup(archive.fileno()), "rb") as source:
            size = os.fstat(source.fileno()).st_size
            free = shutil.disk_usage(tempfile.gettempdir()).free
            if size > min(LARGEST_BYTES, free / SPARE_ROOM):
                raise InputError(f"At {scaled(size, 'B')}, the old file was not kept. {REMEDY}")
            copy = tempfile.TemporaryFile(prefix="trtviz-")  # noqa: SIM115
            weakref.finalize(self, copy.close)
            _pour(source.fileno(), copy)
        if not archive.is_intact():
            raise InputError(f"The old file was written over before it was copied. {REMEDY}")
        return copy


def _pour(descriptor: int, target: IO[bytes]) -> None:
    """By offset, since others read from the same open file."""
    while chunk := os.pread(descriptor, 8 * CHUNK_BYTES, target.tell()):
        target.write(chunk)
    target.flush()
