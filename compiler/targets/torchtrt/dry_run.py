"""Running the script that ``trtviz snippet`` writes, with no engine built."""

from typing import Any

from compiler.base.errors import CheckFailed, first_line
from compiler.device.gpus import gpu_problem
from compiler.partition.result import ENGINE_PREFIX
from compiler.program.fakes import value_of
from compiler.protocol.progress import Progress, Step
from compiler.protocol.requests import ScriptRun
from compiler.settings.options import Settings
from compiler.targets.target import OpenModel
from compiler.targets.torchtrt.package import load_torchtrt
from compiler.targets.torchtrt.target import cleaned_program


def dry_run(model: OpenModel, progress: Progress, settings: Settings, code: str) -> ScriptRun:
    progress(Step("Running the script as a dry run"))
    torchtrt = load_torchtrt()
    model.exported_program(settings)  # refuses ops that are unknown or unsafe
    variables: dict[str, Any] = {"device": "cpu" if gpu_problem() else "cuda"}
    if not settings.trust:
        # The script calibrates on the example inputs, whatever the settings say.
        variables["program"], _ = cleaned_program(model, settings.replace(calibration=()))
    try:
        with torchtrt.dry_runs() as shapes:
            exec(code, variables)
    except (Exception, SystemExit) as error:
        raise CheckFailed(f"It raises {first_line(error).rstrip('.')}.") from error
    engines = [
        {
            node.name: value_of(node.meta.get("val")).dtype
            for node in block.graph.nodes
            if node.op == "call_function"
        }
        for name, block in variables["compiled"].named_children()
        if name.startswith(ENGINE_PREFIX)
    ]
    return ScriptRun(engines, shapes)
