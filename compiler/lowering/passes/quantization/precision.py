"""How autocast treats quantized models."""

import operator

import torch
from torch import fx

from compiler.graph.origin import AUTOCAST
from compiler.lowering.passes.quantization.nodes import grid_of, kind_of, quantizers
from compiler.lowering.rewriting.building import same_shape
from compiler.partition.quantized import VIEWS
from compiler.program.program import Program, fake_of, origin_of
from compiler.program.quantized_ops import DEQUANTIZE


def dequantize_in_readers_precision(program: Program) -> None:
    """Merge each dequantize with the cast after it, which would keep TensorRT from fusing it."""
    for node in quantizers(program):
        if node.target is DEQUANTIZE and len(node.users) == 1:
            [cast] = node.users
            if origin_of(cast).made_by == AUTOCAST:
                node.update_arg(3, fake_of(cast).dtype)
                node.meta["val"] = fake_of(cast)
                cast.replace_all_uses_with(node)
                program.graph.erase_node(cast)


def scale_computations(program: Program) -> set[fx.Node]:
    """The nodes that work out scales and zero points at run time, and the views of those.

    A scale is a small fraction of the values, so low precision loses its digits first.
    """
    pending = [x for node in quantizers(program) for x in grid_of(node) if x]
    found: set[fx.Node] = set()
    while pending:
        node = pending.pop()
        if node.op == "call_function" and node not in found:
            found.add(node)
            pending += [user for user in node.users if kind_of(user) in VIEWS]
            pending += [x for x in node.all_input_nodes if _is_as_small(x, node)]
    return found


def _is_as_small(source: fx.Node, node: fx.Node) -> bool:
    """False at the reduction over the values, where the computation begins."""
    if node.target is operator.getitem or kind_of(node) in VIEWS:
        return True
    first, second = fake_of(source), fake_of(node)
    are_tensors = isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor)
    return are_tensors and same_shape(first.shape, second.shape)
