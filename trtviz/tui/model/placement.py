"""How a node's place in the partition looks: a shape and a word as well as a colour."""

from typing import NamedTuple

from compiler.graph.lowered import Code
from compiler.graph.snapshot import Node
from compiler.partition.result import Partition


class NodeLook(NamedTuple):
    glyph: str
    role: str
    word: str = ""


IN_TENSORRT = NodeLook("●", "tensorrt")
UNPLACED = NodeLook("●", "muted")
KINDS = {
    "input": NodeLook("▼", "muted"),
    "state": NodeLook("▽", "muted"),
    "weight": NodeLook("□", "muted"),
    "output": NodeLook("■", "muted"),
}
REASONS: dict[Code, NodeLook] = {
    "no_converter": NodeLook("◆", "torch", "no converter"),
    "declined": NodeLook("◆", "torch", "declined"),
    "dtype": NodeLook("◆", "torch", "dtype"),
    "shape": NodeLook("◆", "torch", "shape"),
    "batch_axis": NodeLook("◆", "torch", "batch axis"),
    "excluded": NodeLook("◆", "torch", "excluded"),
    "small_block": NodeLook("○", "stranded", "small block"),
    "build_failed": NodeLook("◆", "torch", "build failed"),
    "graph_break": NodeLook("◆", "torch", "graph break"),
    "speed": NodeLook("◆", "torch", "quicker in PyTorch"),
}
ENGINE_STATES = {
    "built": NodeLook("✓", "good", "built"),
    "stale": NodeLook("~", "warn", "stale"),
    "failed": NodeLook("✗", "bad", "failed"),
    "unbuilt": NodeLook(" ", "muted", "not built"),
}
BLOCK_CALLS = {"block.tensorrt": IN_TENSORRT, "block.torch": NodeLook("◆", "torch", "PyTorch")}


def look_of(node: Node, partition: Partition | None) -> NodeLook:
    if node.kind != "op":
        return KINDS[node.kind]
    if partition is None:
        return UNPLACED
    if reason := partition.reasons.get(node.name):
        return REASONS[reason.code]
    if block := partition.block_of.get(node.name):
        return IN_TENSORRT._replace(word=block.short_name)
    return BLOCK_CALLS.get(node.op, UNPLACED)
