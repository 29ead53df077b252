"""The worker's side of bisecting: carrying out one probe."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from compiler.base.errors import CheckFailed, first_line
from compiler.base.files import replacing
from compiler.convert.driver import ConversionFailed
from compiler.device.gpus import allows_tf32, pick_runner
from compiler.engine.builder import BuildFailed
from compiler.partition.pieces import Piece
from compiler.partition.rules import blocked_nodes
from compiler.program.interpret import Outcome
from compiler.protocol.bisecting import Finding, Phase, Probe, Suspect, with_fix
from compiler.protocol.events import TrialUnderway
from compiler.protocol.progress import Progress, Step
from compiler.protocol.results import Cause, Comparison, Fault
from compiler.runtime.engines import RunFailed
from compiler.runtime.steadiness import oddest_run
from compiler.runtime.tolerance import tolerance_for
from compiler.settings.options import Settings
from compiler.worker.jobs.bisect.batches import has_choice, run_set
from compiler.worker.jobs.bisect.body_pairs import heads_of, open_holders, suspects_within
from compiler.worker.jobs.bisect.eager import eager_run
from compiler.worker.jobs.bisect.grades import grade, noise, strain
from compiler.worker.jobs.bisect.node_errors import measure, out_of_range
from compiler.worker.jobs.bisect.pass_search import failing_pass, wrong_pass
from compiler.worker.jobs.bisect.piece_engine import PieceEngine
from compiler.worker.jobs.bisect.precise_values import PreciseValues, precise_values
from compiler.worker.jobs.bisect.precision_pair import PrecisionPair, ValuesByName
from compiler.worker.jobs.bisect.reviews import review_for
from compiler.worker.jobs.bisect.trial_ties import TrialTies, quantizes
from compiler.worker.jobs.verify import TF32_HINT
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.causes import Diagnosis
from compiler.worker.verifying.judge import Judge
from compiler.worker.verifying.tie_breaker import TieBreaker

LEAST_RUN_LIMIT = 600.0
"""Emulating a large model is slow, so a short ``build_timeout`` does not apply to running."""
CAUSES: tuple[Cause, ...] = ("converter", "overflow", "tensorrt", "rounding", "ties")
"""Where outputs have different causes, the first of these is put right first."""


def probe(
    model: LoadedModel,
    progress: Progress,
    settings: Settings,
    probe: Probe,
    fresh: bool = False,
    outputs: Path | None = None,
    threads: int = 0,
) -> Finding:
    """The job. ``outputs`` is a file that gets the expected and the actual results."""
    if threads:
        torch.set_num_threads(threads)
    settings, runner = with_fix(settings, probe.fix), pick_runner(settings)
    try:
        model.lowered(settings, progress)
    except CheckFailed:
        if finding := failing_pass(model, settings):
            return finding._replace(runner=runner)
        raise
    on_batch = _on_batch(settings, probe.batches[:1])
    if probe.kind == "passes":
        finding = wrong_pass(model, progress, on_batch, runner)
        if probe.asks_cause and not finding.pass_name:
            whole = probe._replace(kind="model", phases=("run",))
            with suppress(CheckFailed):  # the search can go on without a cause
                found = _Trial(model, progress, settings, whole, runner).carry_out()
                return finding._replace(cause=found.cause, is_unsteady=found.fault is None)
        return finding
    if probe.kind == "values":
        return Finding(values=tuple(measure(model, progress, on_batch, probe.nodes).nodes.values()))
    if probe.kind == "rest":
        return run_set(model, progress, settings, probe.batches)
    return _Trial(model, progress, settings, probe, runner).carry_out(fresh, outputs)


class _Trial:
    def __init__(
        self, model: LoadedModel, progress: Progress, settings: Settings, probe: Probe, runner: str
    ) -> None:
        self.model, self.progress, self.probe, self.runner = model, progress, probe, runner
        self.on_set, self.settings = settings, _on_batch(settings, probe.batches[:1])
        self.pair = PrecisionPair(model, self.settings, runner)
        self.cutter = cutter = self.pair.cutter
        joined = cutter.between(probe.nodes, probe.within) if probe.within else ()
        if probe.kind == "nodes":
            self.chosen = cutter.with_parts(joined or probe.nodes)
            self.pieces = list(cutter.pieces(self.chosen))
        else:
            self.chosen, self.pieces = set(cutter.snapshot.by_name), list(cutter.blocks())
        self.in_bodies = open_holders(self.pair, {*self.chosen, *probe.nodes}, self._run_engine)
        self.base = Finding(
            runner=runner,
            engines=len(cutter.partition.engines),
            nodes=joined,
            warning=self.pair.batch.warning,
            inputs=self.pair.batch.source,
            suspects=tuple(self._suspects()) if probe.survey else (),
        )
        self.finding = self.base
        self._heads: dict[Piece, tuple[str, ...]] = {}
        self.candidates: dict[Piece, PieceEngine] = {}

    def carry_out(self, fresh: bool = False, outputs: Path | None = None) -> Finding:
        if (self.probe.survey or self.probe.kind == "model") and (
            failure := self._converter_failure()
        ):
            return failure
        self.cutter.partition.check()
        engines = [piece for piece in self.pieces if piece.outputs is not None]
        self.candidates = {p: PieceEngine(self.model, self.settings, p, fresh) for p in engines}
        for piece, pair in self.in_bodies.items():
            self.candidates[piece] = PieceEngine(self.model, self.settings, piece, fresh, pair.body)
        phases, finding = self.probe.phases, self.base
        if self.runner == "gpu" and "run" in phases:
            phases = ("build", "run")
        try:
            for phase in phases:
                if phase == "build":
                    self._build()
                elif (finding := self._run_batches(outputs)).fault:
                    break
            return finding
        except ConversionFailed as error:
            return self._failed("convert", error)
        except BuildFailed as error:
            return self._failed("build", error)
        except RunFailed as error:
            return self._failed("run", error)

    def _build(self) -> None:
        for piece, candidate in self.candidates.items():
            self._begin("Building", "build", piece)
            candidate.build()

    def _run_batches(self, outputs: Path | None) -> Finding:
        """The first failure, or else how the first batch passed."""
        first = self._run(outputs)
        for source in () if first.fault else self.probe.batches[1:]:
            self.settings = _on_batch(self.on_set, [source])
            self.pair.batch = self.model.tested_batch(self.settings)
            self.base = self.base._replace(inputs=source)
            if (finding := self._run(outputs)).fault:
                return finding
        return first

    def _run(self, outputs: Path | None) -> Finding:
        model, settings, runner = self.model, self.settings, self.runner
        self.progress(Step("Running eager PyTorch"))
        _, expected = eager_run(model, settings, runner)
        if self.probe.survey:
            self.base = self.base._replace(has_others=has_choice(model, self.on_set))
        try:
            self._begin("Running", "run")
            kept = precise_values(model, settings, runner)
            run_engine = partial(self._run_engine, self.pair)
            actual = self.pair.run(self.pieces, self.chosen, run_engine, kept)
        except (ConversionFailed, RunFailed):
            raise
        except CheckFailed as error:
            return self._failed("run", error)._replace(symptom="rejected")
        if outputs:
            _save(outputs, expected, actual)
        tolerance = tolerance_for(self.cutter.snapshot, settings, runner)
        judge, review = review_for(model, settings, runner, tolerance)
        if self.probe.weighed:
            return self._weighed(judge, expected, actual)
        found = review.compare(expected, actual, self._ties(kept))
        finding = self._judged([comparison for comparison in found if not comparison.is_ignored])
        if self.probe.asks_cause and finding.fault:
            return finding._replace(cause=self._cause(judge, expected, actual, finding))
        return finding

    def _ties(self, kept: PreciseValues) -> TieBreaker:
        given = self.model, self.settings, self.runner
        if not (quantizes(self.pair) and self.settings.abilities.is_own):
            return TieBreaker(*given)
        return TrialTies(*given, self.pair, self.pieces, self.chosen, kept)

    def _weighed(self, judge: Judge, expected: Outcome, actual: Outcome) -> Finding:
        wanted, got = judge.outputs(expected), judge.outputs(actual)
        found = noise(((wanted[n], got[n]) for n in self.probe.weighed), judge.tolerance)
        return self.base._replace(noise=found, why=f"noise {math.sqrt(found):.2g}")

    def _cause(
        self, judge: Judge, expected: Outcome, actual: Outcome, failure: Finding
    ) -> Cause | None:
        def failing(other: Outcome) -> set[str]:
            return {output.label for output in judge.compare(expected, other) if not output.passed}

        self.progress(Step("Finding the cause", event=TrialUnderway(self.base)))
        given = (judge, self.pair.batch.values, (expected, actual), failing)
        diagnosis = Diagnosis(self.model, self.settings, self.runner, *given)
        cause = min(map(diagnosis.cause, failure.outputs), key=CAUSES.index)
        if cause in ("rounding", "ties"):
            return cause if self._has_coarse_rounding() else None
        return cause if self.settings.abilities.has_emulator else None  # only it tells the others

    def _has_coarse_rounding(self) -> bool:
        """Whether autocast or TF32 rounds. If not, a small fault is as likely as rounding is."""
        if any(suspect.low for suspect in self._suspects()):
            return True
        if self.runner != "gpu" or not self.settings.abilities.has_emulator:
            return False
        emulated = Probe("model", phases=("run",))
        trial = _Trial(self.model, self.progress, self.settings, emulated, "emulator")
        return trial.carry_out().fault is None

    def _run_engine(self, pair: PrecisionPair, piece: Piece, values: ValuesByName) -> ValuesByName:
        candidate = self.candidates[piece]
        self._begin("Loading", "run", piece)
        engine = candidate.load(self.runner)
        self._begin("Running", "run", piece)
        try:
            results = oddest_run(engine, *(pair.read(name, values) for name in candidate.inputs))
            if self.runner == "gpu":
                torch.cuda.synchronize()  # so that a kernel's error is this engine's
        except RuntimeError as error:
            raise RunFailed(f"{piece.title} could not be run: {first_line(error)}") from error
        self._begin("Running", "run")
        return dict(zip(piece.outputs or (), results))

    def _begin(self, doing: str, phase: Phase, piece: Piece | None = None) -> None:
        heads = self.base.nodes
        if piece and not heads:
            heads = self._heads.get(piece) or tuple(
                heads_of(self.in_bodies.get(piece, self.pair), piece)
            )
            self._heads[piece] = heads
        self.finding = self.base._replace(phase=phase, nodes=heads)
        limit = self.settings.build_timeout
        if doing == "Running":
            limit = max(limit, LEAST_RUN_LIMIT)
        text = f"{doing} {piece.title if piece else 'the model'}"
        self.progress(Step(text, event=TrialUnderway(self.finding), limit=limit))

    def _failed(self, fault: Fault, error: Exception) -> Finding:
        return self.finding._replace(fault=fault, message=str(error))

    def _judged(self, comparisons: Sequence[Comparison]) -> Finding:
        worst = max(comparisons, key=_gravity, default=None)
        why = (
            grade(worst, len({c.label for c in comparisons}) == 1) if worst else "no output counts"
        )
        if worst is None or worst.passed:
            largest = max((c.max_abs_error for c in comparisons), default=0.0)
            return self.base._replace(error=largest, why=why)
        in_tf32 = (self.runner, self.settings.precision) == ("gpu", "fp32") and allows_tf32()
        return self.base._replace(
            warning=f"{self.base.warning} {TF32_HINT}".strip() if in_tf32 else self.base.warning,
            fault="accuracy",
            message=f"The output {worst.label} is wrong: {worst}.",
            symptom="nonfinite" if math.isinf(worst.max_abs_error) and worst.elements else "",
            error=worst.max_abs_error,
            why=why,
            outputs=tuple({c.label: None for c in comparisons if not c.passed}),
            suspects=self._with_ranges(self.base.suspects),
        )

    def _suspects(self) -> Iterator[Suspect]:
        """A node in PyTorch can go wrong too, if autocast lowered it."""
        scope = set(self.probe.nodes)
        for name in self.cutter.own:
            low = self.pair.low_dtype(name) is not None
            is_compiled = name not in self.cutter.partition.reasons
            within = suspects_within(self.pair, name)
            inner = [s for s in within if name in self.chosen or s.name in scope]
            yield from (suspect for suspect in inner if suspect.low or is_compiled)
            if name in self.chosen and (low or is_compiled or any(s.low for s in inner)):
                yield Suspect(name, self.cutter.snapshot[name].op, low)

    def _with_ranges(self, suspects: tuple[Suspect, ...]) -> tuple[Suspect, ...]:
        beyond = out_of_range(self.pair) if any(suspect.low for suspect in suspects) else ()
        return tuple(suspect._replace(out_of_range=suspect.name in beyond) for suspect in suspects)

    def _converter_failure(self) -> Finding | None:
        """Converters that failed when tried, except for nodes that the settings exclude anyway."""
        lowering = self.model.lowered(self.settings).lowering
        verdicts = lowering.verdicts
        failed = [n for n in self.cutter.own if verdicts[n].converter_failed and n in self.chosen]
        if not failed:
            return None
        cleared = {name: verdict._replace(reason=None) for name, verdict in verdicts.items()}
        unwanted = blocked_nodes(dataclasses.replace(lowering, verdicts=cleared), self.settings)
        if not (named := tuple(name for name in failed if name not in unwanted)):
            return None
        message = self.cutter.partition.reasons[named[0]].message
        named = tuple(verdicts[name].blamed or name for name in named)
        fault = self.model.crashes[named[0]].fault if named[0] in self.model.crashes else "convert"
        return self.base._replace(fault=fault, message=message, phase="build", named=named)


def _gravity(output: Comparison) -> tuple[bool, bool, float]:
    return not output.passed, not output.passed and math.isinf(output.max_abs_error), strain(output)


def _on_batch(settings: Settings, sources: Sequence[str]) -> Settings:
    return settings.replace(inputs=sources) if sources else settings


def _save(path: Path, expected: Outcome, actual: Outcome) -> None:
    def on_cpu(results: list[Any]) -> list[Any]:
        return [x.cpu() if isinstance(x, torch.Tensor) else x for x in results]

    with replacing(path) as scratch, scratch.open("wb") as stream:
        torch.save({"expected": on_cpu(expected.results), "actual": on_cpu(actual.results)}, stream)
