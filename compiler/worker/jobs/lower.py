"""The jobs that lower and partition."""

from compiler.protocol.progress import Progress, Step
from compiler.protocol.requests import Blocks, StampedLowering, Stamps
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel


def lower(model: LoadedModel, progress: Progress, settings: Settings) -> StampedLowering:
    return StampedLowering(model.lowered(settings, progress).lowering, model.plugin_stamps)


def check_batches(model: LoadedModel, progress: Progress, settings: Settings) -> None:
    progress(Step("Checking the inputs"))
    model.input_sets(settings).check(settings)


def split(model: LoadedModel, progress: Progress, settings: Settings) -> Blocks:
    made = model.partition(settings, progress)
    return Blocks(made.blocks, dict(made.reasons), made.warnings)


def stamp_imports(model: LoadedModel, progress: Progress, settings: Settings) -> Stamps:
    return model.plugin_stamps
