"""The report as JSON."""

from typing import Any

from compiler.graph.lowered import Stage
from compiler.graph.snapshot import Node
from compiler.partition.copies import copies_of
from compiler.partition.costs import CostModel
from compiler.partition.op_counts import op_counts
from compiler.partition.precision_use import precision_use
from compiler.partition.result import Partition
from trtviz.session.session import Session
from trtviz.text.copies import copies_data
from trtviz.text.sizes import dynamic_sizes_data

FORMAT = 1


def report_data(session: Session) -> dict[str, Any]:
    lowering, partition, ranges = session.lowering(), session.partition(), session.ranges()
    cost_model = CostModel(lowering, ranges)
    precision = precision_use(cost_model, session.settings.precision)
    blocks = [
        {**b._asdict(), "cost": cost_model.block(partition, b)._asdict()} for b in partition.blocks
    ]
    sizes = session.sizes()
    return {
        "format": FORMAT,
        "library": lowering.library or None,
        "support_checked": bool(lowering.library),
        "settings": session.settings.differences(),
        "stages": [stage_data(stage) for stage in session.stages()],
        "nodes": [placed_data(sizes.node(node), partition) for node in partition.snapshot.ops],
        "blocks": blocks,
        "ops": [count._asdict() for count in op_counts(partition)],
        "dynamic_sizes": dynamic_sizes_data(sizes.symbols, ranges),
        "summary": partition.summary._asdict(),
        "cost": cost_model.split(partition)._asdict(),
        "copies": copies_data(copies_of(partition, cost_model)),
        "precision": precision.shares,
        "kept_in_fp32": [kept._asdict() for kept in precision.kept],
        "failed_pass": None,
        "warnings": partition.warnings,
    }


def exported_data(session: Session) -> dict[str, Any]:
    """All that can be said without lowering."""
    snapshot = session.sizes().graph(session.exported.snapshot)
    stages = [stage_data(Stage("exported", snapshot))]
    return {
        "format": FORMAT,
        "view_only": True,
        "stages": stages,
        "nodes": list(map(node_data, snapshot.ops)),
    }


def node_data(node: Node) -> dict[str, Any]:
    source = node.origin.source
    return {
        "name": node.name,
        "op": node.op,
        "inputs": node.inputs,
        "value": str(node.value),
        "module": node.origin.module,
        "source": str(source) if source else None,
        "exported_as": node.origin.nodes,
        "note": node.note,
    }


def placed_data(node: Node, partition: Partition) -> dict[str, Any]:
    block, reason = partition.block_of[node.name], partition.reasons.get(node.name)
    return {
        **node_data(node),
        "block": block.name,
        "placement": block.kind,
        "reason": reason and reason._asdict(),
    }


def stage_data(stage: Stage) -> dict[str, Any]:
    details = {name: getattr(stage, name) for name in ("changed", "note", "valid", "left_alone")}
    return {"name": stage.name, "nodes": len(stage.snapshot.ops), **details}
