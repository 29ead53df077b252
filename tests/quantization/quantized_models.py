"""Small quantized models. Model Optimizer's op is defined here, if that package is missing."""

import importlib.util

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torch import nn

FP8 = torch.float8_e4m3fn
INT8 = (-128, 127, torch.int8)
decomposed = torch.ops.quantized_decomposed


def _fake_quantize(x, amax, bits, exponent_bits, is_unsigned, is_narrow):
    if exponent_bits:
        factor = 448 / torch.where(amax == 0, 1, amax)
        return ((x * factor).clamp(-448, 448).to(FP8).float() / factor).to(x.dtype)
    highest = 2 ** (bits - 1 + is_unsigned) - 1
    lowest = 0 if is_unsigned else -highest - (not is_narrow)
    factor = highest / amax.clamp(min=1e-30)
    return ((x * factor).round().clamp(lowest, highest) / factor).to(x.dtype)


if importlib.util.find_spec("modelopt"):
    importlib.import_module("modelopt.torch.quantization")
else:
    _LIBRARY = torch.library.Library("tensorrt", "FRAGMENT")
    _LIBRARY.define(
        "quantize_op(Tensor input, Tensor amax, int num_bits, int exponent_bits, bool unsigned, "
        "bool narrow_range) -> Tensor"
    )
    _LIBRARY.impl("quantize_op", _fake_quantize, "CompositeExplicitAutograd")


class Calibrated(nn.Module):
    """A layer as Model Optimizer leaves it: float weights, and a quantizer before each operand."""

    def __init__(self, layer, bits=8, exponent_bits=0, narrow=False, largest_input=3.0):
        super().__init__()
        self.layer, self.format = layer, (bits, exponent_bits, False, narrow)
        axes = tuple(range(1, layer.weight.dim()))
        self.weight_amax = nn.Buffer(layer.weight.detach().abs().amax(axes, keepdim=True))
        self.input_amax = nn.Buffer(torch.tensor(largest_input))

    def forward(self, x):
        x, weight = (
            torch.ops.tensorrt.quantize_op(values, amax.detach(), *self.format)
            for values, amax in ((x, self.input_amax), (self.layer.weight, self.weight_amax))
        )
        return torch.func.functional_call(self.layer, {"weight": weight}, x)


def deep_network(width=64, depth=4, **options):
    """Enough levels that some tip when the values before them are rounded."""
    layers = [Calibrated(nn.Linear(width, width), **options)]
    for _ in range(depth - 1):
        layers += [nn.LayerNorm(width), Calibrated(nn.Linear(width, width), **options)]
    return nn.Sequential(*layers).eval()


def with_torchao(model, choose):
    """``choose`` picks a configuration from ``torchao.quantization``."""
    package = pytest.importorskip("torchao.quantization")
    package.quantize_(model.eval(), choose(package), lambda module, _: hasattr(module, "weight"))
    return model


def round_trip(x, scale=1 / 32, zero_point=0):
    levels = decomposed.quantize_per_tensor(x, scale, zero_point, *INT8)
    return decomposed.dequantize_per_tensor(levels, scale, zero_point, *INT8)
