"""Cutting any set of the model's nodes into valid, cycle-free engines. No torch."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from compiler.graph.snapshot import Snapshot
from compiler.partition.partitioners import IndexGraph, adjacency
from compiler.partition.result import Block, Partition
from compiler.partition.rules import producer_of


class Piece(NamedTuple):
    """Nodes that run together: as one engine, or one by one in PyTorch."""

    title: str
    nodes: tuple[str, ...]
    outputs: tuple[str, ...] | None = None
    """What the engine gives; None for a piece that is not an engine."""
    whole: bool = False
    """It is a block of the partition, just as a build would make it."""


def source_of(graph: Snapshot, name: str) -> str:
    """The node whose value this one is, leaving casts aside."""
    while (node := graph[name]).is_inserted_cast:
        name = node.inputs[0]
    return name


def head_of(graph: Snapshot, name: str) -> str:
    """The model's own node that a cast or a ``getitem`` is part of."""
    return producer_of(graph, graph[source_of(graph, name)]).name


class Cutter:
    """Sees a partition as the model's own nodes, with each cast and ``getitem`` part of one."""

    def __init__(self, partition: Partition) -> None:
        self.partition, self.snapshot = partition, partition.snapshot

    @cached_property
    def own(self) -> list[str]:
        """The model's own nodes, in the order in which the blocks run them."""
        names = (name for block in self.partition.blocks for name in block.nodes)
        return [name for name in names if self.head(name) == name]

    def source(self, name: str) -> str:
        return source_of(self.snapshot, name)

    def sources(self, name: str) -> list[str]:
        return [self.source(other) for other in self.snapshot[name].inputs]

    def head(self, name: str) -> str:
        return head_of(self.snapshot, name)

    def with_parts(self, heads: Iterable[str]) -> set[str]:
        """Some nodes, and the ``getitem`` nodes that take their results apart."""
        wanted = set(heads)
        return {
            n.name
            for n in self.snapshot.ops
            if not n.is_inserted_cast and self.head(n.name) in wanted
        }

    def between(self, ends: Collection[str], within: Sequence[str]) -> tuple[str, ...]:
        """``ends``, and those nodes of ``within`` that lie on a path from one end to another."""
        after, before = set(ends), set(ends)
        for name in self.own:
            if not after.isdisjoint(map(self.head, self.sources(name))):
                after.add(name)
        for name in reversed(self.own):
            if name in before:
                before.update(map(self.head, self.sources(name)))
        return tuple(name for name in within if name in after and name in before)

    def blocks(self) -> Iterator[Piece]:
        for block in self.partition.blocks:
            is_engine = block.kind == "tensorrt"
            outputs = self.partition.boundary(block).outputs if is_engine else None
            yield Piece(block.name, block.nodes, outputs, whole=True)

    def pieces(self, chosen: Collection[str]) -> Iterator[Piece]:
        """Every node in an order that runs, with ``chosen`` in as few engines as there can be."""
        for block in self.partition.blocks:
            for names in self._runs(block, chosen):
                if block.kind == "tensorrt" and names[0] in chosen:
                    yield from self.engine(block, names)
                else:
                    yield Piece(block.name, tuple(names))

    def engine(self, block: Block, names: Sequence[str], watch: bool = False) -> Iterator[Piece]:
        """Some of a block's nodes with the casts that they read. ``watch`` makes all outputs."""
        inside = set(names)
        read = inside | {source for name in names for source in self.snapshot[name].inputs}
        nodes = [
            n
            for n in block.nodes
            if n in inside or (n in read and self.snapshot[n].is_inserted_cast)
        ]
        outputs = tuple(
            name
            for name in names
            if not inside.issuperset(self._users(name))
            or (watch and self.snapshot[name].value.kind == "tensor")
        )
        if outputs:
            yield Piece(block.name, tuple(nodes), outputs, len(nodes) == len(block.nodes))

    def _runs(self, block: Block, chosen: Collection[str]) -> list[list[str]]:
        names = [name for name in block.nodes if not self.snapshot[name].is_inserted_cast]
        number = {name: index for index, name in enumerate(names)}
        inputs = [[number[s] for s in self.sources(name) if s in number] for name in names]
        slots = adjacency(
            IndexGraph(inputs, (), [name in chosen for name in names], (), (), 0)
        ).slots
        runs: dict[int, list[str]] = {}
        for name, slot in zip(names, slots):
            runs.setdefault(slot, []).append(name)
        return [runs[slot] for slot in sorted(runs)]

    def _users(self, name: str) -> Iterator[str]:
        for user in self.snapshot.users[name]:
            yield from self._users(user) if self.snapshot[user].is_inserted_cast else [user]
