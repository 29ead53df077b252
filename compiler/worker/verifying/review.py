"""A second look at outputs that fail the tolerance, for two things that are no fault.

One is a tie that the engines broke another way. The other is the noise of large terms, in values
that are small because those terms cancel.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from compiler.base.errors import CheckFailed
from compiler.graph.snapshot import Snapshot
from compiler.program.compare import TOLERANCES, compare, passes_at_one_scale
from compiler.program.interpret import Outcome
from compiler.program.program import Program
from compiler.protocol.results import Comparison
from compiler.worker.verifying.judge import Judge
from compiler.worker.verifying.rounding import MANTISSA_BITS, REORDERED_BITS, TF32_BITS, Rounding
from compiler.worker.verifying.runs import exact_eager, watched_run
from compiler.worker.verifying.tie_breaker import TieBreaker
from compiler.worker.verifying.tipping_noise import is_tipping_noise

BITS = {**MANTISSA_BITS, "tf32": TF32_BITS, "float32": REORDERED_BITS}
BITS_BY_SHARE = {TOLERANCES[precision].share: bits for precision, bits in BITS.items()}


class Review:
    """Of one batch. The model is run again only if an output needs it, and then only once."""

    def __init__(
        self,
        judge: Judge,
        exported: Program,
        graph: Snapshot,
        inputs: Sequence[Any],
        watched: Collection[str] = (),
    ) -> None:
        """``graph`` is the snapshot of ``exported``."""
        self._judge, self._exported, self._graph = judge, exported, graph
        self._inputs, self._watched = inputs, watched
        self._has_followed = False
        self._tied: Outcome | None = None
        """Eager's outcome with ties broken as the engines break them, if that is another one."""
        self._revealed: dict[str, Any] = {}
        """The outputs of the build that showed its choices, if only quantized levels tipped."""
        self.seen: dict[str, Any] = {}
        """Eager's values of the ``watched`` nodes, if it was run again and followed a tie."""

    def compare(
        self, expected: Outcome, actual: Outcome, ties: TieBreaker | None
    ) -> list[Comparison]:
        """A metric is the user's own measure of agreement with eager, so its verdict stands."""
        plain = list(self._judge.compare(expected, actual))
        if all(first.passed or first.metric for first in plain):
            return plain
        if ties and (ties.varies_by_run or not self._has_followed):
            self._follow(ties)
        reference = self._tied or expected
        second = self._judge.compare(reference, actual) if self._tied else plain
        wanted, got = self._judge.outputs(reference), self._judge.outputs(actual)
        outputs = []
        for first, again in zip(plain, second, strict=True):
            if first.metric:
                outputs.append(first)
            elif not again.passed and self._is_tipping_noise(again.label, expected, actual):
                outputs.append(first._replace(passed=True, mismatches=0, cause="ties"))
            elif not again.passed:
                outputs.append(self._with_noise(again, wanted[again.label], got[again.label]))
            else:
                outputs.append(again if first.passed else again._replace(cause="ties"))
        return outputs

    def _is_tipping_noise(self, label: str, expected: Outcome, actual: Outcome) -> bool:
        if self._tied is None or label not in self._revealed:
            return False
        wanted, got, tied = (self._judge.outputs(x)[label] for x in (expected, actual, self._tied))
        return is_tipping_noise(wanted, got, tied, self._revealed[label], self._judge.tolerance)

    def _with_noise(self, failed: Comparison, expected: Any, actual: Any) -> Comparison:
        tolerance = self._judge.tolerance
        if not passes_at_one_scale(expected, actual, tolerance):
            return failed
        rounded = self._rounded.get(failed.label)
        again = compare(failed.name, expected, actual, tolerance, rounded)
        return again._replace(label=failed.label)

    def _follow(self, ties: TieBreaker) -> None:
        self._has_followed, self._tied, self._revealed = True, None, {}
        with suppress(CheckFailed):  # the first verdict then stands
            with exact_eager():
                follower = ties.follower(self._inputs, self._judge.tolerance)
            if follower:
                outcome, seen = watched_run(follower, self._exported, self._inputs, self._watched)
                if follower.followed:
                    self._tied, self.seen = outcome, seen
                if follower.revealed and follower.tipped == follower.followed:
                    self._revealed = self._judge.outputs(follower.revealed)

    @cached_property
    def _rounded(self) -> dict[str, Any]:
        """The outputs with every node rounded to the precision that the tolerance is for."""
        bits = dict.fromkeys(_op_names(self._graph), BITS_BY_SHARE[self._judge.tolerance.share])
        try:
            outcome, _ = watched_run(Rounding(bits), self._exported, self._inputs)
        except CheckFailed:
            return {}
        return self._judge.outputs(outcome)


def _op_names(graph: Snapshot) -> Iterator[str]:
    for node in graph.ops:
        yield node.name
        for body in node.bodies:
            yield from _op_names(body)
