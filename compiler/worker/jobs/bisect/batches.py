"""Running the whole set of inputs: to pick a batch for the search, and to try a fix on the rest."""

from collections.abc import Collection

from compiler.base.errors import CheckFailed
from compiler.base.text import plural
from compiler.device.gpus import pick_runner
from compiler.program.batches import Batch
from compiler.protocol.bisecting import Finding
from compiler.protocol.progress import Progress
from compiler.runtime.tolerance import tolerance_for
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.jobs.bisect.eager import eager_run
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.cases import Cases, Examined, holds_only_nan, is_zeros
from compiler.worker.verifying.examiner import Examiner


def pick_batch(model: LoadedModel, progress: Progress, settings: Settings) -> str:
    """The job: a batch that is judged as the whole set is. Empty if the first will do."""
    return run_set(model, progress, settings).inputs if has_choice(model, settings) else ""


def has_choice(model: LoadedModel, settings: Settings) -> bool:
    """Whether ``verify`` would run more than one batch, told without compiling."""
    batches = model.input_sets(settings).batches(settings.inputs)
    first = next(batches)
    if settings.inputs:
        return next(batches, None) is not None
    if model.exported.symbols or is_zeros(first.values):
        return True
    _, outcome = eager_run(model, settings, pick_runner(settings))
    return any(map(holds_only_nan, outcome.results))


def run_set(
    model: LoadedModel, progress: Progress, settings: Settings, seen: Collection[str] = ()
) -> Finding:
    """Run the batches that ``verify`` would, except those ``seen``. A failure names the worst.

    ``top1`` is a share of the set, so a set can pass though its first batch alone would not. The
    finding then names one that would.
    """
    partition, runner = model.partition(settings, progress), pick_runner(settings)
    module = assemble(model, partition, runner, progress)
    tolerance = tolerance_for(partition.snapshot, settings, runner)
    examiner, begun = Examiner(model, settings, module, tolerance), []
    passing: list[str] = []

    def examine(batch: Batch) -> Examined:
        begun.append(batch.source)
        examined = Examined([], [], []) if batch.source in seen else examiner.examine(batch)
        if not passing and all(output.passed for output in examined.outputs):
            passing.append(batch.source)
        return examined

    cases = Cases(model.input_sets(settings), examine, progress)
    try:
        result = cases.run(settings.inputs, model.ranges(settings), runner)
    except CheckFailed as error:  # an engine cannot run this batch at all
        return Finding("run", str(error), runner=runner, inputs=begun[-1], why="fails to run")
    verdicts = [case.passed for case in result.cases if case.inputs not in seen]
    why = f"{sum(verdicts):,} of {plural(len(verdicts), 'input')} passed"
    finding = Finding(runner=runner, why=why, unseen=len(verdicts))
    if failed := next((output for output in result.outputs if not output.passed), None):
        message = f"The output {failed.label} is wrong: {failed}."
        return finding._replace(fault="accuracy", message=message, inputs=failed.inputs)
    return finding._replace(inputs=passing[0]) if passing and passing != begun[:1] else finding
