"""What to do about a call whose sizes are outside the ranges that a model was built for."""

from collections.abc import Mapping, Sequence

from compiler.graph.ranges import Range, Ranges, exported_sizes, is_exported_for
from compiler.graph.symbols import Symbol


def way_to_allow(
    call: Mapping[str, int], symbols: Sequence[Symbol], ranges: Ranges, knows_limits: bool
) -> str:
    """The flags with which a build takes this very call, if the export allows any."""
    outside = [
        symbol
        for symbol in symbols
        if symbol.name in call
        and not ranges[symbol.name].min <= call[symbol.name] <= ranges[symbol.name].max
    ]
    if not (knows_limits and outside):
        return (
            "Build it again for a wider range, if the export has one: `trtviz report` lists its "
            "sizes. If not, export it with a wider Dim."
        )
    for symbol in outside:
        if not is_exported_for(symbol, call[symbol.name]):
            return (
                f"{symbol.label} was exported for sizes {exported_sizes(symbol, symbol.axis)}, so "
                "export the model again with a wider Dim."
            )
    flags = (_flag(symbol, ranges[symbol.name], call[symbol.name]) for symbol in outside)
    return f"Add {' '.join(flags)} to the build."


def _flag(symbol: Symbol, now: Range, wanted: int) -> str:
    """By its input and axis, which holds whether or not the build gives it a name."""
    axis = next((axis for axis in symbol.axes if "." in axis.label), symbol.axes[-1])
    widened = Range(min(now.min, wanted), now.opt, max(now.max, wanted))
    return f"--shape-range {axis.label}={widened.along(axis)}"
