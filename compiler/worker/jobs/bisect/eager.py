"""What eager PyTorch gives on a batch, worked out once for all of a search's trials."""

from weakref import WeakKeyDictionary

from compiler.base.fingerprint import inputs_stamp
from compiler.device.gpus import device_of
from compiler.program.interpret import Outcome
from compiler.program.program import Program
from compiler.program.rehearsal import Rehearsing
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.runs import watched_run

KEPT_BATCHES = 4
_KEPT: WeakKeyDictionary[LoadedModel, dict[object, tuple[Program, Outcome]]] = WeakKeyDictionary()


def eager_run(model: LoadedModel, settings: Settings, runner: str) -> tuple[Program, Outcome]:
    kept, key = _KEPT.setdefault(model, {}), batch_key(settings, runner)
    kept[key] = kept.pop(key) if key in kept else _run(model, settings, runner)
    if len(kept) > KEPT_BATCHES:
        del kept[next(iter(kept))]
    return kept[key]


def batch_key(settings: Settings, runner: str) -> object:
    """Equal for runs that begin with the same values on the same device."""
    return settings.of("load"), settings.inputs, *inputs_stamp(settings.inputs).values(), runner


def _run(model: LoadedModel, settings: Settings, runner: str) -> tuple[Program, Outcome]:
    exported, inputs = model.exported_program(settings), model.tested_batch(settings).values
    # These refer to the model, which could then never be freed.
    exported.example_inputs, exported.calibration = list, lambda: iter(())
    return exported, watched_run(Rehearsing(device_of(runner)), exported, inputs)[0]
