"""An engine's known-answer test: seeded inputs, and a sample of what PyTorch makes of them.

The inputs are only described, so a test is small and holds none of the user's data.
"""

import json
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy
import torch

from compiler.program.interpret import CPU
from compiler.runtime.gpu import GpuEngine
from compiler.runtime.steadiness import repeated_runs

POOL = 1_000_003
"""Larger inputs repeat their values. It is prime, so that no two rows are alike."""
STRAY_SHARE = 1 / 32
"""So many of the samples may be off, since rounding has outliers and tips near ties."""
UNUSUAL_SHARE = 1 / 4

Run = Callable[..., Sequence[Any]]


class SeededInput(NamedTuple):
    """Floats are spread evenly from ``low`` to ``high``. Integers take each value in turn."""

    dtype: str
    """Empty for a size or another plain number, which is ``low``."""
    shape: tuple[int, ...]
    low: float
    high: float
    seed: int | None
    """With none, integers count upwards."""

    def value(self, device: torch.device = CPU) -> Any:
        """One that repeats its values is made on ``device``, which spares copying it there."""
        if not self.dtype:
            return self.low
        dtype, count = getattr(torch, self.dtype), math.prod(self.shape)
        pool = torch.from_numpy(self._numbers(min(count, POOL), dtype.is_floating_point))
        pool = pool.to(dtype).to(device if count > POOL else CPU)
        return pool.repeat(-(-count // POOL))[:count].reshape(self.shape)

    def _numbers(self, count: int, are_floats: bool) -> Any:
        # NumPy promises never to change this generator's numbers; torch does not.
        random = numpy.random.RandomState(self.seed)
        if are_floats:
            return random.uniform(self.low, self.high, count)
        span, order = int(self.high - self.low) + 1, numpy.arange(count)
        if self.seed is not None:
            order = random.permutation(max(count, min(span, POOL)))[:count]
        return int(self.low) + order % span


class Answer(NamedTuple):
    """Some elements of one output, by their flat positions, and how far off each may be."""

    shape: tuple[int, ...]
    positions: tuple[int, ...]
    values: tuple[float, ...]
    allowed: tuple[float, ...]
    usual: float = 1.0
    """Most values must be within this share of what each is allowed, so a faint fault shows."""

    def fault(self, result: Any) -> str:
        tensor = torch.as_tensor(result)
        if tuple(tensor.shape) != self.shape:
            return f"has the shape {list(tensor.shape)}, not {list(self.shape)}"
        found = tensor.reshape(-1)[list(self.positions)].cpu().double().tolist()
        for part, most_off in ((1.0, STRAY_SHARE), (self.usual, UNUSUAL_SHARE)):
            off = [
                (got, wanted)
                for got, wanted, allowed in zip(found, self.values, self.allowed)
                if not abs(got - wanted) <= part * allowed
            ]
            if len(off) > most_off * len(found):
                got, wanted = off[0]
                count = f"{len(off)} of {len(found)} sampled values"
                return f"is off in {count}, such as {got:.4g} for {wanted:.4g}"
        return ""

    def unsteadiness(self, result: Any, other: Any) -> str:
        """Between two runs, in all the elements, since a race may spoil only a few."""
        first, second = torch.as_tensor(result), torch.as_tensor(other)
        allowed = max(self.allowed, default=math.inf)
        is_close = torch.isclose(first.float(), second.float(), 0, allowed, equal_nan=True)
        count = int((~is_close).sum())
        return f"changes from run to run in {count:,} of {first.numel():,} values" if count else ""


class Probe(NamedTuple):
    """One run of an engine."""

    inputs: tuple[SeededInput, ...]
    answers: tuple[Answer, ...]

    def fault(self, run: Run) -> str:
        device = run.workspace.device if isinstance(run, GpuEngine) else CPU
        results, others = repeated_runs(run, [seeded.value(device) for seeded in self.inputs])
        faults = (
            answer.fault(result) or (others and answer.unsteadiness(result, others[index]))
            for index, (answer, result) in enumerate(zip(self.answers, results))
        )
        return next((f"output {index} {fault}" for index, fault in enumerate(faults) if fault), "")


class KnownAnswers(NamedTuple):
    probes: tuple[Probe, ...] = ()
    missing: str = ""
    """Why the engine has no test, if it has none."""

    def fault(self, run: Run) -> str:
        """Empty if the engine is right.

        A near tie can fail one probe, but a fault fails all those of the same sizes.
        """
        faults: dict[Hashable, str] = {}
        for probe in self.probes:
            sizes = tuple(seeded.shape if seeded.dtype else seeded.low for seeded in probe.inputs)
            if faults.get(sizes) != "":
                faults[sizes] = probe.fault(run)
        return next(filter(None, faults.values()), "")


def encode_tests(tests: Mapping[str, KnownAnswers]) -> bytes:
    def keyed(probe: Probe) -> dict[str, Any]:
        return {key: [item._asdict() for item in items] for key, items in probe._asdict().items()}

    records = {
        name: {"probes": list(map(keyed, test.probes)), "missing": test.missing}
        for name, test in tests.items()
    }
    return json.dumps(records, separators=(",", ":")).encode()


def decode_tests(data: bytes) -> dict[str, KnownAnswers]:
    return {
        name: KnownAnswers(tuple(map(_probe, record["probes"])), record["missing"])
        for name, record in json.loads(data).items()
    }


def _probe(record: dict[str, Any]) -> Probe:
    inputs = (SeededInput(**item | {"shape": tuple(item["shape"])}) for item in record["inputs"])
    return Probe(tuple(inputs), tuple(map(_answer, record["answers"])))


def _answer(record: dict[str, Any]) -> Answer:
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
    return Answer(**fields)
