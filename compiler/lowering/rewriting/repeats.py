"""Constants that repeat a smaller one for a batch. Folded as they stand, they would grow with it.

A repeat is taken to be for a batch if it is as long as an input's leading axis. Others, such as a
causal mask made from ``ones``, are better folded.
"""

import operator
from typing import Any

import torch
from torch import fx, ops

from compiler.convert import families  # noqa: F401  (registers the converters)
from compiler.convert.registry import converter_for
from compiler.convert.tensor import MAX_RANK
from compiler.device.dtypes import TRT_DTYPES
from compiler.lowering.rewriting.building import expand, reshape, tensor_fake
from compiler.lowering.rewriting.noops import axis_order
from compiler.program.fakes import size_of
from compiler.program.ops import arguments, as_list, base_name, draws_numbers, is_pointwise
from compiler.program.program import Program, fake_of, is_erased
from compiler.program.weights import SMALL

aten = ops.aten
EXPANSIONS = ("expand", "expand_as", "broadcast_to")
FILLS = tuple(
    name for kind in ("zeros", "ones", "full") for name in (kind, f"new_{kind}", f"{kind}_like")
)
REPEATS = (*EXPANSIONS, "repeat", "tile", "repeat_interleave", "cat", "stack")
UNCHANGED = ("to", "_to_copy", "clone", "contiguous", "alias", "detach", "dropout")
ALONG_AXES = ("unsqueeze", "select", "slice", "cumsum", "softmax", "cat", "stack")
RESHAPES = ("reshape", "flatten", "unflatten")
PRODUCTS = ("matmul", "bmm")
ATTENTION = "scaled_dot_product_attention"


def _batch_sizes(program: Program) -> set[int]:
    """Of each input's first axis; and of the second, since a sequence may come first."""
    shapes = [fake.shape for fake in map(fake_of, program.placeholders) if torch.is_tensor(fake)]
    found = set()
    for shape in shapes:
        for size in map(size_of, shape[: 2 if len(shape) == 3 else 1]):
            if isinstance(size, int) and size <= 1:
                break
            if isinstance(size, int):
                found.add(size)
    return found


def _repeats_for_batch(node: fx.Node, sizes: set[int]) -> bool:
    """A multiple counts too, as when heads or windows are merged with the batch."""
    name, fake = base_name(node.target), fake_of(node)
    if name in FILLS:
        return bool(fake.dim()) and int(fake.shape[0]) in sizes
    if name not in REPEATS or not (read := sum(map(_elements, node.all_input_nodes[:1]))):
        return False
    return any(_elements(node) % (read * size) == 0 for size in sizes)


def _is_a_weight(node: fx.Node) -> bool:
    """A layer's kernel must stay a constant, even a blur that is repeated for each channel."""
    return any(arguments(user).get("weight") is node for user in node.users if user.op != "output")


def store_batches_once(program: Program) -> None:
    """Compute each large constant that is the same for every sample for one sample only."""
    batched = _batched_constants(program)
    wanted = [
        node
        for node in batched
        if fake_of(node).numel() > SMALL
        and any(user not in batched for user in node.users)
        and not _is_a_weight(node)
    ]
    needed = set(wanted)
    for node in reversed(batched):
        if node in needed:
            needed.update(source for source in node.all_input_nodes if source in batched)
    samples: dict[fx.Node, fx.Node] = {}
    for node in (node for node in batched if node in needed):
        with program.rewriting(node):
            samples[node] = _for_one_sample(program, node, samples)
    for node in reversed(wanted):
        for user in [user for user in node.users if user not in batched]:
            _broadcast_into(program, user, node, samples[node])
        if not is_erased(node) and any(user not in batched for user in node.users):
            with program.rewriting(node):
                program.replace(node, expand(program, samples[node], fake_of(node).shape))
    if wanted:
        program.sweep()


def _batched_constants(program: Program) -> dict[fx.Node, None]:
    """The nodes of fixed shape that read only constants, and do not vary along axis 0."""
    constant, batched = set[fx.Node](), dict[fx.Node, None]()
    sizes = _batch_sizes(program)
    for node in program.ops:
        sources = node.all_input_nodes
        if not all(source.op == "get_attr" or source in constant for source in sources):
            continue
        if not base_name(node.target) or draws_numbers(node) or not _is_fixed(fake_of(node)):
            continue
        constant.add(node)
        has_batch = fake_of(node).dim() and fake_of(node).shape[0] > 1
        if has_batch and (_starts_batch(node, sizes) or _keeps_batch(node, batched)):
            batched[node] = None
    return batched


def _is_fixed(fake: Any) -> bool:
    return torch.is_tensor(fake) and all(isinstance(size_of(n), int) for n in fake.shape)


def _starts_batch(node: fx.Node, sizes: set[int]) -> bool:
    name = base_name(node.target)
    if name in (*EXPANSIONS, "repeat"):
        is_for_batch = any(fake_of(node).shape[0] % size == 0 for size in sizes)
        return is_for_batch and _is_stretched(node.all_input_nodes[0], fake_of(node).dim())
    return name in FILLS and _repeats_for_batch(node, sizes)


def _is_stretched(operand: fx.Node, rank: int) -> bool:
    return bool(fake_of(operand).dim() < rank or fake_of(operand).shape[0] == 1)


def _keeps_batch(node: fx.Node, batched: dict[fx.Node, None]) -> bool:
    """Whether each sample of the result comes from that sample of the operands alone."""
    name, sources, result = base_name(node.target), node.all_input_nodes, fake_of(node)
    given = [source for source in sources if source in batched]
    if not given or any(fake_of(source).shape[0] != result.shape[0] for source in given):
        return False
    if is_pointwise(node.target) or (name in PRODUCTS and _are_stacks(sources, result.dim())):
        return all(
            fake_of(x).dim() == result.dim() if x in batched else _is_stretched(x, result.dim())
            for x in sources
        )
    if name in EXPANSIONS:
        return node.args[0] in batched
    if name == "embedding":
        return given == [node.args[1]]
    if name in ("linear", "layer_norm"):
        inner = len(arguments(node).get("normalized_shape", [0]))
        return given == [node.args[0]] and fake_of(given[0]).dim() > inner
    if given != sources:
        return False
    if name in ALONG_AXES:
        return bool(arguments(node)["dim"] % max(result.dim(), fake_of(given[0]).dim()))
    if order := axis_order(node):
        return order[0] == 0
    return name in (*UNCHANGED, *RESHAPES)


def _are_stacks(operands: list[fx.Node], rank: int) -> bool:
    return rank > 2 and all(fake_of(operand).dim() > 1 for operand in operands)


def _for_one_sample(program: Program, node: fx.Node, samples: dict[fx.Node, fx.Node]) -> fx.Node:
    name, dtype, shape = base_name(node.target), fake_of(node).dtype, [1, *fake_of(node).shape[1:]]
    fake = tensor_fake(program, dtype, shape)
    if name in FILLS:
        value = arguments(node).get("fill_value", int("ones" in name))
        return program.add(aten.full.default, (shape, value), {"dtype": dtype}, fake)
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda x: samples.get(x, x))
    first: Any = args[0]
    if name in EXPANSIONS:
        return expand(program, first, shape)
    if name in RESHAPES:
        return reshape(program, first, shape)
    if name == "repeat":
        args = node.args[0], [1, *arguments(node)["repeats"][1:]]
    return program.add(node.target, args, dict(kwargs), fake)  # type: ignore[arg-type]


def _broadcast_into(program: Program, user: fx.Node, batch: fx.Node, sample: fx.Node) -> None:
    """Where another operand has the whole batch, the user needs only the one sample."""
    if user.op != "call_function" or not torch.is_tensor(result := fake_of(user)):
        return
    others = [fake_of(x) for x in user.all_input_nodes if x is not batch]
    rank, size = fake_of(batch).dim(), fake_of(batch).shape[0]
    has_batch = any(
        torch.is_tensor(x) and x.dim() == rank and size_of(x.shape[0]) == size for x in others
    )
    if not has_batch or result.dim() != rank:
        return
    is_mask = base_name(user.target) == ATTENTION and batch not in user.args[:3]
    if is_pointwise(user.target) or is_mask:
        user.replace_input_with(batch, sample)
    elif base_name(user.target) in PRODUCTS and rank == 3 and len(user.args) == 2:
        with program.rewriting(user):
            matrix = reshape(program, sample, fake_of(sample).shape[1:])
            args = [matrix if operand is batch else operand for operand in user.args]
            program.replace(user, program.add(aten.matmul.default, args, {}, result))


def leave_repeats(program: Program, constants: dict[fx.Node, None]) -> None:
    """Take out of ``constants`` those that a repeat has made large, if an engine can make them."""
    stored, sizes = dict[fx.Node, int](), _batch_sizes(program)
    for node in constants:
        read = sum(stored.get(source, _elements(source)) for source in node.all_input_nodes)
        is_repeated = any(source in stored for source in node.all_input_nodes)
        # An engine broadcasts at no cost, so a last expansion is left whatever it is for.
        is_last = base_name(node.target) in EXPANSIONS and constants.keys().isdisjoint(node.users)
        if (is_repeated or is_last or _repeats_for_batch(node, sizes)) and _elements(node) > read:
            stored[node] = read
    for node in reversed(list(stored)):
        is_edge = any(user not in constants for user in node.users)
        is_large = _elements(node) > max(SMALL, 2 * stored[node] - 1)
        if is_edge and is_large and _converts(node) and not _is_a_weight(node):
            del constants[node]


def _elements(node: fx.Node) -> int:
    return sum(int(fake.numel()) for fake in as_list(fake_of(node)))


def _converts(node: fx.Node) -> bool:
    """A node with several results stays whole with its ``getitem`` nodes, so it is folded."""
    fakes = [fake_of(x) for x in (node, *node.all_input_nodes)]
    fits = all(torch.is_tensor(x) and x.dtype in TRT_DTYPES and x.dim() <= MAX_RANK for x in fakes)
    return fits and node.target is not operator.getitem and converter_for(node.target) is not None
