"""How slow work says where it is."""

from collections.abc import Callable
from typing import NamedTuple

from compiler.protocol.events import Event


class Step(NamedTuple):
    """``done`` of ``total`` parts are finished. A total of 0 means that it is unknown."""

    text: str
    done: int = 0
    total: int = 0
    event: Event | None = None
    limit: float | None = None
    """Seconds within which the next step must follow, or the work counts as hung."""


Progress = Callable[[Step], None]


def silent(step: Step) -> None:
    """The progress callback of a caller that does not watch."""
