"""Binary searches that leave the trials to their caller.

Each is a generator that gets its verdicts with ``yield from``, so the caller may answer at once, or
pause, go back and resume.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Element = TypeVar("Element")
Asking: TypeAlias = Generator[Any, Any, T]


def fewest(most: int, holds: Callable[[int, int], Asking[object]]) -> Asking[int]:
    """The least count for which something holds, given that it does for ``most`` and not for 0."""
    too_few = 0
    while most - too_few > 1:
        count = (too_few + most) // 2
        if (yield from holds(count, most)):
            most = count
        else:
            too_few = count
    return most


def earliest_needed(
    items: Sequence[Element],
    suffices: Callable[[list[Element]], Asking[bool]],
    most: int | None = None,
) -> Asking[list[Element]]:
    """A few of ``items`` that suffice, as early in the list as can be; none if not even all do.

    Each takes one binary search, and the latest is found first. It stops after ``most``.
    """
    needed, rest = list[Element](), list(items)

    def with_first(count: int, _: int = 0) -> Asking[bool]:
        return suffices([*needed, *rest[:count]])

    while rest and len(needed) != most and not (needed and (yield from suffices(needed))):
        count = yield from fewest(len(rest), with_first)
        if count == len(rest) and not (yield from with_first(count)):
            return []
        needed.append(rest[count - 1])
        del rest[count - 1 :]
    return needed
