"""Narrower ranges that get kernels of their own, such as one token beside a long prompt."""

from collections.abc import Iterable, Sequence

from compiler.base.errors import InputError
from compiler.graph.ranges import Ranges, resolve_ranges
from compiler.graph.symbols import Symbol, with_names


def overrides_in(profile: str) -> list[str]:
    """``a.0=1:1,b.1=2:8`` has two."""
    return [part.strip() for part in profile.split(",")]


def resolve_profiles(
    symbols: Sequence[Symbol],
    overrides: Sequence[str],
    namings: Sequence[str],
    profiles: Iterable[str],
) -> tuple[Ranges, ...]:
    """The ranges of each profile. A size that it does not name keeps its whole range."""
    whole, resolved = resolve_ranges(symbols, overrides, namings), []
    for profile in profiles:
        ranges = resolve_ranges(symbols, [*overrides, *overrides_in(profile)], namings)
        for symbol in with_names(symbols, namings):
            ours, built = (r[symbol.name].along(symbol.axis) for r in (ranges, whole))
            if ours.min < built.min or ours.max > built.max:
                wider = f"{min(ours.min, built.min)}:{built.opt}:{max(ours.max, built.max)}"
                raise InputError(
                    f"The shape profile {profile} leaves the range of {symbol.label}, which is "
                    f"{built.min} to {built.max}. Add --shape-range {symbol.label}={wider}."
                )
        resolved.append(ranges)
    return tuple(resolved)
