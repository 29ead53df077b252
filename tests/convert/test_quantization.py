from functools import partial

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torch import nn, randn
from torch.nn import functional

from tests.convert.layer_cases import check
from tests.support import layer_kinds

quantized = torch.ops.quantized_decomposed
INT8 = (-128, 127, torch.int8)
GRIDS = [
    (0, -128, 127, torch.int8),
    (0, -127, 127, torch.int8),
    (-5, -128, 127, torch.int8),
    (100, 0, 255, torch.uint8),
    (0, -1000, 1000, torch.int32),
]


class RoundTrips(nn.Module):
    def __init__(self, zero_point, *limits):
        super().__init__()
        self.zero_point, self.limits = zero_point, limits
        self.scales = nn.Buffer(torch.tensor([0.25, 0.01, 0.07]))
        self.zero_points = nn.Buffer(torch.full((3,), zero_point))

    def forward(self, x):
        whole, each = (0.015625, self.zero_point), (self.scales, self.zero_points, 1)
        levels = quantized.quantize_per_tensor(x, *whole, *self.limits)
        channel_levels = quantized.quantize_per_channel(x, *each, *self.limits)
        return (
            levels,
            quantized.dequantize_per_tensor(levels, *whole, *self.limits),
            quantized.dequantize_per_channel(channel_levels, *each, *self.limits),
            torch.fake_quantize_per_tensor_affine(x, *whole, *self.limits[:2]),
            torch.fake_quantize_per_channel_affine(x, each[0], each[1].int(), 1, *self.limits[:2]),
        )


class QuantizedLayers(nn.Module):
    """As post-training quantization leaves a model: int8 weights, and pairs around each layer."""

    def __init__(self):
        super().__init__()
        self.kernel = nn.Buffer(torch.randint(-127, 128, (16, 16, 3, 3), dtype=torch.int8))
        self.matrix = nn.Buffer(torch.randint(-127, 128, (16, 16), dtype=torch.int8))
        self.scales = nn.Buffer(torch.rand(16) / 100 + 0.001)

    def forward(self, x):
        grid = (0.03125, 0, -128, 127, torch.int8)
        x = quantized.dequantize_per_tensor(quantized.quantize_per_tensor(x, *grid), *grid)
        kernel, matrix = (
            quantized.dequantize_per_channel(weight, self.scales, None, 0, -127, 127, torch.int8)
            for weight in (self.kernel, self.matrix)
        )
        return functional.conv2d(x, kernel), functional.linear(x, matrix)


@pytest.mark.parametrize("grid", GRIDS, ids=str)
def test_round_trips(grid):
    x = randn(2, 3, 4, 5) * 2
    x[0, 0, 0] = torch.tensor([0.5, 1.5, 2.5, -0.5, -1.5]) / 64  # ties round to even
    check(RoundTrips(*grid), x)


def test_a_scale_that_is_an_input():
    def round_trip(x, scale, zero_point):
        grid = (scale, zero_point, -128, 127, torch.int8)
        levels = quantized.quantize_per_tensor.tensor(x, *grid)
        return quantized.dequantize_per_tensor.tensor(levels, *grid)

    check(round_trip, randn(3, 4), torch.tensor([0.125]), torch.tensor([3]))


def test_quantized_layers():
    check(QuantizedLayers(), randn(1, 16, 8, 16))


def quantized_pair(x, zero_point=0):
    levels = quantized.quantize_per_tensor(x, 0.03125, zero_point, *INT8)
    return quantized.dequantize_per_tensor(levels, 0.03125, zero_point, *INT8)


def fake_pair(x, zero_point=0):
    return torch.fake_quantize_per_tensor_affine(x, 0.03125, zero_point, -128, 127)


class QuantizedLinear(QuantizedLayers):
    def __init__(self, pair):
        super().__init__()
        self.pair = pair

    def forward(self, x):
        matrix = quantized.dequantize_per_channel(self.matrix, self.scales, None, 0, *INT8)
        return functional.linear(self.pair(x), matrix)


@pytest.mark.parametrize("pair", [quantized_pair, fake_pair])
@pytest.mark.parametrize("zero_point, expected", [(0, (1, 2)), (3, (0, 1))])
def test_symmetric_int8_becomes_the_layers_that_tensorrt_fuses(pair, zero_point, expected):
    """Arithmetic gives the same values, so only the network shows that int8 kernels can be used."""
    model, x = QuantizedLinear(partial(pair, zero_point=zero_point)), randn(4, 16)
    kinds = layer_kinds(model, x)
    assert (kinds.count("QUANTIZE"), kinds.count("DEQUANTIZE")) == expected
    check(model, x)
