"""What low precision bought: the FLOPs in each dtype, and what keeps the rest in fp32."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from compiler.graph.snapshot import Node, Snapshot
from compiler.partition.costs import CostModel

FP32 = "fp32"
SHORT_NAMES = {"float64": "fp64", "float32": FP32, "float16": "fp16", "bfloat16": "bf16"}
SETTING = re.compile(r"\b(fp32_[a-z]+s|max_output_threshold|max_depth_of_reduction)\b")
GROWTH = re.compile(r" scales with | magnifies rounding ")


class Kept(NamedTuple):
    """The nodes that one rule keeps in fp32."""

    rule: str
    """The name of a setting, or else the reason in words."""
    nodes: int
    share: float
    modules: dict[str, float]
    """The share of each module, the largest first. The model itself has no name."""


class PrecisionUse(NamedTuple):
    """Shares are of the floating-point FLOPs, and the largest comes first."""

    shares: dict[str, float]
    kept: tuple[Kept, ...]
    """Empty if no lower precision was asked for or is used."""

    @property
    def is_plain(self) -> bool:
        """Whether there is nothing to say: all is fp32, and was meant to be."""
        return not self.kept and self.shares.keys() <= {FP32}


def precision_use(cost_model: CostModel, asked_for: str) -> PrecisionUse:
    work = cost_model.work
    flops = {part.node.name: part.flops for part in work}
    by_dtype: Counter[str] = Counter()
    by_rule: dict[str, list[Node]] = defaultdict(list)
    for graph, node, _ in work:
        if flops[node.name] and not node.is_inserted_cast and (dtype := _dtype(graph, node)):
            by_dtype[dtype] += flops[node.name]
            if dtype == FP32:
                by_rule[_rule(node.note)].append(node)
    total = by_dtype.total()
    if asked_for == FP32 and by_dtype.keys().isdisjoint(("fp16", "bf16")):
        by_rule.clear()
    kept = [_kept(rule, nodes, flops, total) for rule, nodes in by_rule.items()]
    return PrecisionUse(_shares(by_dtype, total), tuple(sorted(kept, key=lambda k: -k.share)))


def _dtype(snapshot: Snapshot, node: Node) -> str:
    """That of its result, or for a comparison or the like, its operand's. Empty for integers."""
    for value in (node.value, *(snapshot[name].value for name in node.inputs)):
        for part in value.parts():
            if "float" in part.dtype or "complex" in part.dtype:
                return SHORT_NAMES.get(part.dtype, part.dtype)
    return ""


def _rule(note: str) -> str:
    """Autocast's note without the figures that differ from node to node."""
    if not note.startswith(f"{FP32}: "):
        return "as the model wrote it"
    if setting := SETTING.search(note):
        return setting[0]
    if GROWTH.search(note):
        return "its values or their errors grow with a size or a position"
    return note.removeprefix(f"{FP32}: ")


def _kept(rule: str, nodes: list[Node], flops: Mapping[str, int], total: int) -> Kept:
    by_module: Counter[str] = Counter()
    for node in nodes:
        by_module[node.origin.module] += flops[node.name]
    return Kept(rule, len(nodes), by_module.total() / total, _shares(by_module, total))


def _shares(counts: Counter[str], total: int) -> dict[str, float]:
    return {name: count / total for name, count in counts.most_common()}
