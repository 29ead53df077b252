"""A product is never parted from the nodes that quantize and dequantize its operands."""

import pytest
import torch
from torch import nn, randn
from torch.nn import functional

from compiler.settings.options import Settings
from tests.quantization.quantized_models import INT8, decomposed, round_trip
from tests.support import export
from trtviz.session.session import Session
from trtviz.text.quantization import kernel_lines, quantization_facts


class SharedPairs(nn.Module):
    """Two products share one pair and one weight, and ``sin`` lies between them."""

    def __init__(self):
        super().__init__()
        self.levels = nn.Buffer(torch.randint(-128, 128, (16, 16), dtype=torch.int8))
        self.scales = nn.Buffer(torch.linspace(0.01, 0.02, 16))

    def forward(self, x):
        weight = decomposed.dequantize_per_channel(self.levels, self.scales, None, 0, *INT8)
        x = round_trip(x)
        first = functional.linear(x, weight)
        return functional.linear(x, weight, first.sin()[0]), round_trip(first, 0.5, 3) @ weight


@pytest.fixture(scope="module")
def session():
    with Session(export(SharedPairs(), randn(4, 16)), in_process=True) as opened:
        yield opened


def pairs_of(snapshot, product):
    """Worked out apart from the partitioner's own walk."""
    found = [snapshot[name] for name in snapshot[product].inputs]
    found += [snapshot[node.inputs[0]] for node in found if node.short_op == "dequantize"]
    return [node.name for node in found if "quantize" in node.op]


@pytest.mark.parametrize("partitioner", ["adjacency", "global"])
@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("excluded", [(), ("linear_1",), ("quantize_per_tensor",)])
def test_pairs_stay_with_their_products(session, partitioner, size, excluded):
    settings = Settings(
        partitioner=partitioner, min_block_size=size, exclude_ops=("sin",), exclude_nodes=excluded
    )
    partition = session.partition(settings)
    for product in ("linear", "linear_1", "matmul"):
        pairs = pairs_of(partition.snapshot, product)
        assert len(pairs) == 3
        assert {partition.block_of[name] for name in pairs} == {partition.block_of[product]}
    if size == 1 and not excluded:
        assert partition.block_of["linear"] != partition.block_of["linear_1"]
    if excluded == ("quantize_per_tensor",):
        assert "a product is never parted" in partition.reasons["linear"].message


def test_scales_and_kernels_are_told(session):
    lowered, [engine] = session.partition().snapshot, session.build()
    facts = {
        name: [f"{x.label}: {x.text}" for x in quantization_facts(lowered, lowered[name], engine)]
        for name in ("linear", "matmul", "sin")
    }
    assert sorted(facts["linear"]) == [
        "kernel: multiplies int8 by int8",
        "operand: int8, scale 0.03125",
        "weights: int8, scales (one per 1×16) 0.01 to 0.02",
    ]
    assert any("zero point 3. Its product runs in floats" in fact for fact in facts["matmul"])
    assert not facts["sin"]
    assert "matmul" not in next(line for line in kernel_lines([engine]) if "int8 by int8" in line)
