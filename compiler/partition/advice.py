"""What to fix first. Every figure comes from really partitioning again."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from compiler.base.text import listed, plural
from compiler.graph.bodies import FORMS, HOLDING
from compiler.graph.breaks import GRAPH_BREAK, break_nodes, break_place
from compiler.graph.data_sizes import DataSizes
from compiler.graph.lowered import LoweredModel, Reason
from compiler.graph.snapshot import Snapshot, short_op
from compiler.partition.partitioners import block_sizes, engine_sizes
from compiler.partition.rules import blocked_nodes, producer_of
from compiler.partition.speed_splits import assign
from compiler.partition.split import EXEMPT, index_graph, partition
from compiler.settings.options import Settings

MAX_PAIRED_OPS = 12
MAX_PAIRS = 5
MAX_GAPS = 8
OPS_NAMED = 4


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
    freed: int
    """How many of ``nodes`` are ops of the model, which those of a graph break are not."""

    @property
    def op(self) -> str:
        return " + ".join(self.ops)

    @property
    def stranded_returning(self) -> int:
        return max(self.after.in_tensorrt - self.now.in_tensorrt - self.freed, 0)

    @property
    def subject(self) -> str:
        """The ops in words: ``sort, histc and lgamma``."""
        if set(self.ops) == {GRAPH_BREAK} and not self.sources:
            return "the split between separate calls"
        if set(self.ops) == {GRAPH_BREAK}:
            places = listed([source.rpartition("/")[2] for source in self.sources], OPS_NAMED)
            return f"the graph {'break' if len(self.ops) == 1 else 'breaks'} at {places}"
        *others, last = names = list(dict.fromkeys(map(self._in_words, self.ops)))
        if len(names) > OPS_NAMED:
            return listed(names, OPS_NAMED - 1)
        return f"{', '.join(others)} and {last}" if others else last

    def _in_words(self, op: str) -> str:
        if op == GRAPH_BREAK:
            return plural(self.ops.count(op), "graph break")
        is_held_back = op in FORMS and HOLDING in self.reason.message
        return f"what blocks {short_op(op)}" if is_held_back else short_op(op)

    @property
    def pronoun(self) -> str:
        return "it" if len(self.ops) == 1 else "them"

    @property
    def helps(self) -> bool:
        """Whether it leaves fewer engines, or gives the first."""
        now, after = self.now.engines, self.after.engines
        return after < now if now else after > 0

    @property
    def payoff(self) -> str:
        return f"Without {self.subject}, {self.outcome}."

    @property
    def outcome(self) -> str:
        now, after = self.now.engines, self.after.engines
        if now == after:
            engines = f"there {'is' if now == 1 else 'are'} still {plural(now, 'engine')}"
        else:
            engines = f"{plural(now, 'engine')} {'becomes' if now == 1 else 'become'} {after}"
        count = self.stranded_returning
        stranded = f" and {plural(count, 'stranded node')} {'returns' if count == 1 else 'return'}"
        return engines + (stranded if count else "")


class SweepPoint(NamedTuple):
    """The result at this block size and up to the next point's."""

    min_block_size: int
    engines: int
    in_tensorrt: int


class Advice(NamedTuple):
    blockers: list[Blocker]
    """Single ops, best first."""
    pairs: list[Blocker]
    """Ops that gain more together than apart: two, or as many as it takes to lose an engine."""
    sweep: list[SweepPoint]

    @property
    def first(self) -> Blocker | None:
        """The move to make: the best single op, unless only several together help."""
        best = [*self.blockers[:1], *self.pairs[:1]]
        return next((move for move in best if move.helps), best[0] if best else None)


def advise(lowering: LoweredModel, settings: Settings) -> Advice:
    singles = rank_blockers(lowering, settings)
    joint = _joint_move(lowering, settings, singles)
    pairs = _pairs(lowering, settings, singles)
    if joint:
        pairs = [joint, *(pair for pair in pairs if set(pair.ops) != set(joint.ops))]
    return Advice(singles, pairs, list(sweep(lowering, settings)))


def rank_moves(lowering: LoweredModel, settings: Settings) -> list[Blocker]:
    """The single blockers, best first. If only several together help, those come before them."""
    singles = rank_blockers(lowering, settings)
    joint = _joint_move(lowering, settings, singles)
    return [joint, *singles] if joint else singles


def caveats(settings: Settings) -> list[str]:
    """Another target's own partitioner is far too slow to run for every op and size."""
    if settings.abilities.partitions_in_front:
        return []
    return [f"These figures are estimates: trtviz's partitioner on what {settings.target} takes."]


def rank_blockers(lowering: LoweredModel, settings: Settings) -> list[Blocker]:
    blocked = blocked_nodes(lowering, settings)
    now, snapshot = _coverage(lowering, settings, blocked), lowering.lowered
    blockers, breaks = [], break_nodes(snapshot)
    for (op, _), names in _by_op(snapshot, blocked).items():
        after = _coverage(lowering, settings, blocked.keys() - names)
        sources = {str(frame): None for name in names if (frame := snapshot[name].origin.source)}
        reason, freed = blocked[names[0]], len(set(names) - breaks)
        blockers.append(Blocker((op,), tuple(names), now, after, reason, tuple(sources), freed))
    return sorted(blockers, key=_rank)


def sweep(lowering: LoweredModel, settings: Settings) -> Iterator[SweepPoint]:
    """Every block size at which the result changes, from 1 up to the first with no engine left."""
    graph = index_graph(lowering, settings, blocked_nodes(lowering, settings))
    size, last = 1, None
    while size < EXEMPT:
        sized = graph._replace(minimum=size)
        slots, accepted_sizes = assign(sized, settings.partitioner)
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
            pairs.append(_together([first, second], after))
    return sorted(pairs, key=_rank)[:MAX_PAIRS]


def _joint_move(
    lowering: LoweredModel, settings: Settings, singles: list[Blocker]
) -> Blocker | None:
    """Where no single op helps, the few that do the most for their number."""
    if len(singles) < 2 or singles[0].now.engines == 1 or any(one.helps for one in singles):
        return None
    blocked = blocked_nodes(lowering, settings).keys()

    def without(members: Sequence[Blocker]) -> Blocker:
        freed = {name for member in members for name in member.nodes}
        return _together(members, _coverage(lowering, settings, blocked - freed))

    moves = []
    for members in [*_gaps(lowering, settings, singles), singles]:
        if not (move := without(members)).helps:
            continue
        for member in reversed(members):  # the least useful first
            rest = [other for other in members if other is not member]
            fewer = without(rest) if rest else None
            if fewer and fewer.helps and fewer.after.engines <= move.after.engines:
                members, move = rest, fewer
        moves.append(move)
    return min(moves, key=_joint_rank, default=None)


def _gaps(
    lowering: LoweredModel, settings: Settings, singles: list[Blocker]
) -> list[list[Blocker]]:
    """The blockers in each PyTorch block. Two engines join when all between them are gone."""
    rank_of = {name: rank for rank, single in enumerate(singles) for name in single.nodes}
    blocks = (block for block in partition(lowering, settings).blocks if block.kind == "torch")
    gaps = {tuple(sorted({rank_of[n] for n in block.nodes if n in rank_of})) for block in blocks}
    smallest = sorted((gap for gap in gaps if len(gap) > 1), key=lambda gap: (len(gap), gap))
    return [[singles[rank] for rank in gap] for gap in smallest[:MAX_GAPS]]


def _joint_rank(move: Blocker) -> tuple[float, int, int]:
    saved = max(move.now.engines - move.after.engines, 1)
    return -saved / len(move.ops), len(move.ops), -move.after.in_tensorrt


def _together(members: Sequence[Blocker], after: Coverage) -> Blocker:
    reason = Reason(
        members[0].reason.code,
        " ".join(dict.fromkeys(member.reason.message for member in members)),
        " ".join(dict.fromkeys(member.reason.remedy for member in members)),
    )
    return Blocker(
        ops=tuple(op for member in members for op in member.ops),
        nodes=tuple(name for member in members for name in member.nodes),
        now=members[0].now,
        after=after,
        reason=reason,
        sources=tuple(dict.fromkeys(source for member in members for source in member.sources)),
        freed=sum(member.freed for member in members),
    )


def _by_op(snapshot: Snapshot, blocked: Mapping[str, Reason]) -> dict[tuple[str, str], list[str]]:
    """A node whose size depends on data goes with the op that gives it: one edit frees both."""
    groups, data_sizes = defaultdict(list), DataSizes(snapshot)
    for node in snapshot.ops:
        if node.name in blocked:
            maker = data_sizes.maker(node) if blocked[node.name].code == "shape" else None
            cause = maker if maker and maker.name in blocked else node
            cause = producer_of(snapshot, cause)
            groups[cause.op, break_place(cause)].append(node.name)
    return groups


def _rank(blocker: Blocker) -> tuple[int, int, str]:
    # Where stranded nodes come back as a new engine, that is no loss.
    return min(blocker.after.engines, blocker.now.engines), -blocker.after.in_tensorrt, blocker.op


def _coverage(lowering: LoweredModel, settings: Settings, blocked: Iterable[str]) -> Coverage:
    graph = index_graph(lowering, settings, set(blocked))
    slots = assign(graph, settings.partitioner).slots
    engines = engine_sizes(block_sizes(graph, slots), graph.minimum)
    if breaks := break_nodes(lowering.lowered):
        slots = [slot for slot, node in zip(slots, lowering.lowered.ops) if node.name not in breaks]
    return _measure(slots, engines)


def _measure(slots: list[int], engines: Collection[int]) -> Coverage:
    return Coverage(len(engines), sum(slot in engines for slot in slots))
