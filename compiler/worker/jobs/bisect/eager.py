"""What eager PyTorch gives on the example inputs, worked out once for all of a search's trials."""

from weakref import WeakKeyDictionary

from compiler.base.fingerprint import inputs_stamp
from compiler.device.gpus import device_of
from compiler.program.interpret import Interpreter, Outcome
from compiler.program.program import Program
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.runs import watched_run

_KEPT: WeakKeyDictionary[LoadedModel, tuple[object, Program, Outcome]] = WeakKeyDictionary()


def eager_run(model: LoadedModel, settings: Settings, runner: str) -> tuple[Program, Outcome]:
    key = settings.of("load"), settings.inputs, inputs_stamp(settings.inputs), runner
    if model not in _KEPT or _KEPT[model][0] != key:
        exported, inputs = model.exported_program(settings), model.tested_batch(settings).values
        exported.example_inputs = list  # it refers to the model, which could then never be freed
        outcome, _ = watched_run(Interpreter(device_of(runner)), exported, inputs)
        _KEPT[model] = key, exported, outcome
    _, exported, outcome = _KEPT[model]
    return exported, outcome
