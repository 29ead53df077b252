"""Low precision holds at the top of a dynamic range, and the large products stay in it."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from tests.lowering.low_precision import Lowered
from tests.support import compiled, export

EXAMPLE, TOP = 16, 4096
STEPS = {0: Dim("steps", min=2, max=TOP)}
FREQUENCIES = torch.tensor([0.9, 0.31, 0.017, 0.002])
ANGLES = torch.arange(TOP)[:, None] * FREQUENCIES
TOLERANCES = {"fp16": 0.02, "bf16": 0.06}


def steps(x):
    return torch.arange(x.shape[0])


def ones(count):
    return torch.ones(count, 4)


def assert_right(path, function, *inputs, precision, **settings):
    _, module = compiled(path, Settings(precision=precision, min_block_size=1, **settings))
    tolerance = TOLERANCES[precision]
    actual = module(*inputs).cpu()
    torch.testing.assert_close(actual, function(*inputs), atol=tolerance, rtol=tolerance)


def sampled(x):
    rows = (steps(x) + 0.25) / x.shape[0] * 2 - 1
    grid = torch.stack([torch.zeros_like(rows), rows], -1)
    stripes = x * (steps(x) % 2)[:, None]
    return F.grid_sample(stripes[None, None], grid[None, None], align_corners=False)


GROWING = {
    "sampling grid": sampled,
    "fused product": lambda x: x.addcmul(steps(x).float()[:, None], (x * FREQUENCIES).sqrt()).sin(),
    "float positions": lambda x: (steps(x).float()[:, None] * FREQUENCIES).sin() * x,
    "outer product": lambda x: torch.outer(steps(x).float(), FREQUENCIES).cos() * x,
    "matrix product": lambda x: (steps(x).float()[:, None] @ FREQUENCIES[None]).sin() * x,
    "einsum": lambda x: torch.einsum("i,j->ij", steps(x).type_as(x), FREQUENCIES).sin(),
    "computed frequencies": lambda x: (steps(x)[:, None] * (x * FREQUENCIES).sqrt()).sin(),
    "running phase": lambda x: (x * FREQUENCIES).cumsum(0).sin(),
    "counted positions": lambda x: ((x > 0).cumsum(0) * FREQUENCIES).sin(),
    "wrapped positions": lambda x: ((steps(x) % 1000)[:, None] * FREQUENCIES).sin(),
    "compared positions": lambda x: (steps(x).float() + 0.5 > x.shape[0] - 1).float(),
    "sliced table": lambda x: (ANGLES[: x.shape[0]] * x).sin(),
    "indexed table": lambda x: (ANGLES[steps(x)] * x).sin(),
    "size as a factor": lambda x: (x * x.shape[0] * 0.9).sin(),
    "filled with a size": lambda x: (torch.full_like(x, x.shape[0]) * 0.9).sin(),
    "position of the largest": lambda x: (steps(x).float().argmax() * FREQUENCIES).sin(),
    "sum": lambda x: (x * 20).sum(0) / x.shape[0],
    "squared norm": lambda x: (x * 5).norm(dim=0).square() / x.shape[0],
    "sum of products": lambda x: (x * 5).T @ (x * 5) / x.shape[0],
    "count of pairs": lambda x: x.sum(0) * x.sum(0) / (x.shape[0] * x.shape[0]),
    "repeated product": lambda x: (x + 0.01).prod(0).log(),
    "exponential": lambda x: (steps(x).float() / 100).exp().log(),
    "summed loss": lambda x: F.mse_loss(x * 2, -x, reduction="sum") / x.shape[0],
    "share of the length": lambda x: (x / x.shape[0] / x.shape[0]).sum(0).log(),
}


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", GROWING)
def test_what_grows_with_a_size_is_right_at_its_largest(name, precision):
    path = export(GROWING[name], ones(EXAMPLE), dynamic=[STEPS])
    assert_right(path, GROWING[name], ones(TOP), precision=precision)


def test_positions_below_the_threshold_are_not_rounded():
    function = GROWING["outer product"]
    path = export(function, ones(EXAMPLE), dynamic=[{0: Dim.AUTO}])
    assert_right(path, function, ones(8 * EXAMPLE), precision="bf16")


def test_attention_reads_a_bias_of_positions_unrounded():
    def function(x):
        heads = x[None, None]
        bias = (steps(x) * 0.9).expand(1, 1, x.shape[0], -1)
        return F.scaled_dot_product_attention(heads, heads, heads, bias)

    path = export(function, torch.randn(EXAMPLE, 16), dynamic=[{0: Dim("steps", min=2, max=500)}])
    assert_right(path, function, torch.randn(500, 16), precision="bf16")


@pytest.mark.parametrize("first", [0, 1, 5])
def test_positions_that_are_an_input_may_be_larger_than_in_the_example(first):
    def function(positions):
        return (positions.float()[:, None] * FREQUENCIES).sin()

    path = export(function, torch.tensor([first]))
    assert_right(path, function, torch.tensor([TOP - 1]), precision="fp16")


def test_a_wider_shape_range_moves_a_product_to_fp32():
    path = export(lambda x: x.T @ x, ones(EXAMPLE), dynamic=[{0: Dim.AUTO}])
    narrow = Settings(precision="fp16")
    loaded, wide = LoadedModel(path, narrow), narrow.replace(shape_ranges="args_0.0=2:70000")
    notes = [loaded.lowered(given).lowering.lowered["matmul"].note for given in (narrow, wide)]
    assert notes == [
        "fp16",
        "fp32: output may reach 7e+04 at the largest sizes, over max_output_threshold 512",
    ]


def test_depth_is_also_taken_at_the_largest_sizes():
    low = Lowered(lambda x: x.mean(0), ones(EXAMPLE), dynamic=[STEPS], max_depth_of_reduction=99)
    assert low.graph["mean"].note.startswith("fp32: reduces over up to 4096 elements")


class Decoder(nn.Module):
    """Rotary positions, a padding mask, attention written out, and pooling over the steps."""

    def __init__(self):
        super().__init__()
        self.project, self.mix, self.head = (nn.Linear(16, 16) for _ in range(3))

    def forward(self, x, kept):
        angles = ((kept.cumsum(0) - 1)[:, None] * FREQUENCIES).repeat(1, 4)
        keys = self.project(x) * angles.cos() + x * angles.sin()
        scores = keys @ keys.T / 4 + (1.0 - kept) * -100
        mixed = self.mix(scores.softmax(-1) @ x)
        mixed = F.scaled_dot_product_attention(*[mixed[None, None]] * 3)[0, 0]
        return self.head((mixed * kept[:, None]).sum(0) / kept.sum().clamp(min=1))


def test_the_large_products_stay_in_low_precision():
    inputs = torch.randn(EXAMPLE, 16), torch.ones(EXAMPLE, dtype=torch.int64)
    low = Lowered(Decoder(), *inputs, dynamic=[STEPS, STEPS])
    costly = ("linear", "matmul", "softmax", "scaled_dot_product_attention")
    assert [node.note for node in low.graph.ops if node.short_op in costly] == ["fp16"] * 7
    assert low.graph["cos"].note.startswith("fp32: repeat scales with x.0")
    low.assert_close()
