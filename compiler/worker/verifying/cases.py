"""Which batches a verification runs, and what it keeps of each: figures, and no tensor."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from compiler.base.batch_sources import EXAMPLE
from compiler.base.errors import CheckFailed, InputError
from compiler.graph.ranges import Ranges
from compiler.program.batches import Batch, shapes_of
from compiler.protocol.progress import Progress, Step
from compiler.protocol.results import BlockComparison, Case, Comparison, Spread, Verification
from compiler.settings.metrics import parse_metric
from compiler.worker.input_sets import InputSets


class Unusable(Exception):
    """The reference itself cannot run a batch. The cause is the error that it gave."""


class Examined(NamedTuple):
    outputs: list[Comparison]
    blocks: list[BlockComparison]
    only_nan: list[str]
    """The labels of the outputs in which the reference has nothing but NaN."""


class Cases:
    def __init__(
        self, sets: InputSets, examine: Callable[[Batch], Examined], progress: Progress
    ) -> None:
        self.sets, self.examine, self.progress = sets, examine, progress
        self.warnings: list[str] = []
        self._cases: list[Case] = []
        self._figures: dict[int, list[float]] = defaultdict(list)
        self._rows: dict[int, list[int]] = defaultdict(list)
        self._failed_places: list[set[int]] = []
        self._worst: dict[int, Comparison] = {}
        self._blocks: dict[str, BlockComparison] = {}
        self._only_nan: set[str] | None = None

    def run(
        self, sources: Sequence[str], ranges: Ranges, runner: str, profiles: Sequence[Ranges] = ()
    ) -> Verification:
        """With no sources: the example, and made-up inputs for what that cannot show."""
        example = None
        for batch in self.sets.batches(sources):
            example = None if sources else batch.values
            try:
                self._add(batch)
            except Unusable as unusable:
                raise _naming(batch, unusable) from unusable
        if example is not None:
            self._add_made_up(example, ranges, profiles)
        if self._only_nan:
            self.warnings.append(
                f"{', '.join(sorted(self._only_nan))} held nothing but NaN in eager PyTorch on "
                "every batch, which proves nothing. Pass --inputs that give numbers."
            )
        outputs = {place: self._summary(place) for place in self._worst}
        failed = {place for place, output in outputs.items() if not output.passed}
        cases = (
            case._replace(passed=failed.isdisjoint(places))
            for case, places in zip(self._cases, self._failed_places)
        )
        blocks, warnings = self._blocks.values(), dict.fromkeys(filter(None, self.warnings))
        return Verification(
            runner, tuple(outputs.values()), tuple(blocks), tuple(warnings), tuple(cases)
        )

    def _add_made_up(self, example: list[Any], ranges: Ranges, profiles: Sequence[Ranges]) -> None:
        sources = []
        if self._only_nan or is_zeros(example):
            fault = "give nothing but NaN" if self._only_nan else "are all zeros, or one of them is"
            self.warnings.append(f"The example inputs {fault}, so made-up ones were tried too.")
            sources.append(self.sets.typical(ranges))
        ends = self.sets.range_ends(ranges)
        for source in dict.fromkeys([*sources, *ends, *map(self.sets.typical, profiles)]):
            try:
                self._add(self._made_up(source))
            except Unusable as unusable:
                self.warnings.append(f"{source} was left out. {unusable.__cause__}")
        ran = [case.inputs for case in self._cases]
        self.warnings.append(self.sets.unreached(ranges, ran))

    def _made_up(self, source: str) -> Batch:
        try:
            return next(self.sets.batches([source]))
        except InputError as error:
            raise Unusable from error

    def _add(self, batch: Batch) -> None:
        self.progress(Step(f"Running {batch.source}"))
        try:
            outputs, blocks, only_nan = self.examine(batch)
        except CheckFailed as error:
            if batch.source == EXAMPLE:
                raise
            raise CheckFailed(f"On the inputs {batch.source}: {error}") from error
        self.warnings.append(batch.warning)
        earlier = set(only_nan) if self._only_nan is None else self._only_nan
        self._only_nan = earlier.intersection(only_nan)
        counted = [output for output in outputs if not output.is_ignored]
        passed = all(output.passed for output in counted)
        largest = max((output.max_abs_error for output in counted), default=0.0)
        self._cases.append(Case(batch.source, shapes_of(batch.values), passed, largest))
        self._failed_places.append({i for i, output in enumerate(outputs) if not output.passed})
        for place, output in enumerate(outputs):
            self._rows[place].append(output.rows)
            self._figures[place].append(output.figure)
            if place not in self._worst or output.severity > self._worst[place].severity:
                self._worst[place] = output._replace(inputs=batch.source)
        for block in blocks:
            known = self._blocks.get(block.block, block).values
            pairs = zip(known, block.values)
            values = tuple(max(pair, key=lambda value: value.severity) for pair in pairs)
            self._blocks[block.block] = block._replace(values=values)

    def _summary(self, place: int) -> Comparison:
        figures = [figure for figure in self._figures[place] if not math.isnan(figure)]
        if len(figures) < 2:
            return self._worst[place]
        spread = Spread(min(figures), statistics.median(figures), max(figures))
        worst, rows = self._worst[place]._replace(spread=spread), self._rows[place]
        if not all(rows):
            return worst
        # A batch of one image agrees wholly or not at all, so only the set's share means anything.
        share = sum(round(figure * count) for figure, count in zip(figures, rows)) / sum(rows)
        limit = parse_metric(worst.metric).limit or 0.0
        return worst._replace(passed=share >= limit, score=share, rows=sum(rows))


def holds_only_nan(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.numel() > 0 and bool(value.isnan().all())


def is_zeros(values: Iterable[Any]) -> bool:
    """Later integers do not count: token types and offsets are all zeros in real inputs too."""
    tensors = [x for x in values if isinstance(x, torch.Tensor) and x.numel()]
    telling = [*tensors[:1], *(x for x in tensors if x.is_floating_point())]
    return any(not tensor.count_nonzero() for tensor in telling)


def _naming(batch: Batch, unusable: Unusable) -> BaseException:
    error = unusable.__cause__
    assert error is not None
    if batch.source == EXAMPLE:
        return error
    return InputError(f"{batch.source} cannot be used. {error}")
