"""The example inputs of a folder of graphs, when those are read as one model."""

import io
from collections.abc import Sequence

import torch

from compiler.base.errors import InputError
from compiler.program.pickles import MAX_PICKLE_BYTES, unpickled
from compiler.pt2.archive import Archive
from compiler.pt2.exported import MALFORMED


def joined_inputs(examples: Sequence[tuple[Archive, int]]) -> bytes:
    """Each input is that of one graph, as the graph was really called."""
    calls = {part: _call_in(part) for part in dict(examples)}
    stream = io.BytesIO()
    try:
        torch.save((tuple(calls[part][0][position] for part, position in examples), {}), stream)
    except MALFORMED as error:
        raise InputError("a graph's inputs are not those of its call") from error
    return stream.getvalue()


def _call_in(part: Archive) -> Sequence[Sequence[object]]:
    saved = part.read_bounded(f"data/sample_inputs/{part.program}.pt", MAX_PICKLE_BYTES)
    return unpickled(io.BytesIO(saved), trust=False)
