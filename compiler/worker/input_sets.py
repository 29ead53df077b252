"""The batches that the settings name: the user's, the model's own, and made-up ones."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from compiler.base.batch_sources import EXAMPLE, RANDOM, is_built_in
from compiler.base.errors import InputError
from compiler.base.text import listed
from compiler.graph.ranges import Ranges, resolve_ranges
from compiler.program.batches import Batch, stored_batches
from compiler.program.inputs import example_inputs, flat_checked, made_up_inputs, resembling
from compiler.program.merged_inputs import merged_inputs
from compiler.program.trial_sizes import range_ends
from compiler.pt2.archive import Archive
from compiler.pt2.exported import Exported

SIZE = re.compile(r"(?P<name>.+)=(?P<size>\d+)")
UNREACHED = (
    "The batches took {}. Made-up ones keep to a budget, and to sizes that the model accepts. Pass "
    "--inputs for larger ones."
)
MAX_LABELS = 4
"""With more dynamic sizes, a source names them by their symbols, which are shorter."""


class InputSets:
    def __init__(self, archive: Archive, exported: Exported, trust: bool) -> None:
        self.archive, self.exported, self.trust = archive, exported, trust

    def batches(self, sources: Iterable[str]) -> Iterator[Batch]:
        """With no source, the example."""
        for source in sources or [EXAMPLE]:
            if source == EXAMPLE:
                yield Batch(source, *example_inputs(self.archive, self.exported, self.trust))
            elif is_built_in(source):
                yield Batch(source, self._made_up(source))
            else:
                yield from stored_batches(source, self.exported, self.trust)

    def range_ends(self, ranges: Ranges) -> list[str]:
        """The sources of made-up inputs at the ends of the dynamic ranges."""
        points = range_ends(self.exported, ranges) if ranges else ()
        return list(dict.fromkeys(map(self._source, points)))

    def typical(self, ranges: Ranges) -> str:
        """The source of made-up inputs of the sizes that the engines are tuned for."""
        is_default = ranges == resolve_ranges(self.exported.symbols)
        return self._source({} if is_default else {n: span.opt for n, span in ranges.items()})

    def unreached(self, ranges: Ranges, sources: Iterable[str]) -> str:
        """A warning, if there are sizes whose greatest value none of these sources has."""
        points, short = list(map(self.sizes, sources)), []
        for symbol in self.exported.symbols:
            reached = max((point[symbol.name] for point in points), default=0)
            if reached < (end := ranges[symbol.name].max):
                short.append(f"{symbol.label} only to {reached} of {end}")
        return UNREACHED.format(listed(short)) if short else ""

    def sizes(self, source: str) -> dict[str, int]:
        """The size of each symbol in a source of made-up inputs."""
        symbols = self.exported.symbols
        names = {key: symbol.name for symbol in symbols for key in (symbol.name, symbol.label)}
        sizes = {name: span.opt for name, span in resolve_ranges(symbols).items()}
        for word in source.split()[1:]:
            if not (found := SIZE.fullmatch(word)) or found["name"] not in names:
                known = ", ".join(symbol.label for symbol in symbols) or "none"
                raise InputError(
                    f"Cannot read {word!r} in {source!r}. Write NAME=SIZE; the model's dynamic "
                    f"sizes are: {known}."
                )
            sizes[names[found["name"]]] = int(found["size"])
        return sizes

    def _source(self, point: dict[str, int]) -> str:
        is_short = len(point) <= MAX_LABELS
        labels = {s.name: s.label if is_short else s.name for s in self.exported.symbols}
        return " ".join([RANDOM, *(f"{labels[name]}={size}" for name, size in point.items())])

    def _made_up(self, source: str) -> list[Any]:
        values = made_up_inputs(self.exported, self.sizes(source))
        example = example_inputs(self.archive, self.exported, self.trust).values
        if source != RANDOM:  # only the sizes are to differ from the example's
            values = list(map(resembling, values, example))
        for unread, read in merged_inputs(self.exported.snapshot, lambda: example):
            values[unread] = values[read]
        return flat_checked(values, self.exported)
