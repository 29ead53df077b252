"""Checking an engine on the GPU before it is handed over, and curing it if it is wrong."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

from compiler.base.errors import CheckFailed
from compiler.base.text import listed
from compiler.device.gpus import gpu_problem
from compiler.engine.spec import EngineSpec
from compiler.graph.bodies import with_inner_ops
from compiler.partition.barrier_search import BarrierSearch
from compiler.partition.costs import OptSizes
from compiler.program.weights import reading_once
from compiler.runtime.gpu import GpuEngine
from compiler.runtime.known_answers import KnownAnswers
from compiler.runtime.passed_checks import recall_pass, record_pass
from compiler.settings.options import Settings
from compiler.worker.checking.answers import known_answers
from compiler.worker.engines import emulated_engine, gpu_engine

MAX_TRIALS = 12
BISECT = "`trtviz bisect`, with the same flags, finds the nodes and a fix."


class WrongEngine(CheckFailed):
    """An engine fails its known-answer test, and nothing cured it."""


class Checked(NamedTuple):
    spec: EngineSpec
    """With any barriers that cured it."""
    status: Literal["passed", "cured", "untested"]
    note: str = ""
    engine: GpuEngine | None = None
    """Only if it had to be loaded, which takes seconds."""


def can_check(settings: Settings) -> bool:
    return settings.check and settings.runner != "emulator" and not gpu_problem()


def check_engine(spec: EngineSpec, load: Callable[[], GpuEngine] | None = None) -> Checked:
    """``load`` gives the engine, if that is already on its way. It is called only for a test."""
    with reading_once(spec.weights):  # for the key, the answers and the network
        return _checked(spec, load or partial(gpu_engine, spec))


def was_cured(spec: EngineSpec) -> bool:
    """Whether an earlier check found that this engine needs barriers."""
    return bool(json.loads(recall_pass(spec.key) or "[]"))


def _checked(spec: EngineSpec, load: Callable[[], GpuEngine]) -> Checked:
    if (kept := recall_pass(spec.key)) is not None:
        return _outcome(spec, [spec.layer_names[index] for index in json.loads(kept)])
    test = known_answers(spec)
    if test.missing:
        return Checked(spec, "untested", untested_note(spec.name, test))
    engine: GpuEngine | None = load()
    barriers: Sequence[str] = ()
    if engine and (fault := test.fault(engine)):
        engine = None  # its memory is needed for the trials
        barriers = _cure(spec, test, fault)
    # Blocks that are alike share a key, so nodes go by their places.
    record_pass(spec.key, note=json.dumps(list(map(spec.layer_names.index, barriers))).encode())
    return _outcome(spec, barriers)._replace(engine=engine)


def untested_note(name: str, test: KnownAnswers) -> str:
    return f"{name} has no known-answer test: {test.missing}. Run `trtviz verify` on a GPU."


def _outcome(spec: EngineSpec, barriers: Sequence[str]) -> Checked:
    if not barriers:
        return Checked(spec, "passed")
    note = (
        f"TensorRT fused {spec.name} into a wrong kernel. It was built again with a barrier to "
        f"fusion after {listed(barriers)}, and now passes its check."
    )
    return Checked(_with_barriers(spec, barriers), "cured", note)


def _cure(spec: EngineSpec, test: KnownAnswers, fault: str) -> Sequence[str]:
    wrong = f"{spec.name} gives wrong results on this GPU: {fault}."
    if spec.other_builder:
        raise WrongEngine(f"{wrong} {BISECT}")
    if not _passes(test, lambda: emulated_engine(spec)):
        raise WrongEngine(f"{wrong} The emulator is wrong too, so a converter is. {BISECT}")

    def is_cured(barriers: Sequence[str]) -> bool:
        return _passes(test, lambda: gpu_engine(_with_barriers(spec, barriers)))

    nodes = with_inner_ops(spec.snapshot[name] for name in spec.names)
    if barriers := BarrierSearch(nodes, OptSizes(spec.ranges)).cheapest_in(MAX_TRIALS, is_cured):
        return barriers
    raise WrongEngine(f"{wrong} The fault is TensorRT's, and no barrier cures it. {BISECT}")


def _passes(test: KnownAnswers, make: Callable[[], Any]) -> bool:
    try:
        return not test.fault(make())
    except CheckFailed:
        return False


def _with_barriers(spec: EngineSpec, barriers: Sequence[str]) -> EngineSpec:
    wanted = {*spec.barriers, *barriers}
    return replace(spec, barriers=tuple(name for name in spec.layer_names if name in wanted))
