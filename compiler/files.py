"""Writing files so that a reader sees the old content or the new, never a part."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compiler.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside ``path``, which takes its place if the block succeeds."""
    scratch = path.with_name(f".{secrets.token_hex(6)}.part{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        scratch.replace(path)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise InputError(f"Cannot write {path}: {cause}. Fix that or write elsewhere.") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_atomically(path: Path, content: str | bytes | memoryview) -> None:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def safe_filename(name: str) -> str:
    """A name from a model file, made harmless as one component of a path."""
    return re.sub(r"[^\w.-]", "_", name).lstrip(".")[:120] or "_"
