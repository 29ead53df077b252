"""Running a model on values that it was not meant for, on which a loop may never end."""

from typing import Any

from compiler.base.errors import CheckFailed
from compiler.program.program import Body
from compiler.program.rehearsal import Rehearsing

MOST_TRIPS = 20_000


class Bounded(Rehearsing):
    """Gives up after so many runs of a body, over all branches and loops."""

    _trips = 0

    def run_body(self, body: Body, *operands: Any) -> tuple[Any, ...]:
        self._trips = counted_trip(self._trips)
        return super().run_body(body, *operands)


def counted_trip(trips: int) -> int:
    if trips >= MOST_TRIPS:
        raise CheckFailed(f"A loop does not end within {MOST_TRIPS:,} trips.")
    return trips + 1
