"""What a call copies, in words and as JSON."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from compiler.base.text import listed, printable, scaled
from compiler.partition.copies import Copies, WrittenTensor


def copies_data(copies: Copies) -> dict[str, Any]:
    return {
        "bytes_per_call": copies.bytes_per_call,
        "cuda_graph_bytes": copies.cuda_graph_bytes,
        "state": [tensor._asdict() for tensor in copies.written],
    }


def copies_sentence(copies: Copies) -> str:
    graphs = scaled(copies.cuda_graph_bytes, "B")
    share = f", {graphs} of it into and out of CUDA graphs" if copies.cuda_graph_bytes else ""
    return f"Copied on each call: {scaled(copies.bytes_per_call, 'B')}{share}."


def state_lines(copies: Copies) -> Iterator[str]:
    """Tensors that are written alike go together, the most costly first."""
    groups: dict[tuple[bool, str], list[WrittenTensor]] = defaultdict(list)
    for tensor in copies.written:
        groups[tensor.in_place, tensor.reason].append(tensor)
    for (in_place, reason), tensors in sorted(groups.items(), key=lambda item: -_copied(item[1])):
        size, names = scaled(sum(t.bytes for t in tensors), "B"), listed([t.name for t in tensors])
        way = "in place" if in_place else "not in place"
        yield printable(f"  {names} ({size}): {way}, {scaled(_copied(tensors), 'B')} copied")
        if reason:
            yield printable(f"    {reason}")


def _copied(tensors: list[WrittenTensor]) -> int:
    return sum(tensor.copied_bytes for tensor in tensors)
