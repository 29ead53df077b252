"""Ops: their names, the callables behind the names, and what their schemas say."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import fx

from compiler.graph.bodies import VMAP
from compiler.graph.snapshot import engine_op
from compiler.program import (  # noqa: F401  (registered)
    cache_update,
    fourier_ops,
    grouped_product,
    own_ops,
    quantized_ops,
)
from compiler.program.op_sources import (
    TORCH_MODULES,
    UnknownOp,
    register_package_ops,
    register_torch_ops,
    unregistered,
)
from compiler.program.private import import_dynamo, parameters

Op = Callable[..., Any]
Arguments = dict[str, Any]
"""A call's arguments, by their names in the schema."""
_OPERATORS = (
    "getitem add sub mul truediv floordiv mod pow neg pos abs eq ne lt le gt ge not_ and_ or_ xor "
    "lshift rshift"
)
_SYMBOLIC = "sym_not sym_int sym_float sym_ite sym_max sym_min sym_sqrt sym_sum"
PYTHON_OPS: dict[str, Op] = {
    **{f"operator.{name}": getattr(operator, name) for name in _OPERATORS.split()},
    **{f"torch.{name}": getattr(torch, name) for name in _SYMBOLIC.split()},
    **{f"math.{name}": getattr(math, name) for name in ("trunc", "floor", "ceil")},
    "torch._sym_sqrt": torch.sym_sqrt,
    "builtins.round": round,
    VMAP: torch.vmap,
}
"""The only callables outside ``torch.ops`` that a file may name."""
_PYTHON_NAMES = {function: name for name, function in reversed(PYTHON_OPS.items())}

DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
_HIDDEN_ALIASES = (
    "type_as _unsafe_view atleast_1d atleast_2d atleast_3d broadcast_tensors meshgrid "
    "unsafe_split unsafe_split_with_sizes unsafe_chunk"
)
HIDDEN_ALIASES = frozenset([*DROPOUTS, *_HIDDEN_ALIASES.split()])
"""Ops that can return their input, or a view of it, though their schemas do not say so."""
_BATCH_NORMS = (
    "batch_norm native_batch_norm _native_batch_norm_legit _batch_norm_impl_index cudnn_batch_norm"
)
HIDDEN_WRITES = {
    **{f"aten.{name}.default": "training" for name in _BATCH_NORMS.split()},
    "aten.instance_norm.default": "use_input_stats",
}
"""Ops that update their running statistics if this flag is set, whatever their schemas say."""
ON_COPIES = "_on_copies"


class Engine:
    """An op that runs a whole block."""

    overwritten: Mapping[int, int] = {}
    """For each output that is an updated cache, the position of that cache among the inputs."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        raise NotImplementedError

    def in_place(self, *inputs: Any) -> tuple[Any, ...]:
        """As a call, but a cache that the engine updates is written over, and given back."""
        results = list(self(*inputs))
        for output, position in self.overwritten.items():
            results[output] = inputs[position].copy_(results[output])
        return tuple(results)


class OnCopies:
    """An op that writes in place, made pure: it gives its results, then the written copies."""

    def __init__(self, op: Any) -> None:
        namespace, name, overload = op_name(op).split(".")
        self.op, self.__name__ = op, f"{namespace}.{name}{ON_COPIES}.{overload}"

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        named = named_arguments(self.op, args, kwargs)
        written = written_names(self.op, named)
        named |= {name: fx.node.map_aggregate(named[name], _copy) for name in written}
        copies = [item for name in written for item in as_list(named[name])]
        return (*as_list(self.op(**named)), *copies)


def _copy(tensor: Any) -> Any:
    return None if tensor is None else tensor.clone()


def as_list(value: Any) -> list[Any]:
    """One value, several or none as a list, without any ``None``."""
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if item is not None]


def op_name(op: object) -> str:
    """``aten.relu.default`` or ``operator.add``."""
    if isinstance(op, str):
        return op
    # The cache would keep an engine, and its GPU memory, for ever.
    return engine_op(op.__name__) if isinstance(op, Engine) else _op_name(op)


@cache
def _op_name(op: Any) -> str:
    if op in _PYTHON_NAMES:
        return _PYTHON_NAMES[op]
    if isinstance(op, OnCopies):
        return op.__name__
    if getattr(op, "namespace", None) == "higher_order":
        return f"higher_order.{op.name()}"
    if type(op).__module__.startswith("torch"):
        return str(op)
    return f"{op.__module__}.{op.__name__}"


@cache
def resolve(name: str) -> Op:
    if name in PYTHON_OPS:
        return PYTHON_OPS[name]
    parts = name.split(".")
    if len(parts) == 3 and parts[1].endswith(ON_COPIES):
        return OnCopies(resolve(f"{parts[0]}.{parts[1].removesuffix(ON_COPIES)}.{parts[2]}"))
    register_torch_ops(parts[0])
    found: Any = torch.ops
    for part in parts:
        found = getattr(found, part, None)
    is_higher_order = len(parts) == 2 and getattr(found, "namespace", None) == "higher_order"
    if found is not None and (
        is_higher_order or (len(parts) == 3 and callable(found) and parameters(found) is not None)
    ):
        return found
    if register_package_ops(name) or import_dynamo():
        return resolve(name)
    if parts[0] == "aten" or parts[0] in TORCH_MODULES:
        raise UnknownOp(
            f"torch {torch.__version__} has no op {name}. "
            "Install the torch that exported the model."
        )
    raise unregistered(name)


def base_name(op: object) -> str:
    """``relu`` for any overload of ``aten.relu``; empty for an op that is not ATen's."""
    namespace, _, rest = op_name(op).partition(".")
    return rest.partition(".")[0] if namespace == "aten" else ""


def is_quantization(op: object) -> bool:
    """Whether it quantizes, dequantizes or computes on quantized values.

    No schema says so, and libraries bring such ops of their own, so the name has to tell.
    """
    name = op_name(op)
    return "quantize" in name or "fake_quant" in name


def arguments(node: fx.Node) -> Arguments:
    """A node's arguments by their names in the schema, with the defaults filled in."""
    return named_arguments(node.target, node.args, node.kwargs)


def named_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    named = {}
    for index, parameter in enumerate(parameters(op) or ()):
        default = kwargs.get(parameter.name, parameter.default)
        named[parameter.name] = args[index] if index < len(args) else default
    return named


def set_argument(node: fx.Node, name: str, value: Any) -> None:
    """Change the argument of that name in the schema, however the node passes it."""
    index = list(arguments(node)).index(name)
    if index < len(node.args):
        node.update_arg(index, value)
    else:
        node.update_kwarg(name, value)


def written_by(node: fx.Node) -> list[fx.Node]:
    """The tensors that a node writes in place."""
    if node.op != "call_function" or not _may_write(node.target):
        return []
    named = arguments(node)
    return [item for name in written_names(node.target, named) for item in as_list(named[name])]


def written_names(op: Any, named: Mapping[str, Any]) -> list[str]:
    if flag := HIDDEN_WRITES.get(op_name(op)):
        return ["running_mean", "running_var"] if named[flag] else []
    return [parameter.name for parameter in parameters(op) or () if parameter.is_written]


def _may_write(op: Any) -> bool:
    return not isinstance(op, Engine) and _writes_by_schema_or_name(op)


@cache
def _writes_by_schema_or_name(op: Any) -> bool:
    return mutates(op) or op_name(op) in HIDDEN_WRITES


def mutates(op: Any) -> bool:
    return any(parameter.is_written for parameter in parameters(op) or ())


def is_pointwise(op: object) -> bool:
    return torch.Tag.pointwise in getattr(op, "tags", ())


def may_alias(op: Any) -> bool:
    """Whether the result may share memory with the first argument."""
    schema = parameters(op)
    if not schema:
        return op is operator.getitem
    return schema[0].is_aliased or op_name(op).split(".")[1] in HIDDEN_ALIASES


def viewed(node: fx.Node) -> Iterator[fx.Node]:
    """The node, then each that it may be a view of. The last one owns the memory."""
    yield node
    while node.op == "call_function" and may_alias(node.target) and node.all_input_nodes:
        yield (node := node.all_input_nodes[0])


def owner_of(node: fx.Node) -> fx.Node:
    *_, owner = viewed(node)
    return owner


def is_random(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())


def draws_numbers(node: fx.Node) -> bool:
    """Whether a node draws random numbers. Dropout, alone or within an op, may be switched off."""
    op = node.target.op if isinstance(node.target, OnCopies) else node.target
    if not is_random(op):
        return False
    named = named_arguments(op, node.args, node.kwargs)
    rates = ["dropout", "dropout_p", *(["p"] if "dropout" in base_name(op) else [])]
    return all(named.get(name) != 0 for name in ("train", "training", *rates))


def is_pure(node: fx.Node) -> bool:
    """Whether a node can go once nothing reads it."""
    if node.op != "call_function":
        return node.op == "get_attr"
    if node.meta.get("val") is None or holds_bodies(node) or has_effects(node):
        return False
    # Without a random node, those after it would draw other numbers than they do in eager.
    return not written_by(node) and not draws_numbers(node)


def has_effects(node: fx.Node) -> bool:
    """Whether a custom op has told torch that it acts outside the graph, as by logging."""
    is_custom = parameters(node.target) is not None and not base_name(node.target)
    return is_custom and not mutates(node.target) and node.is_impure(impure_random=False)


def holds_bodies(node: fx.Node) -> bool:
    return op_name(node.target).startswith("higher_order.")
