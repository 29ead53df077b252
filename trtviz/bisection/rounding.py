"""Curing rounding: the cheapest modules to keep in fp32, chosen by the noise that each makes.

Near the limit, almost any change can tip a verdict, so a search by verdicts finds a fix by luck.
Noise is a smooth measure, and that of the modules adds up to about the model's.
"""

from typing import NamedTuple

from compiler.base.searching import Asking, fewest
from compiler.base.text import percent, plural
from compiler.protocol.bisecting import Finding, Probe
from trtviz.bisection.asking import Asker
from trtviz.bisection.layout import NEGLIGIBLE_SHARE, Draft, Part
from trtviz.bisection.strategies import MOST_TOGETHER, Nodes
from trtviz.bisection.trials import Question

MOST_WEIGHINGS = 36
MOST_DROPS = 4
COSTLY_SHARE = 0.01
"""Of the FLOPs. Below it, a trial to make a fix cheaper is not worth its time."""
QUIET_SHARE = 0.02
"""Of the noise. So quiet a module is seldom needed, and so not worth splitting."""
LOCAL_NOISE, LOCAL_OPS, LOCAL_COST = 0.9, 8, 0.1
"""Rounding is not spread if this share of the noise comes from so few ops of a module, repeats
aside, which have no more than this share of the FLOPs."""


class Unit(NamedTuple):
    """Nodes that are weighed together: a module in all its repeats, or a part of one."""

    nodes: Nodes
    noise: float
    cost: float
    """Its share of the FLOPs."""

    @property
    def worth(self) -> float:
        """The noise saved for the cost, to which each unit adds a little for its casts."""
        return self.noise / (self.cost + NEGLIGIBLE_SHARE)


class RoundingSearch:
    """The model is weighed once. If another batch needs more, the same ranking is gone down."""

    def __init__(self, asker: Asker) -> None:
        self.asker, self.layout = asker, asker.layout
        self._ranked: list[Unit] = []

    def cure(self, draft: Draft, failure: Finding) -> Asking[tuple[Draft, Nodes]]:
        """What to add to the fix, if anything helps; and the noise's source, if it has one."""
        low = tuple(suspect.name for suspect in failure.suspects if suspect.low)
        if not low:
            return (), ()
        if not self._ranked:
            units = yield from self._weigh_model(draft, failure, low)
            self._ranked = sorted(units, key=lambda unit: (-unit.worth, unit.cost))
        chosen = yield from self._choose(draft, self._still_low(set(low)))
        return _parts(chosen), self._source(chosen)

    def _weigh_model(self, draft: Draft, failure: Finding, low: Nodes) -> Asking[list[Unit]]:
        """Splits the noisiest and costliest unit again and again, since that saves the most."""
        units = yield from self._weigh(draft, failure, self.layout.split(low))
        room = MOST_WEIGHINGS - len(units)
        while split := self._best_split(units, room):
            whole, parts = split
            units.remove(whole)
            units += yield from self._weigh(draft, failure, parts)
            room -= len(parts)
        return units

    def _best_split(self, units: list[Unit], room: int) -> tuple[Unit, list[Nodes]] | None:
        quiet = QUIET_SHARE * sum(unit.noise for unit in units)
        for unit in sorted(units, key=lambda unit: -unit.noise * unit.cost):
            if unit.noise >= quiet and unit.cost >= COSTLY_SHARE:
                parts = self.layout.split(unit.nodes)
                if 1 < len(parts) <= room:
                    return unit, parts
        return None

    def _weigh(self, draft: Draft, failure: Finding, parts: list[Nodes]) -> Asking[list[Unit]]:
        units = []
        for nodes in parts:
            probe = Probe("nodes", nodes, self.layout.stated(draft), ("run",))
            title = self.layout.title((Part("fp32_modules", nodes),))
            question = Question(
                probe._replace(weighed=failure.outputs), "weigh", nodes, title=title
            )
            trial = yield from self.asker.once(question)
            units.append(Unit(nodes, trial.finding.noise, self.layout.share(nodes)))
        return units

    def _still_low(self, low: set[str]) -> list[Unit]:
        units = (u._replace(nodes=tuple(n for n in u.nodes if n in low)) for u in self._ranked)
        return [unit for unit in units if unit.nodes]

    def _choose(self, draft: Draft, ranked: list[Unit]) -> Asking[list[Unit]]:
        """The fewest of the worthiest that pass, less costly ones that the last makes needless."""

        def passes(units: list[Unit]) -> Asking[bool]:
            nodes = tuple(name for unit in units for name in unit.nodes)
            share = percent(self.layout.share(nodes), 1)
            title = f"{plural(len(nodes), 'node')} in fp32, {share} of the FLOPs"
            return (yield from self.asker.runs_right((*draft, *_parts(units)), "cure", title))

        count = yield from fewest(len(ranked), lambda count, _: passes(ranked[:count]))
        if not (ranked and (yield from passes(chosen := ranked[:count]))):
            return []
        costly = [unit for unit in chosen[:-1] if unit.cost >= COSTLY_SHARE]
        for unit in sorted(costly, key=lambda unit: unit.noise)[:MOST_DROPS]:
            if (yield from passes(rest := [other for other in chosen if other != unit])):
                chosen = rest
        return chosen

    def _source(self, chosen: list[Unit]) -> Nodes:
        nodes = tuple(name for unit in chosen for name in unit.nodes)
        ops, cost = len(set(map(self.layout.kin, nodes))), self.layout.share(nodes)
        is_few = len(nodes) <= MOST_TOGETHER or (ops <= LOCAL_OPS and cost <= LOCAL_COST)
        noise, total = (sum(unit.noise for unit in units) for units in (chosen, self._ranked))
        return nodes if is_few and noise > LOCAL_NOISE * total else ()


def _parts(units: list[Unit]) -> Draft:
    return tuple(Part("fp32_modules", unit.nodes) for unit in units)
