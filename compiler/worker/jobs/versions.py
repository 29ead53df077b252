"""The jobs that compare a model with an earlier version of it."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from compiler.base.errors import CheckFailed, InputError
from compiler.program.batches import Batch
from compiler.program.inputs import flat_checked
from compiler.program.interpret import Interpreter, Outcome
from compiler.protocol.progress import Progress, Step
from compiler.protocol.results import Verification
from compiler.pt2.output_labels import output_labels
from compiler.runtime.tolerance import tolerance_for
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.cases import Cases, Examined, Unusable, holds_only_nan
from compiler.worker.verifying.judge import Judge
from compiler.worker.verifying.reference import cast_float, in_dtypes_of
from compiler.worker.verifying.runs import watched_run

RUNNER = "cpu"


def engine_keys(model: LoadedModel, progress: Progress, settings: Settings) -> dict[str, str]:
    keys, engines = {}, model.partition(settings, progress).engines
    for index, block in enumerate(engines):
        progress(Step(f"Reading the weights of {block.name}", index, len(engines)))
        keys[block.name] = model.spec_of(settings, block.nodes, block.name).key
    return keys


def compare_outputs(
    model: LoadedModel,
    progress: Progress,
    settings: Settings,
    earlier: Path,
    earlier_settings: Settings,
    inputs: tuple[str, ...],
) -> Verification:
    """On the earlier version's batches, or on the model's own if it cannot take those."""
    old = LoadedModel(earlier, earlier_settings)
    with closing(old.archive):
        before, after = _Runnable(old, earlier_settings), _Runnable(model, settings)
        before.inputs = list(inputs)
        try:
            return _Pair(before, after).run(before, progress)
        except _Unfit:
            pass
        try:
            return _Pair(before, after).run(after, progress)
        except _Unfit as unfit:
            raise InputError(f"Neither model takes the other's inputs. {unfit}") from unfit


class _Unfit(InputError):
    """A batch of one version is not of the types or sizes that the other takes."""


class _Runnable:
    """One version's exported graph."""

    def __init__(self, model: LoadedModel, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self._nodes = [node for node in model.exported.snapshot.nodes if node.kind == "input"]
        self.inputs = [node.name for node in self._nodes]
        """The name that each input has in the new version."""
        with model.own_modes():
            self.program = model.exported_program(settings)

    def take(self, values: Sequence[Any], giver: "_Runnable") -> list[Any]:
        by_name = dict(zip(giver.inputs, values))
        dtypes = (node.value.dtype for node in self._nodes)
        given = [cast_float(by_name[name], dtype) for name, dtype in zip(self.inputs, dtypes)]
        try:
            return flat_checked(given, self.model.exported)
        except InputError as error:
            raise _Unfit(str(error)) from error

    def run(self, values: Sequence[Any]) -> Outcome:
        with self.model.own_modes():
            return watched_run(Interpreter(), self.program, values)[0]


class _Pair:
    def __init__(self, old: _Runnable, new: _Runnable) -> None:
        self.old, self.new = old, new
        exports = old.model.exported, new.model.exported
        tolerances = (tolerance_for(export.snapshot, new.settings, RUNNER) for export in exports)
        tolerance = max(tolerances, key=lambda found: found.share)
        self.judge = Judge(exports[1], new.program, new.settings, tolerance)
        before, after = map(output_labels, exports)
        is_by_name = set(before) == set(after)
        self._places = [before.index(label) for label in after] if is_by_name else range(len(after))

    def run(self, giver: _Runnable, progress: Progress) -> Verification:
        sets, sources = giver.model.input_sets(giver.settings), giver.settings.inputs
        first = next(sets.batches(sources)).values
        for version in (self.old, self.new):
            version.take(first, giver)
        cases = Cases(sets, lambda batch: self._examine(batch, giver), progress)
        return cases.run(sources, giver.model.ranges(giver.settings), RUNNER)

    def _examine(self, batch: Batch, giver: _Runnable) -> Examined:
        try:
            before, after = (version.take(batch.values, giver) for version in (self.old, self.new))
            expected = self._as_new(self.old.run(before))
        except (CheckFailed, InputError) as error:
            raise Unusable from error
        actual = in_dtypes_of(expected, self.new.run(after))
        outputs, wanted = list(self.judge.compare(expected, actual)), self.judge.outputs(expected)
        return Examined(outputs, [], [name for name in wanted if holds_only_nan(wanted[name])])

    def _as_new(self, outcome: Outcome) -> Outcome:
        """The old version's outcome in the new one's order, and under its names."""
        old_inputs = (n.name for n in self.old.model.exported.snapshot.nodes if n.kind == "input")
        names = dict(zip(old_inputs, self.old.inputs))
        placeholders = {names.get(name, name): x for name, x in outcome.placeholders.items()}
        return Outcome([outcome.results[place] for place in self._places], placeholders)
