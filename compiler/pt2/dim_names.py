"""The names of a model's ``Dim``s, which the archive of a model in memory has, and a file lacks."""

from collections.abc import Sequence

from compiler.graph.symbols import Symbol, parse_naming
from compiler.pt2.archive import Archive

DIM_NAMES = "extra/trtviz_dim_names.json"


def read_dim_names(archive: Archive, symbols: Sequence[Symbol]) -> tuple[str, ...]:
    """As entries of the setting ``size_names``. A ``Dim`` that is called ``s1`` is left out."""
    stored = archive.read_json(DIM_NAMES) if archive.member(DIM_NAMES) else ()
    known = {symbol.name for symbol in symbols}
    pairs = map(parse_naming, stored)
    return tuple(f"{name}={size}" for name, size in pairs if size in known and name not in known)
