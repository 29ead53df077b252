"""Every use of a private torch API. Each has a test, and a fallback or a clear error."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch.types import IntLikeType

from compiler.base.errors import InputError
from compiler.pt2.exported import collector_paused


class Parameter(NamedTuple):
    """One argument in an op's schema."""

    name: str
    type: str
    keyword_only: bool
    has_default: bool
    default: Any
    is_written: bool
    is_aliased: bool
    """Whether the result may share this argument's memory."""


@contextlib.contextmanager
def _needed(what: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"torch {torch.__version__} has moved {what} ({error}). Install torch 2.11 to 2.14, "
            "or open the model with --view-only."
        ) from error


def parameters(op: Any) -> tuple[Parameter, ...] | None:
    """An op's schema, or None for a callable that has none."""
    has_schema = isinstance(getattr(op, "_schema", None), torch.FunctionSchema)
    return _parameters(op) if has_schema else None


@cache
def _parameters(op: Any) -> tuple[Parameter, ...]:
    return tuple(
        Parameter(
            argument.name,
            str(argument.real_type),
            argument.kwarg_only,
            argument.has_default_value(),
            argument.default_value,
            is_written=bool(argument.alias_info and argument.alias_info.is_write),
            is_aliased=argument.alias_info is not None,
        )
        for argument in op._schema.arguments
    )


def is_dispatched(op: Any) -> bool:
    """False for TorchScript's builtins, such as ``aten.save``, which ``torch.ops`` also finds."""
    with _needed("the dispatcher's table"):
        return torch._C._dispatch_has_kernel(op.name())


def import_dynamo() -> bool:
    """Whether it was still to do. It registers some ops, and some types that are safe to unpickle.

    The import takes longer than lowering most models, so it is put off until something needs it.
    """
    if "torch._dynamo" in sys.modules:
        return False
    with contextlib.suppress(ImportError), collector_paused():
        importlib.import_module("torch._dynamo")
    return "torch._dynamo" in sys.modules


def new_fake_mode() -> Any:
    """A context in which ops work out shapes and dtypes, and compute nothing."""
    with _needed("fake tensors"):
        return _dormant_mode_class()()


@cache
def _dormant_mode_class() -> type:
    from torch._subclasses.fake_tensor import FakeTensorMode

    class DormantMode(FakeTensorMode):
        """Becomes a ``FakeTensorMode``, which imports dynamo, when it is first entered or asked.

        Until then it answers only what making a fake tensor asks, with torch's defaults. If a
        release asks for more, it merely wakes sooner.
        """

        allow_meta = _allow_unsafe_data_ptr_access = True

        def __init__(self) -> None:
            pass

        def __getattr__(self, name: str) -> Any:
            return getattr(_awoken(self, FakeTensorMode), name)

        def __enter__(self) -> Any:
            return _awoken(self, FakeTensorMode).__enter__()

    return DormantMode


def _awoken(mode: Any, kind: type) -> Any:
    import_dynamo()
    with _needed("symbolic shapes"):
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        mode.__class__ = kind
        mode.__init__(allow_non_fake_inputs=True, shape_env=ShapeEnv())
    return mode


def fake_tensor(mode: Any, template: Callable[[], torch.Tensor], symbolic: bool) -> torch.Tensor:
    """A fake CPU tensor like the meta tensor that ``template`` makes."""
    with _needed("fake tensors"):
        from torch._subclasses.fake_tensor import FakeTensor

        with mode if symbolic else contextlib.nullcontext():  # entering the mode would wake it
            made = template()
        return (
            made.to("cpu")
            if isinstance(made, FakeTensor)
            else FakeTensor(mode, made, torch.device("cpu"))
        )


def new_symbol(mode: Any, name: str, low: int | None, high: int | None, example: int | None) -> Any:
    """A ``SymInt`` or ``SymFloat`` with the name that it was exported under."""
    with _needed("symbolic shapes"):
        shapes = mode.shape_env
        import sympy
        from torch.utils._sympy.numbers import int_oo
        from torch.utils._sympy.value_ranges import ValueRanges

        if name.startswith("z"):
            symbol = sympy.Symbol(name, real=True)
            shapes.var_to_range[symbol] = ValueRanges(-sympy.oo, sympy.oo)
            return shapes.create_symfloatnode(symbol, hint=None)
        from_data = name.startswith("u")
        symbol = sympy.Symbol(name, integer=True, positive=None if from_data else True)
        if not from_data:
            low = max(low or 0, 2) if high is None or high > 2 else low  # as export assumed
            example = example if example is not None else low or 2
            record = getattr(shapes, "add_backed_var_to_val", None) or shapes.add_var_to_val
            record(symbol, example)
        limits = (-int_oo if low is None else low, int_oo if high is None else high)
        shapes.var_to_range[symbol] = ValueRanges(*limits)
        # torch notes here why it narrowed a range, and fails if there is no entry.
        getattr(shapes, "var_to_range_sloc", {})[symbol] = SimpleNamespace(lower=None, upper=None)
        return shapes.create_symintnode(symbol, hint=None if from_data else example)


def same_size(first: IntLikeType, second: IntLikeType) -> bool:
    """Whether two sizes are equal for every input, not just for the example."""
    if isinstance(first, int) and isinstance(second, int):
        return first == second
    try:
        from torch.fx.experimental.symbolic_shapes import statically_known_true
    except ImportError:
        return str(first) == str(second)
    return statically_known_true(first == second)


def registered_tree_types() -> Mapping[str, type]:
    """The container types that this process has registered with torch, by their stored names."""
    try:
        from torch.utils._pytree import SERIALIZED_TYPE_TO_PYTHON_TYPE
    except ImportError:
        return {}
    return SERIALIZED_TYPE_TO_PYTHON_TYPE


def tree_functions(kind: type) -> Any:
    """torch's flatten and unflatten functions for a registered type, or None."""
    try:
        from torch.utils._pytree import SUPPORTED_NODES
    except ImportError:
        return None
    return SUPPORTED_NODES.get(kind)
