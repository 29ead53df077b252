"""Ops: their names, the callables behind the names, and what their schemas say."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch import fx

from compiler.errors import InputError
from compiler.program.private import parameters

Op = Callable[..., Any]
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
}
"""The only callables outside ``torch.ops`` that a file may name."""
_PYTHON_NAMES = {function: name for name, function in reversed(PYTHON_OPS.items())}

HIDDEN_ALIASES = frozenset(
    {
        "dropout",
        "feature_dropout",
        "alpha_dropout",
        "feature_alpha_dropout",
        "type_as",
        "_unsafe_view",
    }
    | {
        "atleast_1d",
        "atleast_2d",
        "atleast_3d",
        "broadcast_tensors",
        "unsafe_split",
        "unsafe_chunk",
    }
)
"""Ops that can return their input, or a view of it, though their schemas do not say so."""


class Engine:
    """An op that runs a whole block."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        raise NotImplementedError


class UnknownOp(InputError):
    """The graph names an op that this process has not registered."""


def op_name(op: object) -> str:
    """``aten.relu.default`` or ``operator.add``."""
    if isinstance(op, str):
        return op
    # The cache would keep an engine, and its GPU memory, for ever.
    return f"engine.{op.__name__}" if isinstance(op, Engine) else _op_name(op)


@cache
def _op_name(op: Any) -> str:
    if op in _PYTHON_NAMES:
        return _PYTHON_NAMES[op]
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
    if name.startswith("quantized_decomposed."):
        import torch.ao.quantization.fx._decomposed  # registers them
    else:
        import torch
    found: Any = torch.ops
    for part in parts:
        found = getattr(found, part, None)
    is_higher_order = len(parts) == 2 and getattr(found, "namespace", None) == "higher_order"
    if found is not None and (
        is_higher_order or (len(parts) == 3 and callable(found) and parameters(found) is not None)
    ):
        return found
    if parts[0] == "aten":
        raise UnknownOp(
            f"torch {torch.__version__} has no op {name}. Install the torch that exported the model."
        )
    raise UnknownOp(
        f"The model uses the op {name}, which is not registered. Pass --import MODULE, naming the "
        "module or .py file that defines it."
    )


def arguments(node: fx.Node) -> dict[str, Any]:
    """A node's arguments by their names in the schema, with the defaults filled in."""
    named = {}
    for index, parameter in enumerate(parameters(node.target) or ()):
        given = index < len(node.args)
        default = node.kwargs.get(parameter.name, parameter.default)
        named[parameter.name] = node.args[index] if given else default
    return named


def set_argument(node: fx.Node, name: str, value: Any) -> None:
    """Change the argument of that name in the schema, however the node passes it."""
    index = list(arguments(node)).index(name)
    if index < len(node.args):
        node.update_arg(index, value)
    else:
        node.update_kwarg(name, value)


def written_by(node: fx.Node) -> Iterator[fx.Node]:
    """The tensors that a node writes in place."""
    if node.op == "call_function" and mutates(node.target):
        named = arguments(node)
        for parameter in parameters(node.target) or ():
            if parameter.is_written:
                given = named[parameter.name]
                items = given if isinstance(given, list | tuple) else [given]
                yield from (item for item in items if isinstance(item, fx.Node))


def mutates(op: Any) -> bool:
    return any(parameter.is_written for parameter in parameters(op) or ())


def may_alias(op: Any) -> bool:
    """Whether the result may share memory with the first argument."""
    schema = parameters(op)
    if not schema:
        return op is operator.getitem
    return schema[0].is_aliased or op_name(op).split(".")[1] in HIDDEN_ALIASES


def is_random(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())


def is_pure(node: fx.Node) -> bool:
    """Whether a node can go once nothing reads it."""
    if node.op != "call_function":
        return node.op == "get_attr"
    return not mutates(node.target) and node.meta.get("val") is not None and not _has_body(node)


def _has_body(node: fx.Node) -> bool:
    return op_name(node.target).startswith("higher_order.")
