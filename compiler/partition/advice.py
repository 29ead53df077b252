"""What to fix first. Every figure comes from really partitioning again."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

from compiler.base.text import plural
from compiler.graph.lowered import LoweredModel, Reason
from compiler.graph.snapshot import Snapshot, short_op
from compiler.partition.partitioners import PARTITIONERS, block_sizes, engine_sizes
from compiler.partition.rules import blocked_nodes, producer_of
from compiler.partition.split import EXEMPT, index_graph
from compiler.settings.options import Settings

MAX_PAIRED_OPS = 12
MAX_PAIRS = 5


class Coverage(NamedTuple):
    """How many engines a partition has, and how many nodes are in them."""

    engines: int
    in_tensorrt: int


class Blocker(NamedTuple):
    """What would follow if some ops stopped blocking."""

    ops: tuple[str, ...]
    nodes: tuple[str, ...]
    now: Coverage
    after: Coverage
    reason: Reason
    sources: tuple[str, ...]

    @property
    def op(self) -> str:
        return " + ".join(self.ops)

    @property
    def stranded_returning(self) -> int:
        return max(self.after.in_tensorrt - self.now.in_tensorrt - len(self.nodes), 0)

    @property
    def payoff(self) -> str:
        now, after = self.now.engines, self.after.engines
        if now == after:
            engines = f"there {'is' if now == 1 else 'are'} still {plural(now, 'engine')}"
        else:
            engines = f"{plural(now, 'engine')} {'becomes' if now == 1 else 'become'} {after}"
        count = self.stranded_returning
        stranded = f" and {plural(count, 'stranded node')} {'returns' if count == 1 else 'return'}"
        ops = " and ".join(map(short_op, self.ops))
        return f"Without {ops}, {engines}{stranded if count else ''}."


class SweepPoint(NamedTuple):
    """The result at this block size and up to the next point's."""

    min_block_size: int
    engines: int
    in_tensorrt: int


class Advice(NamedTuple):
    blockers: list[Blocker]
    """Single ops, best first."""
    pairs: list[Blocker]
    """Ops that gain more together than apart."""
    sweep: list[SweepPoint]


def advise(lowering: LoweredModel, settings: Settings) -> Advice:
    singles = rank_blockers(lowering, settings)
    return Advice(singles, _pairs(lowering, settings, singles), list(sweep(lowering, settings)))


def caveats(settings: Settings) -> list[str]:
    """Another target's own partitioner is far too slow to run for every op and size."""
    if settings.abilities.partitions_in_front:
        return []
    return [f"These figures are estimates: trtviz's partitioner on what {settings.target} takes."]


def rank_blockers(lowering: LoweredModel, settings: Settings) -> list[Blocker]:
    blocked = blocked_nodes(lowering, settings)
    now, snapshot = _coverage(lowering, settings, blocked), lowering.lowered
    blockers = []
    for op, names in _by_op(snapshot, blocked).items():
        after = _coverage(lowering, settings, blocked.keys() - names)
        sources = {str(frame): None for name in names if (frame := snapshot[name].origin.source)}
        blockers.append(Blocker((op,), tuple(names), now, after, blocked[names[0]], tuple(sources)))
    return sorted(blockers, key=_rank)


def sweep(lowering: LoweredModel, settings: Settings) -> Iterator[SweepPoint]:
    """Every block size at which the result changes, from 1 up to the first with no engine left."""
    graph = index_graph(lowering, settings, blocked_nodes(lowering, settings))
    size, last = 1, None
    while size < EXEMPT:
        sized = graph._replace(minimum=size)
        slots, accepted_sizes = PARTITIONERS[settings.partitioner](sized)
        engines = engine_sizes(block_sizes(sized, slots), size)
        if (coverage := _measure(slots, engines)) != last:
            yield SweepPoint(size, coverage.engines, coverage.in_tensorrt)
        # Nothing changes until a block that was large enough no longer is.
        unchanged_up_to = min([*accepted_sizes, *engines.values()], default=EXEMPT)
        size, last = unchanged_up_to + 1, coverage


def _pairs(lowering: LoweredModel, settings: Settings, singles: list[Blocker]) -> list[Blocker]:
    blocked = blocked_nodes(lowering, settings)
    commonest = sorted(singles, key=lambda single: -len(single.nodes))[:MAX_PAIRED_OPS]
    pairs = []
    for first, second in combinations(commonest, 2):
        nodes, now = first.nodes + second.nodes, first.now
        after = _coverage(lowering, settings, blocked.keys() - nodes)
        apart = sum(max(now.engines - single.after.engines, 0) for single in (first, second))
        gained_apart = sum(single.after.in_tensorrt - now.in_tensorrt for single in (first, second))
        gains_more = after.in_tensorrt - now.in_tensorrt > gained_apart
        splits = 0 < now.engines < after.engines
        if now.engines - after.engines > apart or (gains_more and not splits):
            sources = tuple(dict.fromkeys(first.sources + second.sources))
            reason = _both(first.reason, second.reason)
            pairs.append(Blocker(first.ops + second.ops, nodes, now, after, reason, sources))
    return sorted(pairs, key=_rank)[:MAX_PAIRS]


def _both(first: Reason, second: Reason) -> Reason:
    message = " ".join(dict.fromkeys([first.message, second.message]))
    remedy = " ".join(dict.fromkeys([first.remedy, second.remedy]))
    return Reason(first.code, message, remedy)


def _by_op(snapshot: Snapshot, blocked: Mapping[str, Reason]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for node in snapshot.ops:
        if node.name in blocked:
            groups[producer_of(snapshot, node).op].append(node.name)
    return groups


def _rank(blocker: Blocker) -> tuple[int, int, str]:
    # Where stranded nodes come back as a new engine, that is no loss.
    return min(blocker.after.engines, blocker.now.engines), -blocker.after.in_tensorrt, blocker.op


def _coverage(lowering: LoweredModel, settings: Settings, blocked: Iterable[str]) -> Coverage:
    graph = index_graph(lowering, settings, set(blocked))
    slots = PARTITIONERS[settings.partitioner](graph).slots
    return _measure(slots, engine_sizes(block_sizes(graph, slots), graph.minimum))


def _measure(slots: list[int], engines: Collection[int]) -> Coverage:
    return Coverage(len(engines), sum(slot in engines for slot in slots))
