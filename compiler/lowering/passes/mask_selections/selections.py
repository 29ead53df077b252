"""Recognising ``x[mask]``, and what is computed from it one selected element at a time."""

import operator
from typing import Any, NamedTuple

import torch
from torch import fx, ops

from compiler.convert.checks.requirements import DIVISIONS
from compiler.graph.expressions import SYMBOL
from compiler.lowering.passes.decompose.tracing import depends_on_data
from compiler.lowering.rewriting.building import same_shape
from compiler.program.ops import arguments, base_name, draws_numbers, is_pointwise
from compiler.program.program import fake_of, is_op, signature

aten = ops.aten
SELECTIONS = (aten.index.Tensor, aten.masked_select.default)
ELEMENTWISE = ("to", "_to_copy", "type_as", "clone", "contiguous", "alias", "detach", "unsqueeze")
ACTIVATIONS = ("gelu", "silu", "relu", "leaky_relu", "softplus", "hardtanh", "dropout", "where")
LIKES = ("zeros_like", "ones_like", "full_like")
_ALONG_AXES = "select slice cat softmax log_softmax sum mean amax amin linalg_vector_norm"
ALONG_AXES = _ALONG_AXES.split()
MAX_DEPTH = 8


class Mask(NamedTuple):
    """A bool tensor that indexes another, from ``axis`` on."""

    node: fx.Node
    axis: int

    @property
    def shape(self) -> Any:
        return fake_of(self.node).shape

    @property
    def end(self) -> int:
        return self.axis + len(self.shape)


def mask_among(indices: list[fx.Node | None]) -> Mask | None:
    """The mask, if it is the only index: given as such, or as the results of ``where(mask)``."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    axis, first = given[0]
    if len(given) == 1 and fake_of(first).dtype == torch.bool:
        return _usable(first, axis)
    if first.target is not operator.getitem:
        return None
    search = first.all_input_nodes[0]
    if not is_op(search, aten.where.default, aten.nonzero_numpy):
        return None
    wanted = [(axis + n, (search, n)) for n in range(len(fake_of(search)))]
    is_whole = [(place, index.args) for place, index in given] == wanted
    return _usable(search.all_input_nodes[0], axis) if is_whole else None


def _usable(mask: fx.Node, axis: int) -> Mask | None:
    fake = fake_of(mask)
    is_usable = fake.dtype == torch.bool and fake.dim() and not depends_on_data(fake)
    return Mask(mask, axis) if is_usable else None


def selection_of(node: fx.Node) -> Mask | None:
    """For ``x[mask]``, where no size of ``x`` depends on data."""
    if not is_op(node, *SELECTIONS):
        return None
    x, chosen = arguments(node).values()
    mask = mask_among(chosen) if isinstance(chosen, list) else _usable(chosen, 0)
    if mask is None or depends_on_data(fake_of(x)):
        return None
    covered = fake_of(x).shape[mask.axis : mask.end if isinstance(chosen, list) else None]
    return mask if same_shape(covered, mask.shape) else None


def are_equal(first: Any, second: Any, depth: int = MAX_DEPTH) -> bool:
    """Whether two nodes compute the same, as the two masks of ``x[x > 0] = -x[x > 0]`` do."""
    if first is second:
        return True
    if not depth or first.op != "call_function" or first.target is not second.target:
        return False
    ours, theirs = first.all_input_nodes, second.all_input_nodes
    calls = (
        signature((node.args, tuple(node.kwargs.items())), node.all_input_nodes.index)
        for node in (first, second)
    )
    if len(set(calls)) > 1 or draws_numbers(first) or not base_name(first.target):
        return False
    return all(are_equal(a, b, depth - 1) for a, b in zip(ours, theirs))


def selected_axis(node: fx.Node) -> int | None:
    """The one axis that is as long as a selection."""
    fake = fake_of(node)
    if not isinstance(fake, torch.Tensor):
        return None
    axes = [axis for axis, size in enumerate(fake.shape) if depends_on_data(size)]
    return axes[0] if len(axes) == 1 and SYMBOL.fullmatch(str(fake.shape[axes[0]])) else None


class Region(NamedTuple):
    """Nodes that could as well be computed for every element, in execution order."""

    nodes: list[fx.Node]
    mask: fx.Node


def region_behind(last: fx.Node) -> Region | None:
    found, masks = [last], []
    for node in found:
        if selected_axis(node) is None:
            return None
        if mask := selection_of(node):
            masks.append(mask.node)
            continue
        sources = [x for x in node.all_input_nodes if depends_on_data(fake_of(x))]
        if not sources or not all(_keeps_apart(node, source) for source in sources):
            return None
        found += [source for source in sources if source not in found]
    is_one_mask = all(are_equal(masks[0], mask) for mask in masks)
    return Region(sorted(found), masks[0]) if is_one_mask else None


def _keeps_apart(node: fx.Node, source: fx.Node) -> bool:
    """Whether no selected element affects another's result, and no unselected one could raise."""
    name, given, axis = base_name(node.target), arguments(node), selected_axis(source)
    if axis is None or not name or draws_numbers(node):
        return False
    if name in DIVISIONS:
        return bool(fake_of(node).is_floating_point()) or node.args[1] is not source
    if is_pointwise(node.target) or name in (*ELEMENTWISE, *ACTIVATIONS, *LIKES):
        return True
    rank = fake_of(source).dim()
    if name in ALONG_AXES and (dims := given.get("dim")) not in (None, []):
        return axis not in [dim % rank for dim in (dims if isinstance(dims, list) else [dims])]
    if name in ("linear", "layer_norm") and source is given["input"]:
        return bool(axis < rank - len(given.get("normalized_shape", [0])))
    return False
