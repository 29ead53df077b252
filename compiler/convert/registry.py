"""Which function converts which op. It imports without TensorRT."""

from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

from compiler.program.ops import Op, op_name

Converter = Callable[..., Any]
F = TypeVar("F", bound=Converter)

_CONVERTERS: dict[str, tuple[int, Converter]] = {}
_ORDER = count()


class Decline(Exception):
    """Raised by a converter that cannot take a node. The message tells the user why."""

    def __init__(self, message: str, remedy: str = "", *, shape: bool = False) -> None:
        """``shape`` says that a size is at fault, rather than an argument."""
        super().__init__(message)
        self.remedy, self.shape = remedy, shape


def converter(*ops: Op | str) -> Callable[[F], F]:
    """Register a function for some ops, in place of any that was registered before.

    The function takes the network, then the op's arguments in the order of its schema, with
    defaults filled in; keyword-only ones come by name. It may leave trailing ones out: a node that
    sets one of those is declined. An op with no overload (``aten.relu``) stands for all of them.
    """

    def register(function: F) -> F:
        for op in ops:
            _CONVERTERS[op_name(op)] = (next(_ORDER), function)
        return function

    return register


def converter_for(op: Op | str) -> Converter | None:
    name = op_name(op)
    found = [_CONVERTERS[key] for key in (name, name.rpartition(".")[0]) if key in _CONVERTERS]
    return max(found, key=lambda entry: entry[0])[1] if found else None


def registered_ops() -> list[str]:
    return sorted(_CONVERTERS)


def registrations() -> list[tuple[int, Converter]]:
    """Each converter, with a number that no earlier registration had."""
    return list(_CONVERTERS.values())
