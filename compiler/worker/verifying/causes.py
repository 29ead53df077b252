"""Why an output differs from the reference."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import fx

from compiler.base.errors import CheckFailed
from compiler.device.gpus import allows_tf32, device_of
from compiler.program.compare import allowed_errors
from compiler.program.interpret import CPU, Interpreter, Outcome
from compiler.program.ties import choices_in
from compiler.protocol.bisecting import in_own_precision
from compiler.protocol.results import Cause
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.judge import Judge
from compiler.worker.verifying.review import Review
from compiler.worker.verifying.rounding import HASH_FACTORS, Rounding, kept_bits, simulating_devices
from compiler.worker.verifying.runs import exact_eager, watched_run
from compiler.worker.verifying.tie_breaker import TieBreaker

MARGIN = 6
"""Kernels round at other places than the simulation does, so their error may be this much more."""
FP16 = torch.finfo(torch.float16)


class _Simulated(NamedTuple):
    outputs: dict[str, Any]
    choices: dict[str, int]
    """A digest of each tensor of integers, such as the indices that a sort gives."""
    beyond_fp16: set[str]


class Diagnosis:
    """Of one batch. Each experiment is made only if an output needs it, and then only once."""

    def __init__(
        self,
        model: LoadedModel,
        settings: Settings,
        runner: str,
        judge: Judge,
        inputs: list[Any],
        outcomes: tuple[Outcome, Outcome],
        failing: Callable[[Outcome], set[str]],
    ) -> None:
        """``outcomes`` are the expected and the actual; ``failing`` judges any other actual one."""
        self.model, self.settings, self.runner = model, settings, runner
        self.judge, self.inputs, self.failing = judge, inputs, failing
        self.expected, self.actual = map(judge.outputs, outcomes)
        self.lowered = model.lowered(settings).lowering.lowered
        self.precise = in_own_precision(settings)
        self._emulated: dict[Settings, Outcome | None] = {}
        self._roundings: dict[int, _Simulated | None] = {}

    def cause(self, label: str) -> Cause:
        rounded = next((run for run in self._rounded() if self._explains(run, label)), None)
        if rounded and not self._is_as_wrong_in_own_precision(label):
            return "ties" if self._is_tipped(rounded, label) else "rounding"
        if self.runner == "gpu" and not self._fails_emulated(label, self.settings):
            return "tensorrt"
        if self._is_overflow(label):
            return "overflow"
        if label in self._failing_uncompiled:
            return "reference"
        return "ties" if self._is_emulated_right_but_for_ties(label) else "converter"

    @cached_property
    def _failing_uncompiled(self) -> set[str]:
        """The outputs in which the model as exported differs from another export."""
        if not self.settings.reference:
            return set()
        interpreter = Interpreter(device_of(self.runner))
        program = self.model.exported_program(self.settings)
        return self.failing(watched_run(interpreter, program, self.inputs)[0])

    def _is_emulated_right_but_for_ties(self, label: str) -> bool:
        """The emulator breaks ties as it likes, and so does eager PyTorch on each device."""
        if self.runner != "gpu" or self.settings.reference:
            return False
        chooses = not self._sources(label).isdisjoint(choices_in(self.lowered))
        return chooses and label in self._passing_on_cpu

    @cached_property
    def _passing_on_cpu(self) -> set[str]:
        """The outputs that the emulator gets right, by eager on the CPU with its ties followed."""
        settings = self.settings
        if (emulated := self._emulate(settings)) is None:
            return set()
        exported = self.model.exported_program(settings)
        try:
            on_cpu, _ = watched_run(Interpreter(), exported, self.inputs)
        except CheckFailed:
            return set()
        review = Review(self.judge, exported, self.model.exported.snapshot, self.inputs)
        outputs = review.compare(on_cpu, emulated, TieBreaker(self.model, settings, "emulator"))
        return {output.label for output in outputs if output.passed}

    def _explains(self, rounded: _Simulated, label: str) -> bool:
        if self._exact is None:
            return False
        error = _gaps(self.expected[label], self.actual[label])
        noise = _gaps(self._exact.outputs.get(label), rounded.outputs.get(label))
        if error is None or noise is None or not error.isfinite().all():
            return False
        noise, expected = noise.nan_to_num(0, 0), torch.as_tensor(self.expected[label]).cpu()
        if expected.is_floating_point():  # or the rounding of large values would hide small ones
            allowed = allowed_errors(expected, self.judge.tolerance)
            scale = allowed.where(allowed > 0, 1)
            error, noise = error / scale, noise / scale
        return bool(error.norm() <= MARGIN * noise.norm() and error.max() <= MARGIN * noise.max())

    def _is_as_wrong_in_own_precision(self, label: str) -> bool:
        """A fault can be no larger than the rounding of a low precision, but it outlasts that."""
        if self.precise == self.settings or (outcome := self._emulate(self.precise)) is None:
            return False
        error = _gaps(self.expected[label], self.actual[label])
        lasting = _gaps(self.expected[label], self.judge.outputs(outcome).get(label))
        if error is None or lasting is None or label not in self.failing(outcome):
            return False
        return bool(lasting.norm() > error.norm() / MARGIN)

    def _is_tipped(self, rounded: _Simulated, label: str) -> bool:
        """Whether rounding changes a choice that the output is, or rests on."""
        assert self._exact
        if not torch.as_tensor(self.expected[label]).is_floating_point():
            return True
        exact, tipped = self._exact.choices, rounded.choices
        return any(exact.get(name) != tipped.get(name) for name in self._sources(label))

    def _is_overflow(self, label: str) -> bool:
        sources = self._sources(label)
        parts = (part for name in sources for part in self.lowered[name].value.parts())
        if not any(part.dtype == "float16" for part in parts):
            return False
        error = _gaps(self.expected[label], self.actual[label])
        is_nonfinite = error is not None and not error.isfinite().all()
        if not (is_nonfinite or (self._exact and self._exact.beyond_fp16 & sources)):
            return False
        # A wrong converter is wrong in fp32 too.
        return self.precise == self.settings or not self._fails_emulated(label, self.precise)

    def _sources(self, label: str) -> set[str]:
        """The lowered nodes that a result rests on. For what the model writes, all of them."""
        output = self.model.lowered(self.settings).program.output
        results = dict(zip(self.judge.labels, output.args))
        if not isinstance(result := results.get(label), fx.Node):
            return set(self.lowered.by_name)
        found = {result.name}
        for node in reversed(self.lowered.nodes):
            if node.name in found:
                found.update(node.inputs)
        return found

    def _fails_emulated(self, label: str, settings: Settings) -> bool:
        if not settings.abilities.has_emulator:
            return False
        outcome = self._emulate(settings)
        return outcome is None or label in self.failing(outcome)

    def _emulate(self, settings: Settings) -> Outcome | None:
        if settings not in self._emulated and settings.abilities.has_emulator:
            self._emulated[settings] = None
            with suppress(CheckFailed):
                module = assemble(self.model, self.model.partition(settings), "emulator")
                outcome, _ = watched_run(Interpreter(), module.program, self.inputs)
                self._emulated[settings] = outcome
        return self._emulated.get(settings)

    @cached_property
    def _exact(self) -> _Simulated | None:
        return self._simulated({})

    def _rounded(self) -> Iterator[_Simulated]:
        """In several ways: where a model is sensitive, one may do 100 times more than another."""
        bits = kept_bits(self.lowered, self.runner == "gpu" and allows_tf32())
        for factor in (0, *HASH_FACTORS):
            if factor not in self._roundings:
                self._roundings[factor] = self._simulated(bits, factor)
            if run := self._roundings[factor]:
                yield run

    def _simulated(self, bits: dict[str, int], hash_factor: int = 0) -> _Simulated | None:
        """None if the graph cannot be run so, as when an op takes only half precision."""
        program = self.model.lowered(self.precise).program
        choices, beyond = {}, set()

        def observe(node: fx.Node, value: Any) -> None:
            if not (isinstance(value, torch.Tensor) and value.numel()):
                return
            if value.dtype in (torch.int32, torch.int64):
                choices[node.name] = hash(tuple(value.flatten().tolist()))
            elif value.dtype == torch.float32:
                peak = float(value.nan_to_num(0, 0, 0).abs().max())
                if peak > FP16.max or 0 < peak < FP16.tiny:
                    beyond.add(node.name)

        ranges = self.model.ranges(self.settings)
        for device in simulating_devices(self.lowered, ranges) if self.runner == "gpu" else [CPU]:
            with suppress(CheckFailed, torch.OutOfMemoryError), exact_eager():
                outcome = Rounding(bits, hash_factor, device).run(program, self.inputs, observe)
                return _Simulated(self.judge.outputs(outcome), choices, beyond)
        return None


def _gaps(expected: Any, actual: Any) -> torch.Tensor | None:
    """Each element's error, which is 1 for any wrong integer. None if they are not alike."""
    if not all(isinstance(x, torch.Tensor | int | float) for x in (expected, actual)):
        return None
    wanted, got = (torch.as_tensor(x).cpu() for x in (expected, actual))
    if wanted.shape != got.shape or not wanted.numel():
        return None
    if wanted.is_complex():
        return (wanted - got).abs().double()
    if not wanted.is_floating_point():
        return (wanted != got).double()
    wanted, got = wanted.double(), got.double()
    same = (wanted == got) | (wanted.isnan() & got.isnan())
    return torch.where(same, 0, (wanted - got).abs().nan_to_num(torch.inf, torch.inf))
