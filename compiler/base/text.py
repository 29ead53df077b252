"""Figures and foreign text, as people read them."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """``text`` with control characters spelled out, so that none reaches a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(part: float, whole: float) -> str:
    """A share that reads 100% only when it is whole, and 0% only when it is nothing."""
    if not whole:
        return "0%"
    if part in (0, whole):
        return f"{part / whole:.0%}"
    return f"{min(max(100 * part / whole, 0.1), 99.9):.1f}%"


def scaled(amount: float, unit: str) -> str:
    """``amount`` with a decimal prefix: ``scaled(2_300_000, "B")`` is ``2.3 MB``."""
    for prefix, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if amount >= size:
            return f"{amount / size:.1f} {prefix}{unit}"
    return f"{amount:.0f} {unit}"


def listed(names: Iterable[str], limit: int = 4) -> str:
    """The first few names, and how many more there are."""
    items = list(names)
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more
