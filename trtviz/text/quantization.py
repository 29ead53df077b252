"""What is said of quantized products: their scales, and the kernels that they got."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from compiler.base.text import listed, plural
from compiler.graph.snapshot import Node, Snapshot
from compiler.partition.quantized import DEQUANTIZE, QUANTIZE, leaders
from compiler.protocol.results import EngineResult


class Fact(NamedTuple):
    label: str
    text: str
    is_warning: bool = False


def quantization_facts(
    lowered: Snapshot, node: Node, engine: EngineResult | None
) -> Iterator[Fact]:
    """For a product or any node of its pairs. ``engine`` is the node's, if it has been built."""
    led_by = leaders(lowered)
    leader = led_by.get(node.name, node.name)
    members = {name for name in led_by if led_by[name] == leader} | {leader}
    steps = [x for x in lowered.ops if x.name in members and x.op in (QUANTIZE, DEQUANTIZE)]
    notes = dict.fromkeys((_role(lowered, step), step.note) for step in steps if step.note)
    for role, note in notes:
        # A dequantize repeats its quantize, and may add what becomes of the product.
        if not any(other.startswith(f"{note}.") and by == role for by, other in notes):
            yield Fact(role, note)
    for product in engine.quantized if engine and steps else ():
        if product.node == leader:
            yield Fact("kernel", str(product), not product.reads)


def _role(lowered: Snapshot, step: Node) -> str:
    return "weights" if lowered[step.inputs[0]].kind == "weight" else "operand"


def kernel_data(result: EngineResult) -> list[dict[str, Any]]:
    return [{"node": product.node, "reads": product.reads} for product in result.quantized]


def kernel_lines(results: Sequence[EngineResult]) -> Iterator[str]:
    """The quantized products, by what their kernels do."""
    by_kernel: dict[str, list[str]] = {}
    for product in (product for result in results for product in result.quantized):
        by_kernel.setdefault(str(product), []).append(product.node)
    if by_kernel:
        yield f"Kernels of the {plural(sum(map(len, by_kernel.values())), 'quantized product')}:"
    for kernel, nodes in by_kernel.items():
        yield f"  {listed(nodes)}: {kernel}"
