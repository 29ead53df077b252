"""The jobs that lower and partition."""

from compiler.graph.stopped import PassFailed, PassIsFatal
from compiler.protocol.events import PassStarted
from compiler.protocol.progress import Progress, Step
from compiler.protocol.requests import Blocks, ScriptRun, StampedLowering, Stamps
from compiler.settings.options import Settings
from compiler.targets.torchtrt.dry_run import dry_run
from compiler.worker.loaded_model import LoadedModel


def lower(
    model: LoadedModel, progress: Progress, settings: Settings, fatal_pass: str, fate: str
) -> StampedLowering:
    def watch(step: Step) -> None:
        if isinstance(step.event, PassStarted) and step.event.name == fatal_pass:
            raise PassIsFatal(fate)
        progress(step)

    try:
        lowering = model.lowered(settings, watch).lowering
    except PassFailed as error:
        lowering = error.lowering
    return StampedLowering(lowering, model.plugin_stamps)


def check_batches(model: LoadedModel, progress: Progress, settings: Settings) -> None:
    progress(Step("Checking the inputs"))
    model.input_sets(settings).check(settings)


def split(model: LoadedModel, progress: Progress, settings: Settings) -> Blocks:
    made = model.partition(settings, progress)
    return Blocks(made.blocks, dict(made.reasons), made.warnings)


def dry_run_script(
    model: LoadedModel, progress: Progress, settings: Settings, code: str
) -> ScriptRun:
    return dry_run(model, progress, settings, code)


def stamp_imports(model: LoadedModel, progress: Progress, settings: Settings) -> Stamps:
    return model.plugin_stamps
