"""The boxes that open and close: modules, blocks and repeats, nested as a tree."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, takewhile
from typing import Literal, TypeAlias

from compiler.base.text import listed
from compiler.graph.repeats import Item, Run, find_runs
from compiler.graph.snapshot import Node
from trtviz.maps.attendants import is_size
from trtviz.maps.subject import Subject

Modules: TypeAlias = tuple[tuple[str, str], ...]
"""The path and class of each enclosing module, outermost first."""
Child: TypeAlias = "Node | Fold"

LEAST_REPEATED_NODES = 8
MAJOR_NODES = 20
"""Only beside a fold of this size do single nodes count as clutter."""
FEW_CHILDREN = 6
LAYER_OPS = ("linear", "embedding", "conv1d", "conv2d", "conv3d", "convolution")
PIECE = 32
"""A fold of more than twice this many children is cut into pieces, so that it lays out quickly."""


@dataclass(frozen=True, eq=False)
class Fold:
    kind: Literal["module", "block", "repeat", "piece", "nodes"]
    title: str
    subtitle: str
    children: Sequence[Child]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(node for child in self.children for node in _nodes(child))


def by_module(subject: Subject) -> list[Child]:
    return _nested(subject.snapshot.ops, _homes(subject), 0)


def by_block(subject: Subject) -> list[Child]:
    homes, blocks = _homes(subject), list[Child]()
    for block, nodes in groupby(subject.snapshot.ops, lambda node: subject.block_of(node.name)):
        assert block is not None
        inside = _nested(list(nodes), homes, 0)
        while len(inside) == 1 and isinstance(inside[0], Fold) and inside[0].kind == "module":
            inside = list(inside[0].children)
        side = "TensorRT" if block.kind == "tensorrt" else "PyTorch"
        blocks.append(Fold("block", block.short_name, side, inside))
    return _in_pieces(_with_repeats(blocks))


def _nodes(child: Child) -> tuple[Node, ...]:
    return child.nodes if isinstance(child, Fold) else (child,)


def _homes(subject: Subject) -> dict[str, Modules]:
    """Each node's modules. A cast or a size takes those that all its readers share."""
    homes: dict[str, Modules] = {}
    for node in reversed(subject.snapshot.ops):
        own = tuple(module for module in node.origin.modules if module[0])
        serves = node.is_inserted_cast or is_size(node)
        readers = [homes[name] for name in subject.snapshot.users[node.name] if name in homes]
        homes[node.name] = _shared(readers) if serves and readers else own
    return homes


def _shared(homes: Sequence[Modules]) -> Modules:
    return tuple(level[0] for level in takewhile(lambda level: len(set(level)) == 1, zip(*homes)))


def _nested(nodes: Sequence[Node], homes: dict[str, Modules], depth: int) -> list[Child]:
    members: dict[tuple[str, str] | str, list[Node]] = {}
    for node in nodes:
        home = homes[node.name]
        members.setdefault(home[depth] if len(home) > depth else node.name, []).append(node)
    children: list[Child] = []
    for module, held in members.items():
        if isinstance(module, str) or len(held) == 1:
            children += held
            continue
        inside = _nested(held, homes, depth + 1)
        if len(inside) == 1 and isinstance(inside[0], Fold) and inside[0].kind == "module":
            children += inside
        else:
            children.append(Fold("module", module[0], module[1].rpartition(".")[2], inside))
    return _in_pieces(_with_loose_nodes_gathered(_with_repeats(children)))


def _with_loose_nodes_gathered(children: list[Child]) -> list[Child]:
    """Among many children, the nodes between modules share boxes, so that the modules stand out."""
    if len(children) <= FEW_CHILDREN or not any(_is_major(child) for child in children):
        return children
    sizes = [child for child in children if isinstance(child, Node) and is_size(child)]
    rest = [child for child in children if isinstance(child, Fold) or not is_size(child)]
    gathered = [_gathered(sizes, "sizes")] if sizes else []
    for is_loose, run in groupby(rest, _is_loose):
        neighbours = list(run)
        gathered += [_gathered(neighbours)] if is_loose else neighbours
    return gathered


def _is_major(child: Child) -> bool:
    return isinstance(child, Fold) and len(child.nodes) >= MAJOR_NODES


def _is_loose(child: Child) -> bool:
    """Whether it is neither a fold nor a layer such as a head, which keeps a box of its own."""
    return isinstance(child, Node) and child.short_op not in LAYER_OPS


def _gathered(children: Sequence[Child], title: str = "") -> Child:
    if len(children) == 1:
        return children[0]
    ops = dict.fromkeys(node.short_op for child in children for node in _nodes(child))
    return Fold("nodes", title or listed(ops, 2), "", _in_pieces(list(children)))


def _with_repeats(children: list[Child]) -> list[Child]:
    runs = find_runs([Item(_likeness(child)) for child in children])
    folded = list(children)
    for run in reversed(runs):
        repeated = children[run.start : run.end]
        if sum(len(_nodes(child)) for child in repeated) >= LEAST_REPEATED_NODES:
            folded[run.start : run.end] = [_repeat(repeated, run)]
    return folded


def _likeness(child: Child) -> Hashable:
    """Layers of one class are alike. Their fold hides nothing, since it counts all their nodes."""
    if not isinstance(child, Fold):
        return child.op, child.value.type
    container, _, index = child.title.rpartition(".")
    if child.kind == "module" and index.isdecimal():
        return container, child.subtitle
    return child.subtitle, tuple(node.op for node in child.nodes)


def _repeat(repeated: list[Child], run: Run) -> Fold:
    instances = [
        _piece(repeated[start : start + run.period])
        for start in range(0, len(repeated), run.period)
    ]
    first = instances[0]
    what = first.subtitle if isinstance(first, Fold) else first.short_op
    return Fold("repeat", _span(repeated), f"×{run.times} {what}".rstrip(), _in_pieces(instances))


def _in_pieces(children: list[Child]) -> list[Child]:
    if len(children) <= 2 * PIECE:
        return children
    return _in_pieces([_piece(children[at : at + PIECE]) for at in range(0, len(children), PIECE)])


def _piece(children: list[Child]) -> Child:
    return children[0] if len(children) == 1 else Fold("piece", _span(children), "", children)


def _span(children: Sequence[Child]) -> str:
    """``layers.0 – 5`` for the first and the last of some layers."""
    first, last = _end(children[0], 0), _end(children[-1], -1)
    container = first.rpartition(".")[0]
    return f"{first} – {last.removeprefix(container + '.')}"


def _end(child: Child, side: int) -> str:
    while isinstance(child, Fold) and child.kind in ("repeat", "piece"):
        child = child.children[side]
    return child.title if isinstance(child, Fold) else child.name
