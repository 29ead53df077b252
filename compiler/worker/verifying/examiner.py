"""Running a compiled model and its reference on one batch, and comparing the two."""

from collections import Counter
from functools import partial
from typing import Any

import torch
from torch import fx

from compiler.base.batch_sources import RANDOM
from compiler.base.errors import CheckFailed, InputError
from compiler.graph.bodies import WHILE_LOOP, every_op
from compiler.program.batches import Batch
from compiler.program.bounded import Bounded
from compiler.program.compare import Tolerance
from compiler.program.interpret import Outcome
from compiler.program.rehearsal import Rehearsing
from compiler.program.repeated_writes import NoOneAnswer, WritingOnce
from compiler.protocol.results import BlockComparison, Comparison
from compiler.runtime.engines import RunFailed
from compiler.runtime.gpu import GpuEngine
from compiler.runtime.module import CompiledModule
from compiler.runtime.steadiness import oddest_run
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.blocks import Blocks
from compiler.worker.verifying.cases import Examined, Unusable, holds_only_nan
from compiler.worker.verifying.judge import Judge
from compiler.worker.verifying.reference import OtherExport, in_dtypes_of
from compiler.worker.verifying.review import Review
from compiler.worker.verifying.runs import watched_run
from compiler.worker.verifying.tie_breaker import TieBreaker

STRAINED_CALLS = 4
"""Of each engine. The later batches of a set are its repeats."""


class _Straining(Rehearsing):
    """An engine that is wrong only now and then must not pass by luck."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._calls = Counter[GpuEngine]()

    def function_of(self, node: fx.Node) -> Any:
        if isinstance(node.target, GpuEngine) and self._calls[node.target] < STRAINED_CALLS:
            self._calls[node.target] += 1
            return partial(oddest_run, node.target)
        return super().function_of(node)


class Examiner:
    def __init__(
        self,
        model: LoadedModel,
        settings: Settings,
        module: CompiledModule,
        tolerance: Tolerance,
        blocks: Blocks | None = None,
    ) -> None:
        self.module, self.blocks = module, blocks
        self.interpreter = _Straining(module.device)
        self.exported = model.exported_program(settings)
        self.judge = Judge(model.exported, self.exported, settings, tolerance)
        self.other = OtherExport(model.exported, settings) if settings.reference else None
        self._graph = model.exported.snapshot
        # Another export has other nodes, so it cannot be made to follow the engines' choices.
        self._ties = None if self.other else TieBreaker(model, settings, module.runner)

    def examine(self, batch: Batch) -> Examined:
        if not batch.source.startswith(RANDOM):
            return self._examined(batch)
        self._require_an_end(batch.values)
        try:
            examined = self._examined(batch)
        except RunFailed:  # the emulator refuses what is undefined on a GPU
            self._require_one_answer(batch.values)
            raise
        if not all(output.passed for output in examined.outputs):
            self._require_one_answer(batch.values)
        return examined

    def _examined(self, batch: Batch) -> Examined:
        expected, eager = self.expected(batch.values)
        actual, seen = self.actual(batch.values)
        review = Review(self.judge, self.exported, self._graph, batch.values, eager)
        outputs = review.compare(expected, self._comparable(expected, actual), self._ties)
        blocks: list[BlockComparison] = []
        if self.blocks:
            tolerance, eager = self.judge.tolerance, eager | review.seen
            blocks += self.blocks.compare(self.interpreter, batch.values, eager, seen, tolerance)
        wanted = self.judge.outputs(expected)
        counted = (output.label for output in outputs if not output.is_ignored)
        return Examined(outputs, blocks, [n for n in counted if holds_only_nan(wanted[n])])

    def expected(self, inputs: list[Any]) -> tuple[Outcome, dict[str, Any]]:
        """The reference's outcome, and eager's values where the blocks end."""
        names = self.blocks.eager_names if self.blocks else ()
        try:
            self.module.checked(inputs)
            outcome, seen = watched_run(self.interpreter, self.exported, inputs, names)
            return self.other.run(self.interpreter, inputs) if self.other else outcome, seen
        except (CheckFailed, InputError) as error:
            raise Unusable from error

    def _require_an_end(self, inputs: list[Any]) -> None:
        if any(node.op == WHILE_LOOP for node in every_op(self._graph)):
            try:
                watched_run(Bounded(self.module.device), self.exported, inputs)
            except CheckFailed as error:
                raise Unusable from error

    def _require_one_answer(self, inputs: list[Any]) -> None:
        try:
            watched_run(WritingOnce(self.module.device), self.exported, inputs)
        except NoOneAnswer as error:
            raise Unusable from CheckFailed(f"{error}, and on a GPU either value may stay.")

    def actual(self, inputs: list[Any]) -> tuple[Outcome, dict[str, Any]]:
        names = self.blocks.leaving if self.blocks else ()
        return watched_run(self.interpreter, self.module.program, inputs, names)

    def compare(self, expected: Outcome, actual: Outcome) -> list[Comparison]:
        return list(self.judge.compare(expected, self._comparable(expected, actual)))

    def _comparable(self, expected: Outcome, actual: Outcome) -> Outcome:
        return in_dtypes_of(expected, actual) if self.other else actual
