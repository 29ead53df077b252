"""How a node's place in the partition looks: a shape and a word as well as a colour."""

from typing import NamedTuple

from compiler.graph.lowered import Code
from compiler.graph.snapshot import Node
from compiler.partition.result import Partition


class Look(NamedTuple):
    glyph: str
    role: str
    word: str = ""


IN_TENSORRT = Look("●", "tensorrt")
UNPLACED = Look("●", "muted")
KINDS = {
    "input": Look("▼", "muted"),
    "state": Look("▽", "muted"),
    "weight": Look("□", "muted"),
    "output": Look("■", "muted"),
}
REASONS: dict[Code, Look] = {
    "no_converter": Look("◆", "torch", "no converter"),
    "declined": Look("◆", "torch", "declined"),
    "dtype": Look("◆", "torch", "dtype"),
    "shape": Look("◆", "torch", "shape"),
    "batch_axis": Look("◆", "torch", "batch axis"),
    "excluded": Look("◆", "torch", "excluded"),
    "small_block": Look("○", "stranded", "small block"),
    "build_failed": Look("◆", "torch", "build failed"),
}
ENGINE_STATES = {
    "built": Look("✓", "good", "built"),
    "stale": Look("~", "warn", "stale"),
    "failed": Look("✗", "bad", "failed"),
    "unbuilt": Look(" ", "muted", "not built"),
}
BLOCK_CALLS = {"block.tensorrt": IN_TENSORRT, "block.torch": Look("◆", "torch", "PyTorch")}


def look_of(node: Node, partition: Partition | None) -> Look:
    if node.kind != "op":
        return KINDS[node.kind]
    if partition is None:
        return UNPLACED
    if reason := partition.reasons.get(node.name):
        return REASONS[reason.code]
    if block := partition.block_of.get(node.name):
        return IN_TENSORRT._replace(word=block.short_name)
    return BLOCK_CALLS.get(node.op, UNPLACED)
