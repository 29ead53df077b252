"""How autocast treats quantized models."""

import operator
from functools import partial

import torch
from torch import fx

from compiler.graph.origin import AUTOCAST
from compiler.lowering.passes.quantization.nodes import grid_of, kind_of, operand, quantizers
from compiler.lowering.passes.quantization.products import way_back
from compiler.lowering.rewriting.building import cast, same_shape, tensor_fake
from compiler.partition.quantized import PRODUCTS, VIEWS
from compiler.program.program import Program, fake_of, origin_of, weight_of
from compiler.program.quantized_ops import CONVOLUTION, DEQUANTIZE


def dequantize_in_readers_precision(program: Program) -> None:
    """Merge each dequantize with the cast after it, which would keep TensorRT from fusing it."""
    for node in quantizers(program):
        if node.target is DEQUANTIZE and len(node.users) == 1:
            [reader] = node.users
            if origin_of(reader).made_by == AUTOCAST:
                node.update_arg(3, fake_of(reader).dtype)
                node.meta["val"] = fake_of(reader)
                reader.replace_all_uses_with(node)
                program.graph.erase_node(reader)


def multiplies_levels(node: fx.Node) -> bool:
    """Whether it is a product whose kernel stores its sums of levels, and scales them later."""
    if kind_of(node) not in PRODUCTS:
        return False
    pairs = (x for source in node.all_input_nodes for x in way_back(source))
    return any(_is_fused(x) for x in pairs if x.target is DEQUANTIZE)


def _is_fused(dequantize: fx.Node) -> bool:
    """An int8 convolution is marked too, but runs in floats."""
    product = dequantize.kwargs.get("product")
    is_int8 = fake_of(operand(dequantize)).dtype == torch.int8
    return bool(product) and not (is_int8 and product == CONVOLUTION)


def sum_levels_in_fp32(program: Program) -> None:
    """In a model that was exported in fp16, whose range such sums leave."""
    for product in filter(multiplies_levels, program.ops):
        if fake_of(product).dtype == torch.float16:
            with program.rewriting(product):
                args, kwargs = fx.map_arg((product.args, product.kwargs), partial(_wide, program))
                fake = tensor_fake(program, torch.float32, fake_of(product).shape)
                wide = program.add(product.target, args, dict(kwargs), fake)  # type: ignore[arg-type]
                program.pass_name(product, wide)
                narrow = cast(program, wide, torch.float16)
                narrow.meta["renamed"] = True
                program.replace(product, narrow)


def _wide(program: Program, source: fx.Node) -> fx.Node:
    """A product has its pairs to itself, so they are changed in place."""
    if weight := weight_of(source):
        return program.constant(weight.map(torch.Tensor.float))
    for node in way_back(source):
        node.meta["val"] = tensor_fake(program, torch.float32, fake_of(node).shape)
        if node.target is DEQUANTIZE:
            node.update_arg(3, torch.float32)
            break
    return cast(program, source, torch.float32)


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
