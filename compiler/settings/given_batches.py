"""Batches that are given in Python. They are saved to files, which the worker can read too."""

import dataclasses
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from compiler.base.errors import InputError, first_line

_FOLDERS: list[tempfile.TemporaryDirectory[str]] = []
"""Any copy of the settings may name one, so they last until the process ends."""


def as_sources(name: str, value: Any) -> list[str]:
    """The value of the setting ``name`` as paths. An iterable is read once, a batch at a time."""
    if _is_path(value):
        return [os.fspath(value)]
    if _is_tensor(value) or isinstance(value, Mapping) or dataclasses.is_dataclass(value):
        return [_saved(name, [value])]
    if not isinstance(value, Iterable) or isinstance(value, bytes):
        raise _no_batches(name)
    items = iter(sorted(value, key=str) if isinstance(value, set) else value)
    try:
        first = next(items)
    except StopIteration:
        if isinstance(value, list | tuple):
            return []
        raise InputError(f"{name} gave no batch. An iterator can be read only once.") from None
    if _is_path(first):
        return [source for item in chain([first], items) for source in as_sources(name, item)]
    # Only the model's signature tells (x, y), one call, from two batches, so these stay whole.
    if isinstance(value, list | tuple):
        return [_saved(name, [value])]
    return [_saved(name, chain([first], items))]


def is_temporary(source: str) -> bool:
    return any(Path(source).is_relative_to(folder.name) for folder in _FOLDERS)


def _saved(name: str, batches: Iterable[Any]) -> str:
    _FOLDERS.append(folder := tempfile.TemporaryDirectory(prefix=f"trtviz-{name}-"))
    for index, batch in enumerate(batches):
        if "torch" not in sys.modules:  # whoever holds a tensor has imported it
            raise _no_batches(name)
        try:
            sys.modules["torch"].save(_plain(batch), Path(folder.name, f"{index}.pt"))
        except Exception as error:
            raise InputError(
                f"Cannot keep batch {index} of {name} in {folder.name}: {first_line(error)}. "
                "Give tensors in tuples, lists or dicts, and leave room in TMPDIR."
            ) from error
    return folder.name


def _plain(value: Any) -> Any:
    """In the containers that load without trust."""
    if _is_tensor(value):
        return value.detach().to("cpu", copy=True)  # a slice would be saved with all of its base
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if dataclasses.is_dataclass(value):
        return {part.name: _plain(getattr(value, part.name)) for part in dataclasses.fields(value)}
    return value


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _no_batches(name: str) -> InputError:
    return InputError(f"{name} must be a file, a folder, a list of them, or batches of tensors.")
