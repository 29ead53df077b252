"""Working out a block's known answers, and how far rounding may take an engine from them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from compiler.base import cache
from compiler.base.errors import CheckFailed, first_line
from compiler.engine.spec import EngineSpec
from compiler.graph.bodies import every_op
from compiler.graph.snapshot import Snapshot
from compiler.graph.subgraph import subgraph
from compiler.program.compare import TOLERANCES, Tolerance, allowed_errors
from compiler.program.full_precision import full_precision
from compiler.program.load import load_snapshot
from compiler.program.program import Program
from compiler.program.repeated_writes import NoOneAnswer
from compiler.program.ties import choices_in
from compiler.program.weights import reading_once
from compiler.runtime.known_answers import (
    STRAY_SHARE,
    Answer,
    KnownAnswers,
    Probe,
    decode_tests,
    encode_tests,
)
from compiler.worker.checking.inputs import Inputs, candidate_inputs
from compiler.worker.checking.runs import ExactRun, RoundedRun
from compiler.worker.checking.written_parts import WrittenParts
from compiler.worker.verifying.rounding import simulating_devices

SAMPLES = 128
MARGIN = 8
"""Times the typical error of simulated rounding. At most 1 value in 64 can be so far off."""
USUAL_TOLERANCE, USUAL_MARGIN = 0.1, 12
"""The same for three values in four: a share of the tolerance, and times the typical error.
Deep convolutional networks reach half of this in TF32."""
MANY_SAMPLES = 64
"""With fewer, chance could put a quarter of them far off."""
FEW_ELEMENTS = 16
"""With fewer in an output, one simulation says little about its typical error."""
FRAGILE_BITS = 1
"""Where a block chooses, the simulation is coarser by this, to find choices that may tip."""


def known_answers(spec: EngineSpec) -> KnownAnswers:
    if (kept := cache.fetch("engines", f"{spec.key}-answers")) is not None:
        return decode_tests(bytes(kept))[""]
    with full_precision(), reading_once(spec.weights):
        tests = [_worked_out(variant) for variant in spec.variants]  # each has its own kernels
    probes = tuple(probe for test in tests for probe in test.probes)
    test = KnownAnswers(probes, "" if probes else tests[0].missing)
    cache.store("engines", f"{spec.key}-answers", encode_tests({"": test}))
    return test


def _worked_out(spec: EngineSpec) -> KnownAnswers:
    graph = subgraph(spec.snapshot, spec.names, spec.name)
    *gpus, cpu = simulating_devices(graph, spec.ranges)
    for gpu in gpus:
        test = KnownAnswers()
        with suppress(torch.OutOfMemoryError):
            test = _tried(_Block(spec, graph, gpu))
        torch.cuda.empty_cache()  # TensorRT takes the memory for its weights from the driver
        if test.probes:
            return test
    return _tried(_Block(spec, graph, cpu))


def _tried(block: "_Block") -> KnownAnswers:
    try:
        probes = [block.probe(seed=0)]
        if block.chooses or any(len(a.positions) < FEW_ELEMENTS for a in probes[0].answers):
            probes.append(block.probe(seed=1))
    except KeyError:
        return KnownAnswers(missing="a size of its inputs depends on the data")
    except CheckFailed as error:
        return KnownAnswers(missing=f"on made-up inputs, {first_line(error).rstrip('.')}")
    if not all(any(map(_is_telling, probe.answers)) for probe in probes):
        return KnownAnswers(missing="on made-up inputs, rounding alone can change all its results")
    return KnownAnswers(tuple(probes))


class _Block:
    def __init__(self, spec: EngineSpec, graph: Snapshot, device: torch.device) -> None:
        self.spec, self.graph, self.device = spec, graph, device
        self.parts = WrittenParts(self.graph)
        self.program: Program = load_snapshot(
            self.parts.graph, lambda node: spec.nodes[node.name].meta["weight"], None
        )
        self.chooses = _chooses(self.graph)
        dtypes = {part.dtype for node in every_op(self.graph) for part in node.value.parts()}
        lowest = next((low for low in ("bfloat16", "float16") if low in dtypes), "tf32")
        self.tolerance = TOLERANCES[lowest]

    def probe(self, seed: int) -> Probe:
        """On the first inputs that the block takes, and gives numbers for."""
        problems = []
        for inputs in candidate_inputs(self.spec, self.graph, seed):
            try:
                return Probe(inputs, self._answers(inputs))
            except CheckFailed as error:
                problems.append(error)
        raise problems[0]

    def _answers(self, inputs: Inputs) -> tuple[Answer, ...]:
        given = zip(self.spec.boundary.inputs, inputs, strict=True)
        readers = self.parts.graph.users
        values = [seeded.value() if readers[name] else None for name, seeded in given]
        results = _tensors(ExactRun(self.program, self.device).run(self.program, values).results)
        exact, starts = results[: self.parts.count], results[self.parts.count :]
        self.parts.check_positions(exact, starts)
        if any(t.float().isnan().sum() * 2 > t.numel() for t in exact):
            raise NoOneAnswer("it gives NaN")
        is_fragile = self.chooses or any(t.numel() < FEW_ELEMENTS for t in exact)
        runs = (
            RoundedRun(self.program, self.device, variant, FRAGILE_BITS * self.chooses)
            for variant in range(2 if is_fragile else 1)
        )
        rounded = [_tensors(run.run(self.program, values).results) for run in runs]
        answers = [_answer(own, others, self.tolerance) for own, *others in zip(exact, *rounded)]
        if self.chooses:  # one tipped choice can move every value a little
            answers = [answer._replace(usual=1.0) for answer in answers]
        return self.parts.placed(answers, starts)


def _tensors(results: Sequence[Any]) -> list[torch.Tensor]:
    return [torch.as_tensor(result).cpu() for result in results]


def _chooses(graph: Snapshot) -> bool:
    """Whether a small error can become a jump."""
    return bool(graph.holders or choices_in(graph)) or any("quant" in node.op for node in graph.ops)


def _answer(exact: torch.Tensor, rounded: Sequence[torch.Tensor], tolerance: Tolerance) -> Answer:
    shape, is_float = tuple(exact.shape), exact.is_floating_point()
    if any(other.shape != exact.shape for other in rounded):
        raise NoOneAnswer("rounding changes the shape of a result")
    exact, *rounded = (t.float() if is_float else t.double() for t in (exact, *rounded))
    is_known = exact.isfinite()
    for other in rounded:
        is_known &= other.isfinite()
    if (exact.isfinite() & ~is_known).sum() > STRAY_SHARE * exact.numel() / 2:
        raise NoOneAnswer("its values overflow")
    if not is_known.any():
        return Answer(shape, (), (), ())
    # Errors count by each value's own tolerance, or large values would hide small ones.
    scale = allowed_errors(exact, tolerance).clamp(min=1e-30) if is_float else torch.ones(shape)
    noise = torch.stack([((other - exact) / scale)[is_known] for other in rounded])
    typical = float(noise.double().square().mean().sqrt())
    allowed = scale * (is_float + MARGIN * typical)
    usual = min(1.0, (USUAL_TOLERANCE + USUAL_MARGIN * typical) / (1 + MARGIN * typical))
    positions = _sample(is_known.reshape(-1).nonzero()[:, 0])
    values, limits = (tensor.reshape(-1)[positions].tolist() for tensor in (exact, allowed))
    return Answer(
        shape,
        tuple(positions.tolist()),
        tuple(_short(value, 6) if is_float else value for value in values),
        tuple(_short(limit, 3) for limit in limits),
        _short(usual, 3) if is_float and len(values) >= MANY_SAMPLES else 1.0,
    )


def _sample(positions: torch.Tensor) -> torch.Tensor:
    if len(positions) <= SAMPLES:
        return positions
    chosen = torch.randint(len(positions), (SAMPLES,), generator=torch.Generator().manual_seed(0))
    return positions[chosen.unique()]


def _short(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")


def _is_telling(answer: Answer) -> bool:
    """Whether an engine could fail it with values of a likely size."""
    largest = max(map(abs, answer.values), default=0.0)
    return any(allowed < (largest or 1.0) for allowed in answer.allowed)
