"""The nodes that an edit added, removed and changed."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from compiler.graph.edits.matching import Matching, Side, match_inputs, match_nodes
from compiler.graph.edits.traits import Describer, path_of, slots_of, symbol_places
from compiler.graph.expressions import symbols_in
from compiler.graph.ranges import Symbol
from compiler.graph.snapshot import Node, Snapshot

Aspect = Literal["arguments", "inputs", "type", "range", "body"]
INLINED = "higher_order.wrap_with_"
"""Lowering joins these bodies to the graph, and their nodes keep their names."""


class Export(NamedTuple):
    """One version of a model."""

    snapshot: Snapshot
    symbols: Sequence[Symbol] = ()
    marks: Mapping[str, str] = {}
    """For each weight's path, a text that differs whenever its content does; empty if unknown."""


class NodeEdit(NamedTuple):
    """An added node has no ``before``, and a removed one no ``after``."""

    before: Node | None
    after: Node | None
    aspects: tuple[Aspect, ...] = ()
    inside: str = ""
    """The node that holds it, if it is in a body such as a branch of ``cond``."""

    @property
    def node(self) -> Node:
        node = self.after or self.before
        assert node is not None
        return node


@dataclass(eq=False)
class GraphEdit:
    """Weights are not among the nodes. Nor is a node that only has others spliced in before it."""

    old: Snapshot
    new: Snapshot
    matching: Matching
    symbols: dict[str, str] = field(default_factory=dict)
    """The new name of each dynamic size."""
    added: list[NodeEdit] = field(default_factory=list)
    removed: list[NodeEdit] = field(default_factory=list)
    changed: list[NodeEdit] = field(default_factory=list)
    weights: list[tuple[Node, Node]] = field(default_factory=list)
    """Those that both versions have, with other content."""
    inlined: dict[str, str | None] = field(default_factory=dict)
    """As ``matching.nodes``, for the nodes of ``no_grad`` and ``autocast`` regions."""

    @property
    def has_edited_nodes(self) -> bool:
        return bool(self.added or self.removed or self.changed)

    def knows(self, name: str) -> bool:
        return name in self.old or name in self.inlined

    def new_name(self, name: str) -> str | None:
        """What an exported node of the old version is called now; None if it is gone."""
        return self.inlined.get(name) or self.matching.nodes.get(name)


def graph_edit(old: Export, new: Export) -> GraphEdit:
    inputs = match_inputs(old.snapshot, new.snapshot, {name: name for name in new.snapshot.by_name})
    before = symbol_places((inputs.get(n.name, n.name), n) for n in _inputs(old.snapshot))
    after = symbol_places((n.name, n) for n in _inputs(new.snapshot))
    edit = _Comparer(old, new, before, after).compare(old.snapshot, new.snapshot, inputs)
    named = {place: symbol for symbol, place in after.items()}
    edit.symbols = {symbol: named[place] for symbol, place in before.items() if place in named}
    return edit


def _inputs(graph: Snapshot) -> list[Node]:
    return [node for node in graph.nodes if node.kind == "input"]


class _Comparer:
    def __init__(
        self, old: Export, new: Export, before: Mapping[str, str], after: Mapping[str, str]
    ) -> None:
        numbers: dict[Hashable, int] = {}
        self.old, self.new = old, new
        self._describers = Describer(before, numbers), Describer(after, numbers)

    def compare(self, old: Snapshot, new: Snapshot, inputs: Mapping[str, str]) -> GraphEdit:
        first, second = (
            Side(graph, {node.name: describer.traits(node) for node in graph.nodes}, export.marks)
            for graph, export, describer in zip((old, new), (self.old, self.new), self._describers)
        )
        edit = GraphEdit(old, new, match_nodes(first, second, inputs))
        forward, wiring = edit.matching.nodes, _Wiring(old, new, edit.matching.nodes)
        backward = {after: before for before, after in forward.items()}
        gone = (node for node in old.nodes if node.name not in forward)
        edit.removed += (NodeEdit(node, None) for node in gone if node.kind != "weight")
        edit.inlined = {name: None for node in old.ops for name in _inlined_names(node)}
        for after in new.nodes:
            if after.name not in backward:
                edit.added += [] if after.kind == "weight" else [NodeEdit(None, after)]
                continue
            before = old[backward[after.name]]
            if after.kind == "weight":
                edit.weights += [(before, after)] if self._differ(before, after) else []
                continue
            a, b = first.traits[before.name], second.traits[after.name]
            found: dict[Aspect, bool] = {
                "arguments": a.literals != b.literals,
                "inputs": wiring.differs(before, after),
                "type": a.value != b.value,
                "range": a.value == b.value and self._ranges_differ(before, after),
                "body": self._bodies_differ(before, after, edit),
            }
            if aspects := tuple(aspect for aspect, differs in found.items() if differs):
                edit.changed.append(NodeEdit(before, after, aspects))
        return edit

    def _differ(self, before: Node, after: Node) -> bool:
        marks = self.old.marks.get(path_of(before)), self.new.marks.get(path_of(after))
        return before.value.type != after.value.type or (all(marks) and marks[0] != marks[1])

    def _ranges_differ(self, before: Node, after: Node) -> bool:
        is_input = after.kind == "input" and self.new.snapshot.by_name.get(after.name) is after
        return is_input and _limits(before, self.old) != _limits(after, self.new)

    def _bodies_differ(self, before: Node, after: Node, outer: GraphEdit) -> bool:
        """The edits inside them are added to ``outer``."""
        differ = False
        for old, new in zip(before.bodies, after.bodies) if after.holds_bodies else ():
            given = {operand: name for name, operand in _operands(after, new)}
            known = {
                name: given.get(outer.matching.nodes.get(operand, ""), "")
                for name, operand in _operands(before, old)
            }
            inner = self.compare(old, new, match_inputs(old, new, known))
            differ |= inner.has_edited_nodes
            outer.added += _held_by(after, inner.added)
            outer.removed += _held_by(before, inner.removed)
            outer.changed += _held_by(after, inner.changed)
            if after.op.startswith(INLINED):
                outer.inlined |= {name: inner.new_name(name) for name in _inlined_names(before)}
        return differ


def _operands(holder: Node, body: Snapshot) -> Iterator[tuple[str, str]]:
    """Each of a body's inputs, with the node that its holder passes for it. Operands come last."""
    names, passed = set(), reversed(slots_of(holder))
    for node, operand in zip(reversed(_inputs(body)), passed):
        if operand not in names:  # one that is passed twice is left to its place
            names.add(operand)
            yield node.name, operand


def _held_by(holder: Node, edits: list[NodeEdit]) -> list[NodeEdit]:
    return [e._replace(inside=e.inside or holder.name) for e in edits if e.node.kind == "op"]


def _inlined_names(node: Node) -> Iterator[str]:
    for body in node.bodies if node.op.startswith(INLINED) else ():
        for inner in body.ops:
            yield from (inner.name, *_inlined_names(inner))


def _limits(node: Node, export: Export) -> list[tuple[int, int | None]]:
    limits = {symbol.name: (symbol.min, symbol.max) for symbol in export.symbols}
    names = (name for size in node.value.expressions() for name in symbols_in(size))
    return [limits[name] for name in names if name in limits]


class _Wiring:
    """Tells a node that reads something else from one that has nodes spliced in or out above it."""

    def __init__(self, old: Snapshot, new: Snapshot, forward: Mapping[str, str]) -> None:
        self._forward, self._taken = forward, set(forward.values())
        numbers = {after: number for number, after in enumerate(forward.values())}
        self._old = _reach(old, {before: numbers[after] for before, after in forward.items()})
        self._new = _reach(new, numbers)

    def differs(self, before: Node, after: Node) -> bool:
        first, second = slots_of(before), slots_of(after)
        if after.kind == "output":
            written = [self._forward.get(name) for name, _ in before.kwargs]
            if written != [name for name, _ in after.kwargs]:
                return True
        return len(first) != len(second) or any(map(self._reads_another, first, second))

    def _reads_another(self, before: str, after: str) -> bool:
        if before not in self._forward and after not in self._taken:
            return False  # one was replaced by the other
        return not self._old[before] & self._new[after]


def _reach(graph: Snapshot, numbers: Mapping[str, int]) -> dict[str, int]:
    """For each node, a bit for each matched node that it is, or reads through unmatched ones."""
    reach: dict[str, int] = {}
    for node in graph.nodes:
        reach[node.name] = 1 << numbers[node.name] if node.name in numbers else 0
        for source in () if node.name in numbers else node.inputs:
            reach[node.name] |= reach[source]
    return reach
