"""A session's hold on a model that is in the caller's memory, and may change between calls."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Concatenate, ParamSpec, Protocol, TypeVar

from compiler.pt2.memory_archive import MemoryArchive

if TYPE_CHECKING:
    from trtviz.session.session import Session

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class LiveModel(Protocol):
    def archive(self) -> MemoryArchive:
        """The model as it is now. It is the same object for as long as no weight changes."""


def on_current_weights(
    method: Callable[Concatenate[Session, Arguments], Result],
) -> Callable[Concatenate[Session, Arguments], Result]:
    """For the methods of a session whose answer rests on the weights."""

    @wraps(method)
    def checked(session: Session, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with session.steady():
            return method(session, *args, **kwargs)

    return checked
