"""One graph of the page as plain data: its nodes, and the trees of boxes that hold them."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from compiler.base.text import listed, percent, scaled
from compiler.graph.diff import node_line
from compiler.graph.origin import Origin
from compiler.graph.size_names import brief
from compiler.graph.snapshot import Node, argument_text
from compiler.partition.result import Block
from trtviz.maps.groups import BoxGroup
from trtviz.maps.heading import summary_line
from trtviz.maps.overlays import Overlay
from trtviz.maps.page.nesting import Child, Fold, by_block, by_module
from trtviz.maps.subject import Subject

MAX_CALL = 600
MAX_TYPE = 32
"""Characters of a type in a box, as in captions.js."""


class ViewWriter:
    """A node is referred to by its position in the snapshot. Empty fields are left out."""

    def __init__(
        self, subject: Subject, overlays: Mapping[str, Overlay], labels: Sequence[str], source: bool
    ) -> None:
        """``labels`` are the model's names for its outputs."""
        self.labels = labels if subject.is_model else ()
        self.subject, self.overlays, self.source = subject, overlays, source
        self._positions = {node.name: at for at, node in enumerate(subject.snapshot.nodes)}
        self._origins = {node.origin.stack: node.origin for node in subject.snapshot.nodes}
        self._stacks = {stack: at for at, stack in enumerate(self._origins)}
        self._numbers = count()

    def data(self) -> dict[str, Any]:
        subject = self.subject
        trees = {"modules": self._tree(by_module(subject))}
        if subject.partition:
            trees["blocks"] = self._tree(by_block(subject))
        return {
            "summary": summary_line(subject),
            "isDiff": bool(subject.changes),
            "isEdit": bool(subject.since),
            "nodes": [self._node(node) for node in subject.snapshot.nodes],
            "stacks": [_stack(origin) if self.source else {} for origin in self._origins.values()],
            "trees": trees,
            "overlays": {name: _legend(overlay) for name, overlay in self.overlays.items()},
        }

    def _node(self, node: Node) -> dict[str, Any]:
        origin, reason = node.origin, self.subject.reason(node)
        block, is_op = self.subject.block_of(node.name), node.kind == "op"
        made_from = f", from {listed(origin.nodes)}" if origin.nodes else ""
        optional = {
            "call": node.call[:MAX_CALL] if node.kind in ("op", "output") else "",
            "value": str(node.value),
            "brief": (short := brief(node.value, MAX_TYPE)) != str(node.value) and short,
            "results": node.kind == "output"
            and list(zip(self.labels, map(argument_text, node.args))),
            "note": node.note,
            "module": origin.module,
            "moduleClass": origin.module and origin.modules[-1][1].rpartition(".")[2],
            "madeBy": origin.made_by and origin.made_by + made_from,
            "bodies": [[body.name, *map(node_line, body.nodes)] for body in node.bodies],
            "block": block and block.short_name,
            "reason": reason and reason._asdict(),
            "paint": is_op and self._paint([node]),
            **self._sides(node),
        }
        return {
            "name": node.name,
            "kind": node.kind,
            "op": node.short_op,
            "look": self.subject.look(node) if is_op else "port",
            "inputs": [self._positions[name] for name in node.inputs],
            "stack": self._stacks[origin.stack],
            **{key: value for key, value in optional.items() if value},
        }

    def _sides(self, node: Node) -> dict[str, str]:
        change = self.subject.changes.get(node.name)
        if change is None or change.status == "same":
            return {}
        sides = {"before": change.before, "after": change.after}
        return {side: node_line(found)[:MAX_CALL] for side, found in sides.items() if found}

    def _tree(self, children: Sequence[Child]) -> list[Any]:
        snapshot = self.subject.snapshot
        sources = [node for node in snapshot.nodes if node.kind in ("input", "state")]
        return [self._child(child) for child in (*sources, *children, snapshot.output)]

    def _child(self, child: Child) -> int | dict[str, Any]:
        if not isinstance(child, Fold):
            return self._positions[child.name]
        block = self.subject.block_of(child.nodes[0].name) if child.kind == "block" else None
        return {
            "id": block.short_name if block else str(next(self._numbers)),
            "kind": child.kind,
            "title": child.title,
            "subtitle": child.subtitle,
            "cost": self._cost(block) if block else "",
            "paint": self._paint(child.nodes),
            "children": [self._child(inner) for inner in child.children],
        }

    def _cost(self, block: Block) -> str:
        partition, costs = self.subject.partition, self.subject.cost_model
        assert partition is not None and costs is not None
        cost = costs.block(partition, block)
        share = percent(cost.flops, costs.total_flops)
        return f"{share} of FLOPs · {scaled(cost.weight_bytes, 'B')} weights"

    def _paint(self, nodes: Sequence[Node]) -> dict[str, Any]:
        """Each overlay's fill and words."""
        group = BoxGroup("nodes", tuple(nodes))
        measures = {name: overlay.measure(group) for name, overlay in self.overlays.items()}
        return {name: (fill, lines) for name, (fill, lines) in measures.items() if lines}


def _stack(origin: Origin) -> dict[str, Any]:
    if origin.source is None:
        return {}
    frames = [(f"{frame} in {frame.function}", frame.code) for frame in reversed(origin.frames)]
    return {"source": origin.source.short, "code": origin.source.code, "frames": frames}


def _legend(overlay: Overlay) -> dict[str, Any]:
    return {"note": overlay.note, "scale": [(step.meaning, step.fill) for step in overlay.scale]}
