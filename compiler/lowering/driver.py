"""Runs the passes, and records the graph after each."""

import time
from collections.abc import Callable, Iterable
from typing import Literal

from compiler.base.errors import CheckFailed, InputError, TrtvizError, first_line
from compiler.graph.lowered import Stage
from compiler.graph.snapshot import Snapshot
from compiler.lowering.pipeline import PASSES, Pass, position
from compiler.lowering.repair import Repair
from compiler.lowering.validation import Validator
from compiler.program.capture import SnapshotRecorder
from compiler.program.program import Program
from compiler.protocol.progress import Progress, Step, silent
from compiler.pt2.exported import collector_paused

Observer = Callable[[Literal["before", "after"], str, Program], None]


def lower(
    program: Program,
    exported: Snapshot,
    progress: Progress = silent,
    observers: Iterable[Observer] = (),
) -> list[Stage]:
    """Rewrite ``program`` in place. The first stage is ``exported`` itself."""
    skipped, recorder, observers = _skipped(program), SnapshotRecorder(program), list(observers)
    stages = [Stage("exported", exported)]
    validator = Validator(program) if program.settings.validate_passes else None
    previous = recorder.capture("loaded").nodes
    for index, step in enumerate(PASSES):
        progress(Step(f"Lowering: {step.name}", index, len(PASSES)))
        if step.name in skipped:
            stages.append(Stage(step.name, Snapshot(step.name, previous), False, note="skipped"))
            continue
        for observe in observers:
            observe("before", step.name, program)
        with collector_paused():
            seconds = _run(step, program)
            snapshot = recorder.capture(step.name)
        for observe in observers:
            observe("after", step.name, program)
        stage = Stage(step.name, snapshot, snapshot.nodes is not previous, seconds)
        stages.append(validator.judge(step, stage) if validator else stage)
        previous = snapshot.nodes
    return stages


def _run(step: Pass, program: Program) -> float:
    repair = None if step.is_ours else Repair(program)
    program.current_pass, start = step.name, time.perf_counter()
    try:
        step.function(program)
        if repair:
            repair.finish()
    except TrtvizError:
        raise
    except Exception as error:
        message = f"The pass {step.name} failed with {first_line(error)}. {step.remedy}"
        raise CheckFailed(message) from error
    return time.perf_counter() - start


def _skipped(program: Program) -> set[str]:
    chosen = [PASSES[position(name)] for name in program.settings.skip_passes]
    if required := [step.name for step in chosen if step.required]:
        raise InputError(f"The pass {required[0]} cannot be skipped: the results would be wrong.")
    return {step.name for step in chosen}
