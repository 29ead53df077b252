"""What eager PyTorch gives on the example inputs, worked out once for all of a search's trials."""

from weakref import WeakKeyDictionary

from compiler.debug.verify import watched_run
from compiler.fingerprint import file_stamps
from compiler.program.interpret import Interpreter, Outcome
from compiler.program.program import Program
from compiler.runtime.devices import device_of
from compiler.settings import Settings
from compiler.workbench import Workbench

_KEPT: WeakKeyDictionary[Workbench, tuple[object, Program, Outcome]] = WeakKeyDictionary()


def eager_run(bench: Workbench, settings: Settings, runner: str) -> tuple[Program, Outcome]:
    key = settings.of("load"), file_stamps([settings.inputs] if settings.inputs else []), runner
    if bench not in _KEPT or _KEPT[bench][0] != key:
        exported, inputs = bench.exported_program(settings), bench.example_inputs(settings).values
        exported.example_inputs = list  # it refers to the workbench, which would then never go
        outcome, _ = watched_run(Interpreter(device_of(runner)), exported, inputs)
        _KEPT[bench] = key, exported, outcome
    return _KEPT[bench][1:]
