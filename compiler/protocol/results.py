"""What building and verifying give, as plain data that the front process can show."""

import math
from typing import Literal, NamedTuple

Fault = Literal["convert", "build", "crash", "hang", "run", "accuracy"]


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
    """What went wrong, if there is a fault."""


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

    def __str__(self) -> str:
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


class Verification(NamedTuple):
    runner: str
    """``gpu`` or ``emulator``."""
    outputs: tuple[Comparison, ...]
    blocks: tuple[BlockComparison, ...] = ()
    warnings: tuple[str, ...] = ()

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
