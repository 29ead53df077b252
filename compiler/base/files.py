"""Writing files so that a reader sees the old content or the new, never a part.

Content goes to a part file, which then takes the target's place. Each writer locks a file beside
its parts, so that the next writer can tell those of a killed process from those of a live one.
"""

import fcntl
import os
import re
import secrets
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from compiler.base.errors import InputError

PART = re.compile(r"(?P<lock>\.[0-9a-f]{12}\.part)(-\d+)?(\.[^.]*)?")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, whose content becomes that of ``path`` if the block succeeds."""
    with replacing_together() as scratch_for, _naming(path):
        yield scratch_for(path)


@contextmanager
def replacing_together() -> Iterator[Callable[[Path], Path]]:
    """Yield a function that gives a path's scratch path. No path changes until the block ends."""
    scratches: dict[Path, Path] = {}
    locks: dict[Path, Path] = {}

    def scratch_for(path: Path) -> Path:
        with _naming(path):
            folder = Path(tempfile.gettempdir()) if is_stream(path) else real_path(path).parent
            if folder not in locks:
                locks[folder] = stack.enter_context(_claim(folder))
            scratch = Path(f"{locks[folder]}-{len(scratches)}{path.suffix}")
            stack.callback(_remove, scratch)
            scratch.touch(0o600 if path.exists() else 0o666)  # the old file may be private
        scratches[path] = scratch
        return scratch

    with ExitStack() as stack:
        yield scratch_for
        for path, scratch in scratches.items():
            with _naming(path):
                _put_in_place(scratch, path)


def write_atomically(path: Path, content: str | bytes | memoryview) -> None:
    with replacing(path) as scratch:
        fill(scratch, content, path)


def fill(scratch: Path, content: str | bytes | memoryview, path: Path) -> None:
    """Write the scratch file of ``path``, which is the file that an error names."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with _naming(path):
        scratch.write_bytes(data)


def sweep_parts(folder: Path) -> None:
    """Remove the part files whose writer is gone."""
    with suppress(OSError):
        for path in folder.iterdir():
            if match := PART.fullmatch(path.name):
                _remove_unless_locked(path, folder / match["lock"])


def is_stream(path: Path) -> bool:
    """Whether ``path`` is a pipe, a device or an open descriptor, which keeps what it was given."""
    if not path.exists() or path.is_dir():
        return False
    return not path.is_file() or descriptor_of(path) is not None


def descriptor_of(path: Path) -> int | None:
    """The number of the open file that a path such as ``/dev/stdout`` stands for."""
    if not path.exists():
        return None
    if real_path(path.parent) == real_path(Path("/dev/fd")) and path.name.isdigit():
        return int(path.name)
    return descriptor_of(path.parent / path.readlink()) if path.is_symlink() else None


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, it does not raise on a loop of links


def unwritable(path: Path, cause: str) -> InputError:
    return InputError(f"Cannot write {path}: {cause}. Fix that or write elsewhere.")


def safe_filename(name: str) -> str:
    """A name from a model file, made harmless as one component of a path."""
    return re.sub(r"[^\w.-]", "_", name).lstrip(".")[:120] or "_"


def _put_in_place(scratch: Path, path: Path) -> None:
    try:
        old = path.stat()
    except FileNotFoundError:
        scratch.replace(real_path(path))
        return
    if is_stream(path) or old.st_nlink > 1:  # a rename would leave its other names behind
        _pour(scratch, path)
        return
    with suppress(OSError):  # only root may give a file away
        os.chown(scratch, old.st_uid, old.st_gid)
    with suppress(PermissionError):  # some file systems have no modes
        scratch.chmod(stat.S_IMODE(old.st_mode))
    scratch.replace(real_path(path))


def _pour(scratch: Path, path: Path) -> None:
    # Opening /dev/stdout anew would empty a file that the shell has opened for appending.
    descriptor = descriptor_of(path)
    target = path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb")
    with target, scratch.open("rb") as source:
        shutil.copyfileobj(source, target)


@contextmanager
def _claim(folder: Path) -> Iterator[Path]:
    """Yield a locked file in ``folder``. No sweep removes the parts that are named after it."""
    folder.mkdir(parents=True, exist_ok=True)
    sweep_parts(folder)
    while True:
        lock = folder / f".{secrets.token_hex(6)}.part"
        with lock.open("xb") as stream:
            try:
                with suppress(OSError):  # where there are no locks, nothing is swept either
                    fcntl.flock(stream, fcntl.LOCK_EX)
                if lock.exists():  # a sweep may have come between making and locking it
                    yield lock
                    return
            finally:
                _remove(lock)


def _remove_unless_locked(part: Path, lock: Path) -> None:
    try:
        with lock.open("r+b") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(part)
    except FileNotFoundError:
        _remove(part)
    except OSError:
        return  # its writer lives, or is another user


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # the reader has seen enough, which is no fault of the path
        raise
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise unwritable(path, cause) from error


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
