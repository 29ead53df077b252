"""The batches that the settings name: the user's, the model's own, and made-up ones."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from compiler.base.batch_sources import EXAMPLE, RANDOM, is_built_in
from compiler.base.errors import InputError
from compiler.base.text import listed
from compiler.graph.ranges import Ranges, resolve_ranges
from compiler.graph.symbols import axes_named, with_names
from compiler.program.batches import Batch, mapped_batches, stored_batches
from compiler.program.contract import InputContract
from compiler.program.inputs import example_inputs, flat_checked, made_up_inputs, resembling
from compiler.program.merged_inputs import merged_inputs
from compiler.program.trial_sizes import range_ends
from compiler.pt2.archive import Archive
from compiler.pt2.exported import Exported
from compiler.settings.options import Settings

SIZE = re.compile(r"(?P<name>.+)=(?P<size>\d+)")
UNREACHED = (
    "The batches took {}. Made-up ones keep to a budget, and to sizes that the model accepts. Pass "
    "--inputs for larger ones."
)


class InputSets:
    def __init__(
        self, archive: Archive, exported: Exported, trust: bool, namings: Iterable[str] = ()
    ) -> None:
        self.archive, self.exported, self.trust = archive, exported, trust
        self.symbols = with_names(exported.symbols, namings)

    def check(self, settings: Settings) -> None:
        """Raise what using the batches would raise, without reading their tensors' data."""
        deque(self._unread(settings.calibration), maxlen=0)
        ranges = resolve_ranges(self.symbols, settings.shape_ranges) if settings.inputs else None
        signature = self.exported.signature.named(settings.size_names)
        contract = InputContract(self.exported.snapshot, signature, ranges)
        for batch in self._unread(settings.inputs):
            try:
                contract.check(batch.values)
            except InputError as error:
                raise InputError(f"The inputs in {batch.source} do not fit. {error}") from error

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
        for symbol in self.symbols:
            reached = max((point[symbol.name] for point in points), default=0)
            if reached < (end := ranges[symbol.name].max):
                reached, end = map(symbol.axis.size_at, (reached, end))
                short.append(f"{symbol.label} only to {reached} of {end}")
        return UNREACHED.format(listed(dict.fromkeys(short))) if short else ""

    def sizes(self, source: str) -> dict[str, int]:
        """The size of each symbol in a source of made-up inputs."""
        sizes = {name: span.opt for name, span in resolve_ranges(self.symbols).items()}
        given: dict[str, int] = {}
        for word in source.split()[1:]:
            if not (found := SIZE.fullmatch(word)):
                raise InputError(f"Cannot read {word!r} in {source!r}. Write INPUT.AXIS=SIZE.")
            for symbol, axis in axes_named(self.symbols, found["name"]):
                value = given[symbol.name] = axis.value_up_to(int(found["size"]))
                if axis.size_at(value) != int(found["size"]):
                    raise InputError(
                        f"In {source!r}, {axis.label} must go in steps of {axis.scale}, as "
                        f"{axis.size_at(value + 1)} does."
                    )
                sizes |= dict.fromkeys(symbol.partners, value)
        return sizes | given

    def _unread(self, sources: Iterable[str]) -> Iterator[Batch]:
        for source in sources:
            if not is_built_in(source):
                yield from mapped_batches(source, self.exported, self.trust)
            elif source not in (EXAMPLE, RANDOM):
                yield Batch(source, self._made_up(source))

    def _source(self, point: dict[str, int]) -> str:
        """By input and axis, so that it holds with any names. A partner's size goes unsaid."""
        words, implied = [RANDOM], dict[str, int]()
        for symbol in (symbol for symbol in self.exported.symbols if symbol.name in point):
            if implied.get(symbol.name) != (value := point[symbol.name]):
                words.append(f"{symbol.label}={symbol.axis.size_at(value)}")
                implied |= dict.fromkeys(symbol.partners, value)
        return " ".join(words)

    def _made_up(self, source: str) -> list[Any]:
        values = made_up_inputs(self.exported, self.sizes(source))
        example = example_inputs(self.archive, self.exported, self.trust).values
        if source != RANDOM:  # only the sizes are to differ from the example's
            values = list(map(resembling, values, example))
        for unread, read in merged_inputs(self.exported.snapshot, lambda: example):
            values[unread] = values[read]
        return flat_checked(values, self.exported)
