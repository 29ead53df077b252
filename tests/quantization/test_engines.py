"""Each way of quantizing is one engine that is right, stays small, and says what kernels it got."""

import pytest
import torch
from torch import nn, randn
from torch.export import Dim
from torch.nn import functional

from compiler.settings.options import Settings
from tests.quantization.quantized_models import FP8, INT8, Calibrated, decomposed, with_torchao
from tests.support import Function, export, save
from trtviz.session.session import Session

WIDTH = 1024
OVERHEAD = 0.45
"""In bytes for each weight: scales, and the room that a plan keeps for each kernel."""


def built(path, **settings):
    with Session(path, Settings(require_full_compilation=True, **settings), in_process=True) as s:
        [engine] = s.build()
        assert not engine.fault, engine.message
        verification = s.verify()
        assert verification.passed, verification.outputs
        return engine


def square():
    return uneven(nn.Linear(WIDTH, WIDTH))


def uneven(layer):
    """Each row gets a scale of its own size, so that a scale along the wrong axis shows."""
    layer.weight.data *= torch.rand(WIDTH, 1) * 2 + 0.1
    return layer


def int4(ao, mapping="SYMMETRIC"):
    return ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(128), ao.MappingType[mapping])


SMALL = {
    "int8": (lambda: with_torchao(square(), lambda ao: ao.Int8WeightOnlyConfig()), 1, ("int8",)),
    "fp8": (lambda: with_torchao(square(), lambda ao: ao.Float8WeightOnlyConfig()), 1, ()),
    "int4": (lambda: with_torchao(square(), int4), 0.5, ("int4",)),
    "int4, zero points": (
        lambda: with_torchao(square(), lambda ao: int4(ao, "ASYMMETRIC")),
        0.5,
        (),
    ),
    "dynamic int8": (
        lambda: with_torchao(square(), lambda ao: ao.Int8DynamicActivationInt8WeightConfig()),
        1,
        ("int8", "int8"),
    ),
    "calibrated int8": (lambda: Calibrated(square()), 1, ("int8", "int8")),
    "calibrated fp8": (lambda: Calibrated(square(), exponent_bits=4), 1, ("fp8", "fp8")),
}


@pytest.mark.parametrize("name", SMALL)
def test_weights_stay_small(name):
    make, bytes_each, reads = SMALL[name]
    path = export(make(), randn(8, WIDTH))
    for precision in ("fp32", "fp16"):
        engine = built(path, precision=precision)
        assert engine.bytes / WIDTH**2 < bytes_each + OVERHEAD
        is_widened = (reads, precision) == (("int4",), "fp32")
        assert [product.reads for product in engine.quantized] == [() if is_widened else reads]


@pytest.mark.parametrize("name", ["int4", "fp8", "calibrated int8", "calibrated fp8"])
def test_in_bf16(name):
    built(export(SMALL[name][0](), randn(8, WIDTH)), precision="bf16")


@pytest.mark.parametrize("exported_in", [torch.float32, torch.float16])
@pytest.mark.parametrize(("exponent_bits", "dtype"), [(0, "int8"), (4, "fp8")])
def test_sums_of_levels_are_not_stored_in_fp16(exported_in, exponent_bits, dtype):
    """The kernel stores them in the product's dtype, and another scales them."""
    model = Calibrated(square(), exponent_bits=exponent_bits).to(exported_in)
    path = export(model, randn(2, 4, WIDTH).to(exported_in))
    assert [product.reads for product in built(path, precision="fp16").quantized] == [(dtype,) * 2]
    with Session(path, Settings(precision="fp16"), in_process=True) as session:
        assert session.partition().snapshot["linear"].value.dtype == "float32"


@pytest.mark.parametrize(
    "choose", [lambda ao: ao.Int8WeightOnlyConfig(), lambda ao: ao.Float8WeightOnlyConfig()]
)
def test_a_table_stays_small(choose):
    table = with_torchao(uneven(nn.Embedding(WIDTH, WIDTH)), choose)
    engine = built(export(table, torch.tensor([3, 900])))
    assert engine.bytes / WIDTH**2 < 1 + OVERHEAD
    assert [len(product.reads) for product in engine.quantized] == [1]


def test_a_decomposed_export_keeps_int4():
    model = with_torchao(nn.Linear(256, 8), int4)
    program = torch.export.export(model, (randn(8, 256),)).run_decompositions()
    engine = built(save(program), precision="fp16")
    assert [product.reads for product in engine.quantized] == [("int4",)]


@pytest.mark.parametrize(
    "choose",
    [
        lambda ao: ao.Int8DynamicActivationInt8WeightConfig(
            act_mapping_type=ao.MappingType.ASYMMETRIC
        ),
        lambda ao: ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(16)),
    ],
)
def test_scales_for_each_of_a_dynamic_number_of_tokens(choose):
    model = with_torchao(nn.Linear(32, 16), choose)
    built(export(model, randn(2, 5, 32), dynamic=({1: Dim("tokens", max=16)},)), precision="fp16")


def test_scales_that_pt2e_chooses_at_run_time():
    def round_trips(x):
        results = []
        for choose in (decomposed.choose_qparams, decomposed.choose_qparams_symmetric):
            for levels in (INT8, (0, 255, torch.uint8)):
                grid = (*choose.tensor(x, *levels[:2], 1e-5, levels[2]), *levels)
                rounded = decomposed.quantize_per_tensor.tensor(x, *grid)
                results += [rounded, decomposed.dequantize_per_tensor.tensor(rounded, *grid)]
        for choose in ("choose_qparams_per_token", "choose_qparams_per_token_asymmetric"):
            grid = (*getattr(decomposed, choose)(x, torch.int8), *INT8)
            rounded = decomposed.quantize_per_token(x, *grid)
            results += [rounded, decomposed.dequantize_per_token(rounded, *grid, torch.float32)]
        return results

    x = randn(5, 16) + 0.5
    x[1], x[2] = 0, x[2].abs()
    built(export(round_trips, x))


class Several(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        return [layer(x) for layer in self.layers]


@pytest.mark.parametrize(("exponent_bits", "reads"), [(0, ()), (4, ("fp8", "fp8"))])
def test_convolutions(exponent_bits, reads):
    layers = [
        nn.Conv2d(6, 16, 3, padding=1),
        nn.Conv2d(6, 6, 3, 2, groups=6),
        nn.Conv2d(6, 4, 3, dilation=2, groups=2, bias=False),
        nn.ConvTranspose2d(6, 4, 2, 2),
    ]
    model = Several(*(Calibrated(layer, exponent_bits=exponent_bits) for layer in layers))
    engine = built(export(model, randn(2, 6, 8, 8)))
    assert engine.quantized[0].reads == reads


@pytest.mark.parametrize(("rank", "kind"), [(1, nn.Conv1d), (3, nn.Conv3d)])
def test_fp8_convolutions_of_other_ranks(rank, kind):
    built(export(Calibrated(kind(4, 8, 3), exponent_bits=4), randn(1, 4, *[5] * rank)))


def test_odd_formats_and_empty_ranges():
    dead = nn.Linear(15, 7)
    nn.init.zeros_(dead.weight[2])
    model = Several(
        Calibrated(dead, narrow=True, largest_input=1.0),
        Calibrated(dead, exponent_bits=4),
        Calibrated(nn.Linear(15, 6), bits=4),
        Calibrated(nn.Linear(15, 6), bits=12),
    )
    built(export(model, randn(3, 15)))


def test_operands_that_no_kernel_takes_together():
    levels, scales = torch.randint(-128, 128, (16, 32), dtype=torch.int8), torch.rand(16, 2) / 50

    def mixed(x):
        grouped = decomposed.dequantize_per_channel_group(
            levels, scales, None, -128, 127, torch.int8, 16, torch.float32
        )
        signed = levels.float() * (scales[:, :1] - 0.01)
        unsigned = (levels.view(torch.uint8).int() - 100).float() * scales[:, 1:]
        in_fp8 = x.clamp(-448, 448).to(FP8).float()
        rounded = in_fp8, torch.fake_quantize_per_tensor_affine(x, 0.03, 0, -128, 127)
        return [functional.linear(a, w) for a in rounded for w in (grouped, signed, unsigned)]

    assert len(built(export(mixed, randn(4, 32))).quantized) == 6


def test_a_scaled_product_in_fp8():
    weight, scale = (randn(16, 32) * 100).to(FP8), torch.tensor(0.01)

    def product(x):
        own = x.abs().amax() / 448
        levels = (x / own).clamp(-448, 448).to(FP8)
        return torch._scaled_mm(levels, weight.t(), own, scale, out_dtype=torch.float32)

    [product] = built(export(product, randn(16, 32))).quantized
    assert product.reads == ("fp8", "fp8")


def test_packed_weights():
    nibbles = torch.randint(16, (32, 64), dtype=torch.int32)
    tiles, pairs = torch.ops.aten._convert_weight_to_int4pack_for_cpu(nibbles, 1), randn(2, 32, 2)
    pairs[0, 0, 0] = 0
    levels, scales = torch.randint(-128, 128, (32, 64), dtype=torch.int8), torch.rand(32)

    def products(x):
        return (
            torch.ops.aten._weight_int4pack_mm_for_cpu(x, tiles, 32, pairs),
            torch.ops.aten._weight_int8pack_mm(x, levels, scales),
        )

    assert len(built(export(Function(products), randn(4, 64))).quantized) == 2


def test_bytes_that_feed_no_product_are_folded():
    mask = torch.ones(4, 4, dtype=torch.uint8).tril()
    with Session(export(lambda x: (x * mask.float()) @ x, randn(4, 4)), in_process=True) as session:
        assert [node.short_op for node in session.partition().snapshot.ops] == ["mul", "matmul"]


@pytest.mark.parametrize(("recipe", "dtype"), [("INT8", "int8"), ("FP8", "fp8")])
def test_model_optimizer_itself(recipe, dtype):
    package = pytest.importorskip("modelopt.torch.quantization")
    model, x = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 16)).eval(), randn(4, 32)
    package.quantize(model, getattr(package, f"{recipe}_DEFAULT_CFG"), lambda model: model(x))
    with torch.no_grad(), package.utils.export_torch_mode():
        path = export(model, x)
    assert [product.reads for product in built(path).quantized] == [(dtype, dtype)] * 2
