"""What low precision bought, in words."""

from collections.abc import Iterator

from compiler.base.text import listed, percent, plural, printable
from compiler.partition.precision_use import PrecisionUse

MODULES_SHOWN = 3


def shares_sentence(use: PrecisionUse) -> str:
    shares = ", ".join(f"{percent(share, 1)} in {dtype}" for dtype, share in use.shares.items())
    return f"Floating-point FLOPs: {shares or 'none'}."


def kept_lines(use: PrecisionUse) -> Iterator[str]:
    """For each rule a line, and under it the modules in which it costs the most."""
    for kept in use.kept:
        share = percent(kept.share, 1)
        yield printable(f"  {share:>5}  {kept.rule} ({plural(kept.nodes, 'node')})")
        modules = (
            f"{name or 'the model itself'} {percent(part, 1)}"
            for name, part in kept.modules.items()
        )
        yield printable(f"         {listed(modules, MODULES_SHOWN)}")
