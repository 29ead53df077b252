"""What building and verifying give, as plain data that the front process can show."""

import math
from typing import Literal, NamedTuple

from compiler.protocol.quantized import QuantizedProduct

Fault = Literal["convert", "build", "crash", "hang", "run", "accuracy"]
Cause = Literal["rounding", "overflow", "ties", "converter", "tensorrt", "reference"]
REMEDIES: dict[Cause, str] = {
    "rounding": "This model amplifies the precision's rounding, and no node is at fault. Judge it "
    "by its task with --metric, or keep more of it in fp32.",
    "overflow": "Values leave the range of fp16. Pass such inputs with --calibration and a finite "
    "--max-output-threshold, or use --precision bf16.",
    "ties": "Scores are so near that rounding changes which one wins. Judge it with --metric, such "
    "as top1, or keep the scores in fp32.",
    "converter": "The emulator is wrong too, so a converter or a pass is. `trtviz bisect`, with "
    "the same settings but no reference, finds it and a fix.",
    "tensorrt": "Only the real engine is wrong. `trtviz bisect`, with the same settings but no "
    "reference, finds a barrier to the fusion at fault, or else the nodes to keep out of it.",
    "reference": "The two exports differ in PyTorch already, before anything is compiled. "
    "`trtviz compare REFERENCE --with MODEL` shows where.",
}


class ConverterCrash(NamedTuple):
    """How trying a node's converter ended an earlier worker."""

    fault: Fault
    message: str


class Port(NamedTuple):
    """An engine's input or output."""

    node: str
    value: str
    profile: str = ""
    """The min, opt and max of a dynamic one."""


class EngineResult(NamedTuple):
    block: str
    bytes: int = 0
    cached: bool = False
    seconds: float = 0.0
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()
    log: tuple[str, ...] = ()
    fault: Fault | None = None
    message: str = ""
    """What went wrong, if there is a fault. Otherwise, what the check has to say."""
    check: str = ""
    """``passed``, ``cured`` or ``untested``, if the known-answer test was due."""
    quantized: tuple[QuantizedProduct, ...] = ()
    """The products with quantized operands, if the engine's kernels can be read."""


class Spread(NamedTuple):
    """One figure over a set of batches."""

    least: float
    median: float
    greatest: float

    def __str__(self) -> str:
        return f"{self.least:.6g} to {self.greatest:.6g}, median {self.median:.6g}"


class Comparison(NamedTuple):
    """One value against eager PyTorch's. The worst element is furthest over its tolerance."""

    name: str
    passed: bool
    max_abs_error: float = 0.0
    worst_index: tuple[int, ...] = ()
    expected: float = 0.0
    actual: float = 0.0
    atol: float = 0.0
    rtol: float = 0.0
    mismatches: int = 0
    elements: int = 0
    problem: str = ""
    """A difference that is not one of degree: shape, dtype, or where the NaNs are."""
    label: str = ""
    """An output's name in the model, such as ``logits``. ``name`` is its node's."""
    cause: Cause | None = None
    metric: str = ""
    """The metric that judged it in place of the tolerance, such as ``cosine:0.999``."""
    score: float | None = None
    inputs: str = ""
    """The batch that these figures are of: the worst of the set."""
    spread: Spread | None = None
    """Of ``figure``, if there were several batches."""
    rows: int = 0
    """If ``score`` is a share of rows, how many there are. Such a score is of the whole set."""

    @property
    def is_ignored(self) -> bool:
        return self.metric == "ignore"

    @property
    def figure(self) -> float:
        return self.max_abs_error if self.score is None else self.score

    @property
    def severity(self) -> tuple[bool, float]:
        """For finding the worst of one value's comparisons."""
        return not self.passed, self.max_abs_error if self.score is None else -self.score

    @property
    def over_the_set(self) -> str:
        if self.spread is None or self.is_ignored:
            return ""
        figure = "max error" if self.score is None else self.metric.partition(":")[0]
        return f"{figure} {self.spread}; worst on {self.inputs}"

    def __str__(self) -> str:
        if self.is_ignored:
            return "ignored"
        if not self.metric:
            return self._difference()
        score = "" if self.score is None else f" is {self.score:.6g}"
        name, _, limit = self.metric.partition(":")
        return f"{name}{score}{f' (limit {limit})' if limit else ''}; {self._difference()}"

    def _difference(self) -> str:
        if self.problem and not self.mismatches:
            return self.problem
        if not self.max_abs_error:
            return "equal"
        place = f" at {list(self.worst_index)}" if self.worst_index else ""
        worst = f"{self.actual:.6g} for {self.expected:.6g}{place}"
        count = (
            f", {self.mismatches:,} of {self.elements:,} out of tolerance"
            if self.mismatches
            else ""
        )
        error = (
            f"max error {self.max_abs_error:.3g}"
            if math.isfinite(self.max_abs_error)
            else self.problem
        )
        return f"{error}{count}; worst {worst}"


class BlockComparison(NamedTuple):
    """The values that leave a block. Their error includes what the block inherited."""

    block: str
    values: tuple[Comparison, ...]

    @property
    def passed(self) -> bool:
        return all(value.passed for value in self.values)

    @property
    def worst(self) -> Comparison | None:
        return max(self.values, key=lambda v: (not v.passed, v.max_abs_error), default=None)


class Case(NamedTuple):
    """One batch that was run."""

    inputs: str
    """What ``--inputs`` takes to run it alone."""
    shapes: tuple[tuple[int, ...], ...]
    passed: bool
    max_abs_error: float = 0.0

    def __str__(self) -> str:
        shapes = " ".join(dict.fromkeys(str(list(shape)) for shape in self.shapes if shape))
        return f"{self.inputs}  {shapes}  max error {self.max_abs_error:.3g}"


class Verification(NamedTuple):
    runner: str
    """``gpu`` or ``emulator``."""
    outputs: tuple[Comparison, ...]
    blocks: tuple[BlockComparison, ...] = ()
    warnings: tuple[str, ...] = ()
    cases: tuple[Case, ...] = ()

    @property
    def worst_case(self) -> Case | None:
        """The batch on which the first failing output is worst, or else of the largest error."""
        failed = [output.inputs for output in self.outputs if not output.passed]
        cases = [case for case in self.cases if not failed or case.inputs == failed[0]]
        return max(cases, key=lambda case: case.max_abs_error, default=None)

    @property
    def remedies(self) -> dict[Cause, str]:
        failed = (output.cause for output in self.outputs if not output.passed)
        return {cause: REMEDIES[cause] for cause in failed if cause}

    def batches_title(self, shown: int) -> str:
        passed = sum(case.passed for case in self.cases)
        rest = f", and these are the {shown} worst" if len(self.cases) > shown else ""
        return f"Batches: {passed} of {len(self.cases)} pass{rest}"

    def worst_cases(self, count: int) -> list[Case]:
        """All of them in their order if they are so few, and else the worst."""
        if len(self.cases) <= count:
            return list(self.cases)
        return sorted(self.cases, key=lambda case: (case.passed, -case.max_abs_error))[:count]

    @property
    def passed(self) -> bool:
        return all(output.passed for output in self.outputs)


class Check(NamedTuple):
    """One thing that this machine can or cannot do."""

    name: str
    ok: bool
    detail: str
    remedy: str = ""


CHECK_MARK = "check "
"""Begins each line that holds a check, since TensorRT writes to the same stream."""
