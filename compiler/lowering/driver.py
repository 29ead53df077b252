"""Runs the passes, and records the graph after each."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal

from compiler.base.errors import InputError
from compiler.graph.lowered import Stage
from compiler.graph.snapshot import Snapshot
from compiler.graph.stopped import PassIsFatal, error_of, stopped
from compiler.lowering.pipeline import PASSES, Pass, position
from compiler.lowering.repair import Repair
from compiler.lowering.rewriting.descent import in_every_graph
from compiler.lowering.validation import Validator
from compiler.program.blame import blame, naming_inner_node
from compiler.program.capture import SnapshotRecorder
from compiler.program.program import Program, is_erased
from compiler.protocol.events import PassStarted
from compiler.protocol.progress import Progress, Step, silent
from compiler.pt2.exported import collector_paused

Observer = Callable[[Literal["before", "after"], str, Program], None]


def lower(
    program: Program,
    exported: Snapshot,
    progress: Progress = silent,
    observers: Iterable[Observer] = (),
) -> list[Stage]:
    """Rewrite ``program`` in place. The first stage is ``exported`` itself.

    If a pass fails, it raises ``PassFailed``, which holds the stages up to that one.
    """
    skipped, recorder, observers = _skipped(program), SnapshotRecorder(program), list(observers)
    stages = [Stage("exported", exported)]
    validator = Validator(program) if program.settings.validate_passes else None
    previous = recorder.capture("loaded").nodes
    for index, step in enumerate(PASSES):
        started = Step(f"Lowering: {step.name}", index, len(PASSES), PassStarted(step.name))
        if step.name in skipped:
            stages.append(Stage(step.name, Snapshot(step.name, previous), False, note="skipped"))
            continue
        with _keeping(stages, step, recorder, only=PassIsFatal):
            progress(started)
        for observe in observers:
            observe("before", step.name, program)
        with collector_paused(), _keeping(stages, step, recorder):
            seconds = _run(step, program, Snapshot(step.name, previous))
            snapshot = recorder.capture(step.name)
        for observe in observers:
            observe("after", step.name, program)
        left = {node.name: why for node, why in program.left_alone.items() if not is_erased(node)}
        stage = Stage(step.name, snapshot, snapshot.nodes is not previous, seconds, left_alone=left)
        stages.append(validator.judge(step, stage) if validator else stage)
        previous = snapshot.nodes
    return stages


def _run(step: Pass, program: Program, before: Snapshot) -> float:
    program.current_pass, program.left_alone, start = step.name, {}, time.perf_counter()
    in_every_graph(program, before, partial(_apply, step), step.is_ours)
    return time.perf_counter() - start


def _apply(step: Pass, program: Program) -> None:
    repair = None if step.is_ours else Repair(program)
    step.function(program)
    if repair:
        repair.finish()


@contextmanager
def _keeping(
    stages: list[Stage],
    step: Pass,
    recorder: SnapshotRecorder,
    only: type[Exception] = Exception,
) -> Iterator[None]:
    """Turns an error of the pass into one that keeps the stages, and names the node."""
    graph, start = recorder.program.graph, time.perf_counter()
    try:
        yield
    except (only, SystemExit) as error:
        seconds, half_done = time.perf_counter() - start, None
        with suppress(Exception):  # the pass may have left anything in the graph
            half_done = recorder.capture(step.name)
        known = stages[-1].snapshot.by_name | (half_done.by_name if half_done else {})
        failure = blame(step.name, error, lambda n: known.get(n.name) if n.graph is graph else None)
        if failure is None:
            raise
        ran = PASSES[: PASSES.index(step) + 1]
        failure = naming_inner_node(failure, error, known.get(failure.node or ""))._replace(
            remedy="" if failure.is_refusal else step.remedy,
            skippable=tuple(other.name for other in ran if not other.required),
        )
        raise error_of(stopped(stages, failure, half_done, seconds)) from error


def _skipped(program: Program) -> set[str]:
    chosen = [PASSES[position(name)] for name in program.settings.skip_passes]
    if required := [step.name for step in chosen if step.required]:
        raise InputError(f"The pass {required[0]} cannot be skipped: the results would be wrong.")
    return {step.name for step in chosen}
