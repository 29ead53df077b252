"""What low precision bought, in words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from compiler.base.text import percent, plural, printable
from compiler.partition.precision_use import PrecisionUse

MODULES_SHOWN = 5


def shares_sentence(use: PrecisionUse) -> str:
    shares = ", ".join(f"{percent(share, 1)} in {dtype}" for dtype, share in use.shares.items())
    return f"Floating-point FLOPs: {shares or 'none'}."


def kept_lines(use: PrecisionUse) -> Iterator[str]:
    """For each rule a line, and under it the modules in which it costs the most."""
    for kept in use.kept:
        yield printable(
            f"  {percent(kept.share, 1):>5}  {kept.rule} ({plural(kept.nodes, 'node')})"
        )
        modules = _with_repeats_joined(kept.modules)
        for name, share in modules[:MODULES_SHOWN]:
            yield printable(f"         {percent(share, 1):>5}  {name or 'the model itself'}")
        if rest := modules[MODULES_SHOWN:]:
            yield f"         {percent(sum(share for _, share in rest), 1):>5}  elsewhere"


def _with_repeats_joined(modules: Mapping[str, float]) -> list[tuple[str, float]]:
    """Modules whose paths differ only in their numbers, as ``layers.*.norm``. Largest first."""
    repeats = defaultdict(list)
    for path in modules:
        repeats[".".join("*" if step.isdecimal() else step for step in path.split("."))].append(
            path
        )
    joined = {
        pattern if len(paths) > 1 else paths[0]: sum(modules[path] for path in paths)
        for pattern, paths in repeats.items()
    }
    return sorted(joined.items(), key=lambda item: -item[1])
