"""The second look at a failing trial, whose extra runs serve all trials with the same settings."""

from weakref import WeakKeyDictionary

from compiler.base.fingerprint import inputs_stamp
from compiler.program.compare import Tolerance
from compiler.settings.options import Settings
from compiler.worker.jobs.bisect.eager import eager_run
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.judge import Judge
from compiler.worker.verifying.review import Review

_KEPT: WeakKeyDictionary[LoadedModel, tuple[object, Judge, Review]] = WeakKeyDictionary()


def review_for(
    model: LoadedModel, settings: Settings, runner: str, tolerance: Tolerance
) -> tuple[Judge, Review]:
    key = settings, inputs_stamp(settings.inputs), runner, tolerance
    if model not in _KEPT or _KEPT[model][0] != key:
        exported, _ = eager_run(model, settings, runner)
        judge = Judge(model.exported, exported, settings, tolerance)
        inputs = model.tested_batch(settings).values
        _KEPT[model] = key, judge, Review(judge, exported, model.exported.snapshot, inputs)
    return _KEPT[model][1:]
