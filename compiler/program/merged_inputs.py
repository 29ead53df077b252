"""Inputs that export took for one, because the example had one tensor in both places.

The graph then reads only one of them, wherever the model reads either.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from compiler.base.errors import InputError
from compiler.graph.snapshot import Snapshot
from compiler.program.overlap import Region


def merged_inputs(
    graph: Snapshot, examples: Callable[[], Sequence[Any]]
) -> tuple[tuple[int, int], ...]:
    """The position of each unread input whose example is that of a read one, with that one's."""
    inputs = [node for node in graph.nodes if node.kind == "input"]
    tensors = [place for place, node in enumerate(inputs) if node.value.kind == "tensor"]
    unread = [place for place in tensors if not graph.users[inputs[place].name]]
    if not unread:
        return ()
    values = examples()
    regions = {place: Region.of(values[place]) for place in tensors if _has_memory(values[place])}
    read = {region: place for place, region in regions.items() if place not in unread}
    return tuple((place, read[regions[place]]) for place in unread if regions.get(place) in read)


def check_merged(names: tuple[str, str], unread: Any, read: Any, is_written: bool) -> None:
    """Equal values do as well as one tensor, unless the model writes to it."""
    if not read.numel() or Region.of(unread) == Region.of(read):
        return
    if is_written or not _are_equal(unread.to(read.device), read):
        raise InputError(
            f"The model was exported with one tensor for both {' and '.join(names)}, so its graph "
            "takes them for one. Pass one tensor for both, or export it with two."
        )


def _has_memory(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.numel() > 0


def _are_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, 0, 0, equal_nan=True)
