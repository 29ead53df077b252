"""Reading a set of inputs, one batch at a time."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from compiler.base.batch_sources import SUFFIXES, batch_files, file_and_index
from compiler.base.errors import InputError
from compiler.base.text import listed
from compiler.program.inputs import flattened
from compiler.program.pickles import NeedsTrust, unpickled_batches
from compiler.pt2.exported import Exported

NOT_TAKEN = "The batches also hold {}, which the model was exported without, and is not given."


class Batch(NamedTuple):
    """The flat inputs of one call."""

    source: str
    """What ``--inputs`` takes to run this batch alone."""
    values: list[Any]
    warning: str = ""


def stored_batches(source: str, exported: Exported, trust: bool) -> Iterator[Batch]:
    """The batches of a file or a folder."""
    for batch in mapped_batches(source, exported, trust):
        # The file may be written again while the batch is in use.
        copies = [x.clone() if isinstance(x, torch.Tensor) else x for x in batch.values]
        yield batch._replace(values=copies)


def mapped_batches(source: str, exported: Exported, trust: bool) -> Iterator[Batch]:
    """Checked against the model, with their data still in the files."""
    files, (path, index) = batch_files(source), file_and_index(source)
    if not files:
        raise InputError(
            f"The folder {path} holds no {' or '.join(SUFFIXES)} file. Save each batch there with "
            "torch.save."
        )
    for file in files:
        saved = _loaded(file, trust)
        if index is None:
            yield from _batches_in(file, saved, exported)
        elif isinstance(saved, list | tuple) and index < len(saved):
            yield _batch(f"{file}[{index}]", saved[index], exported)
        else:
            raise InputError(f"{file} has no batch {index}. The first is {file}[0].")


def shapes_of(values: Iterable[Any]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(getattr(value, "shape", ())) for value in values)


def _batches_in(file: Path, saved: Any, exported: Exported) -> Iterator[Batch]:
    """What fits the model as one call is one batch. Otherwise a list holds several."""
    try:
        whole = _batch(str(file), saved, exported)
    except InputError:
        is_list = isinstance(saved, list | tuple)
        if not (is_list and any(_fits(item, exported) for item in saved)):
            raise
    else:
        yield whole
        return
    for index, item in enumerate(saved):
        yield _batch(f"{file}[{index}]", item, exported)


def _fits(saved: Any, exported: Exported) -> bool:
    try:
        _flat(saved, exported)
    except InputError:
        return False
    return True


def _batch(source: str, saved: Any, exported: Exported) -> Batch:
    try:
        values, extra = _flat(saved, exported)
    except InputError as error:
        raise InputError(f"The inputs in {source} do not fit. {error}") from error
    return Batch(source, values, NOT_TAKEN.format(listed(extra)) if extra else "")


def _flat(saved: Any, exported: Exported) -> tuple[list[Any], list[str]]:
    """The flat inputs, and the keys left over: a tokenizer gives more than many models take."""
    try:
        return flattened(saved, exported), []
    except InputError:
        names = exported.signature.names
        if not (isinstance(saved, Mapping) and names and saved.keys() > set(names)):
            raise
    extra = [str(key) for key in saved if key not in names]
    return flattened({name: saved[name] for name in names}, exported), extra


def _loaded(path: Path, trust: bool) -> Any:
    remedy = "Save plain tensors, with torch.save((args, kwargs), FILE)"
    try:
        return unpickled_batches(path, trust)
    except OSError as error:
        raise InputError(f"Cannot read the inputs {path}: {error.strerror}.") from error
    except NeedsTrust as error:
        raise InputError(f"The inputs in {path} are {error}. {remedy}, or pass --trust.") from error
    except InputError as error:
        raise InputError(f"Cannot load the inputs {path}: {error}. {remedy}.") from error
