"""One layer per row, with a result worked out on paper or by the matching PyTorch operator."""

from dataclasses import dataclass
from math import inf, nan
from typing import Any

import torch
from torch import tensor
from torch.nn import functional

from tests.runtime.emulator_network import Constant, Dynamic, Weights, trt


@dataclass
class Case:
    expected: Any
    kind: str
    arguments: tuple[Any, ...]
    settings: dict[str, Any]


def case(expected: Any, kind: str, *arguments: Any, **settings: Any) -> Case:
    return Case(expected, kind, arguments, settings)


def noise(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


Binary, Unary, Activation = trt.ElementWiseOperation, trt.UnaryOperation, trt.ActivationType
Reduce, Sample, Gather, Scatter = (
    trt.ReduceOperation,
    trt.SampleMode,
    trt.GatherMode,
    trt.ScatterMode,
)
Matrix, Pool, Pad, Mix = (
    trt.MatrixOperation,
    trt.PoolingType,
    trt.PaddingMode,
    trt.InterpolationMode,
)
Map, Round = trt.ResizeCoordinateTransformation, trt.ResizeRoundMode
LINSPACE, SOFTMAX = trt.FillOperation.LINSPACE, trt.AttentionNormalizationOp.SOFTMAX

ROW = tensor([1.0, 2, 3])
GRID = tensor([[1.0, 2, 3], [4, 5, 6]])
LINE = tensor([[[[1.0, 2, 3, 4, 5]]]])
CUBE, IMAGE, VOLUME = noise(2, 3, 4), noise(2, 4, 5, 6), noise(1, 2, 4, 5, 3)
KERNEL, BIAS, GAIN = noise(4, 2, 3, 2), noise(4), noise(1, 4, 1, 1)
QUERY, KEY, MASK = noise(1, 4, 3, 8), noise(1, 2, 5, 8), noise(1, 1, 3, 5)
ONES = Weights("kernel", torch.ones(2))


def line(*values: float) -> torch.Tensor:
    return tensor([[[values]]], dtype=torch.float32)


def attend(**options: Any) -> torch.Tensor:
    return functional.scaled_dot_product_attention(
        QUERY, KEY, KEY, scale=1, enable_gqa=True, **options
    )


# fmt: off
RESULTS = [
    case(GRID, "constant", (2, 3), Weights("weights", GRID.flatten())),
    case(GRID, "identity", GRID),
    case([2, 3], "shape", Dynamic(GRID)),
    case([-1, 1, 2**63 - 1, -(2**63), 0], "cast", tensor([-1.7, 1.7, inf, -inf, nan]), trt.int64),
    case([False, True], "cast", tensor([0, 0.5]), trt.bool),
    case([-3, 3], "elementwise", tensor([-7, 7]), tensor([2]), Binary.DIV),
    case([-4, 3], "elementwise", tensor([-7, 7]), tensor([2]), Binary.FLOOR_DIV),
    case([10.0], "elementwise", tensor([1.0]), tensor([0.1]), Binary.FLOOR_DIV),
    case([2**60 + 1], "elementwise", tensor([2**60]), tensor([1]), Binary.SUM),
    case([True, False], "elementwise", tensor([False, True]), tensor([True]), Binary.XOR),
    case([True, False, False], "elementwise", ROW.half(), tensor([2.0]).half(), Binary.LESS),
    case(tensor([inf]).half(), "elementwise", *[tensor([300.0]).half()] * 2, Binary.PROD),
    case(tensor([256.0]).bfloat16(), "elementwise", *tensor([[256.0], [1]]).bfloat16(), Binary.SUM),
    case([0.0, 2, 2], "unary", tensor([0.5, 1.5, 2.5]), Unary.ROUND),
    case(1 / ROW, "unary", ROW, Unary.RECIP),
    case([False], "unary", tensor([True]), Unary.NOT),
    case(functional.selu(CUBE), "activation", CUBE, Activation.SELU),
    case(functional.elu(CUBE, 2.0), "activation", CUBE, Activation.ELU, alpha=2),
    case(functional.softplus(CUBE, 2), "activation", CUBE, Activation.SOFTPLUS, alpha=0.5, beta=2),
    case([1.5, 2, 2.5], "activation", ROW, Activation.CLIP, alpha=1.5, beta=2.5),
    case([0.0, 0, 3], "activation", ROW, Activation.THRESHOLDED_RELU, alpha=2),
    case([-1.0, 3], "parametric_relu", tensor([-2.0, 3]), tensor([0.5])),
    case([1.0, 0, 3], "select", ROW != 2, ROW, tensor([0.0])),

    case([6.0, 15], "reduce", GRID, Reduce.SUM, 0b10, False),
    case([[720.0]], "reduce", GRID, Reduce.PROD, 0b11, True),
    case(CUBE.amax((0, 2)), "reduce", CUBE, Reduce.MAX, 0b101, False),
    case(tensor([6e4]).half(), "reduce", tensor([6e4, 6e4]).half(), Reduce.AVG, 1, True),
    case(tensor(6).int(), "reduce", ROW.int(), Reduce.SUM, 1, False),
    case([-inf], "reduce", torch.empty(0), Reduce.MAX, 1, True),
    case(CUBE.softmax(1), "softmax", CUBE, axes=0b10),
    case(([[3.0, 2]], tensor([[2, 1]]).int()), "topk", ROW[None], trt.TopKOperation.MAX, 2, 0b10),
    case(([[1.0]], tensor([[0]]).int()), "topk", ROW[None], trt.TopKOperation.MIN, 2, 0b10,
         input_1=Constant(1)),
    case([1.0, 3, 6], "cumulative", ROW, Constant(0), trt.CumulativeOperation.SUM, False, False),
    case([5.0, 3, 0], "cumulative", ROW, Constant(0), trt.CumulativeOperation.SUM, True, True),

    case([1.0, 4, 2, 5, 3, 6], "shuffle", GRID, first_transpose=(1, 0), reshape_dims=(-1,)),
    case(CUBE.flatten(1).T, "shuffle", CUBE, reshape_dims=(0, -1), second_transpose=(1, 0)),
    case(tensor(1.0), "shuffle", ROW[:1], reshape_dims=()),
    case(torch.empty(3, 0), "shuffle", torch.empty(0, 2), zero_is_placeholder=False,
         input_1=tensor([3, 0])),
    case(LINE[0, :, 0], "squeeze", LINE, Constant([0, -2])),
    case(ROW[None, :, None], "unsqueeze", ROW, Constant([-1, 0])),
    case([1.0, 2, 3, 1], "concatenation", [ROW, ROW[:1]], axis=0),
    case(line(0, 1, 2, 3), "padding_nd", LINE, (0, 1), (0, -2)),
    case([[6.0, 4], [6, 4]], "slice", GRID, (1, 2), (2, 2), (0, -2)),
    case([[1.0, 3], [4, 6]], "slice", GRID, (0,), (2,), (2,), axes=(1,)),
    case([[2.0], [5]], "slice", GRID, (), (), (), input_1=tensor([1]), input_2=tensor([1]),
         input_3=tensor([1]), input_5=Constant([-1])),
    case(torch.empty(0), "slice", ROW, (3,), (0,), (1,)),
    case([2.0, 3, 1, 2, 3, 1], "slice", ROW, (-2,), (6,), (1,), mode=Sample.WRAP),
    case([1.0, 1, 1, 2, 3, 3], "slice", ROW, (-2,), (6,), (1,), mode=Sample.CLAMP),
    case([3.0, 2, 1, 2, 3, 2], "slice", ROW, (-2,), (6,), (1,), mode=Sample.REFLECT),
    case([9.0, 2, 9], "slice", ROW, (-1,), (3,), (2,), mode=Sample.FILL, input_4=tensor(9.0)),

    case([3.0, 1, 0, 0], "gather", ROW, tensor([-1, 0, 3, -4]), 0),
    case([2.0, 5], "gather", GRID, tensor(1), 1),
    case(CUBE[:, tensor([[2, 0]])], "gather", CUBE, tensor([[2, 0]]), 1),
    case([[3.0], [4]], "gather", GRID, tensor([[2], [0]]), 1, num_elementwise_dims=1),
    case([[3.0, 1], [5, 5]], "gather_v2", GRID, tensor([[2, 0], [1, 1]]), Gather.ELEMENT, axis=1),
    case([6.0, 2], "gather_v2", GRID, tensor([[1, 2], [0, 1]]), Gather.ND),
    case([[4.0, 5, 6], [0, 0, 0]], "gather_v2", GRID, tensor([[1], [2]]), Gather.ND),
    case([3.0, 4], "gather_v2", GRID, tensor([[2], [0]]), Gather.ND, num_elementwise_dims=1),
    case([[1.0, 2, 8], [9, 5, 6]], "scatter", GRID, tensor([[2], [0]]), tensor([[8.0], [9]]),
         Scatter.ELEMENT, axis=1),
    case([[1.0, 2, 3], [1, 2, 3]], "scatter", GRID, tensor([[1]]), ROW[None], Scatter.ND),
    case([[7, 5, 5], [5, 7, 5]], "one_hot", tensor([0, -1, 2]), tensor([5, 7]), Constant(2), 0),
    case(tensor([[1, 1], [1, 2]]).int(), "non_zero", GRID > 4),
    case([1.0, 1.5, 2], "fill", (3,), LINSPACE, trt.float32, alpha=1.0, beta=0.5),
    case([[1, 2], [11, 12]], "fill", (1,), LINSPACE, trt.int64, input_0=tensor([2, 2]),
         input_1=tensor(1), input_2=tensor([10, 1])),

    case([[14.0, 32], [32, 77]], "matrix_multiply", GRID, Matrix.NONE, GRID, Matrix.TRANSPOSE),
    case([14.0, 32], "matrix_multiply", GRID, Matrix.NONE, ROW, Matrix.VECTOR),
    case([14.0, 32], "matrix_multiply", ROW, Matrix.VECTOR, GRID, Matrix.TRANSPOSE),
    case([14.0, 77], "matrix_multiply", GRID, Matrix.VECTOR, GRID, Matrix.VECTOR),
    case([14.0, 32], "einsum", [GRID, ROW], "ij,j->i"),
    case(attend(is_causal=True), "attention", QUERY, KEY, KEY, SOFTMAX, True),
    case(attend(attn_mask=MASK), "attention", QUERY, KEY, KEY, SOFTMAX, False, mask=MASK),
    case(attend(attn_mask=MASK > -1), "attention", QUERY, KEY, KEY, SOFTMAX, False, mask=MASK > -1),

    case(functional.conv2d(IMAGE, KERNEL, BIAS, (2, 1), (1, 0), (1, 2), 2), "convolution_nd",
         IMAGE, 4, (3, 2), Weights("kernel", KERNEL), Weights("bias", BIAS), stride_nd=(2, 1),
         padding_nd=(1, 0), dilation_nd=(1, 2), num_groups=2),
    case(functional.conv3d(VOLUME, KERNEL[..., None], BIAS), "convolution_nd", VOLUME, 4,
         (3, 2, 1), trt.Weights(), input_1=KERNEL[..., None], input_2=BIAS),
    case(line(3, 5, 7, 9, 5), "convolution_nd", LINE, 1, (1, 2), ONES, padding_mode=Pad.SAME_UPPER),
    case(line(1, 3, 5, 7, 9), "convolution_nd", LINE, 1, (1, 2), ONES, padding_mode=Pad.SAME_LOWER),
    case(functional.conv_transpose2d(IMAGE, KERNEL, BIAS, 2, 1, 1, 2), "deconvolution_nd", IMAGE,
         4, (3, 2), Weights("kernel", KERNEL), Weights("bias", BIAS), stride_nd=(2, 2),
         pre_padding=(1, 1), post_padding=(0, 0), num_groups=2),
    case(line(1, 3, 5, 7, 9), "deconvolution_nd", LINE, 1, (1, 2), ONES,
         padding_mode=Pad.SAME_UPPER),
    case(functional.max_pool3d(VOLUME, 2, 1, 1), "pooling_nd", VOLUME, Pool.MAX, (2, 2, 2),
         padding_nd=(1, 1, 1)),
    case(line(1, 3, 5, -inf), "pooling_nd", LINE, Pool.MAX, (1, 2), stride_nd=(1, 2),
         padding_nd=(0, 1), padding_mode=Pad.EXPLICIT_ROUND_UP),
    case(line(1.5, 3, 4.5), "pooling_nd", LINE, Pool.AVERAGE, (1, 3), stride_nd=(1, 2),
         padding_nd=(0, 1)),
    case(functional.avg_pool2d(IMAGE, 3, 2, 1, ceil_mode=True), "pooling_nd", IMAGE, Pool.AVERAGE,
         (3, 3), stride_nd=(2, 2), padding_nd=(1, 1), padding_mode=Pad.EXPLICIT_ROUND_UP,
         average_count_excludes_padding=False),

    case((IMAGE * GAIN + BIAS[:, None, None]), "scale", IMAGE, trt.ScaleMode.CHANNEL,
         Weights("shift", BIAS), Weights("scale", GAIN)),
    case(functional.layer_norm(CUBE, (4,), BIAS, BIAS), "normalization_v2", CUBE,
         BIAS[None, None], BIAS[None, None], 0b100),
    case(functional.group_norm(IMAGE, 2, GAIN.flatten(), GAIN.flatten()), "normalization_v2",
         IMAGE, GAIN, GAIN, 0b1100, num_groups=2),
    case(functional.group_norm(IMAGE, 2, *[GAIN.flatten()[[0, 0, 1, 1]]] * 2), "normalization",
         IMAGE, GAIN[:, :2], GAIN[:, :2], 0b1100, num_groups=2),
    case(LINE / (2 + LINE**2), "lrn", LINE, 3, 3.0, 1.0, 2.0),

    case(functional.interpolate(IMAGE, (7, 4)), "resize", IMAGE, shape=(2, 4, 7, 4)),
    case(functional.interpolate(IMAGE, (7, 4), mode="bilinear", align_corners=True), "resize",
         IMAGE, input_1=tensor([2, 4, 7, 4]), resize_mode=Mix.LINEAR,
         coordinate_transformation=Map.ALIGN_CORNERS),
    case(functional.interpolate(IMAGE, (10, 3), mode="bicubic"), "resize", IMAGE,
         scales=[1, 1, 2, 0.5], resize_mode=Mix.CUBIC, coordinate_transformation=Map.HALF_PIXEL),
    case(functional.interpolate(IMAGE, (10, 12), mode="bicubic", antialias=True), "resize", IMAGE,
         scales=[1, 1, 2, 2], resize_mode=Mix.CUBIC, coordinate_transformation=Map.HALF_PIXEL,
         cubic_coeff=-0.5, exclude_outside=True),
    case(line(1, 4), "resize", LINE, shape=(1, 1, 1, 2), nearest_rounding=Round.HALF_UP),
    case(line(1, 3), "resize", LINE, shape=(1, 1, 1, 2), nearest_rounding=Round.HALF_DOWN),
    case(line(1), "resize", LINE, shape=(1, 1, 1, 1), coordinate_transformation=Map.HALF_PIXEL,
         selector_for_single_pixel=trt.ResizeSelector.UPPER),
    case(line(3, 5), "grid_sample", LINE, tensor([[[[0.0, 0], [2, 0]]]]), sample_mode=Sample.CLAMP),

    case(tensor([0, 2, 127], dtype=torch.int8), "quantize", tensor([1.0, 3, 999]), Constant(2.0),
         trt.int8),
    case(tensor([16.0, 448]).to(torch.float8_e4m3fn), "quantize", tensor([17.0, 999]),
         Constant(1.0), trt.fp8),
    case([[1.0, 2, 3], [8, 10, 12]], "dequantize", GRID.to(torch.int8), Constant([1.0, 2]),
         trt.float32, axis=0),
]

ERRORS = [
    case("out of bounds", "slice", Dynamic(ROW), (1,), (3,), (1,)),
    case("changes the volume", "shuffle", Dynamic(GRID), reshape_dims=(4, -1)),
    case("not 1", "squeeze", Dynamic(GRID), Constant([0])),
    case("ranks differ", "elementwise", GRID, ROW, Binary.SUM),
    case("ranks differ", "matrix_multiply", CUBE, Matrix.NONE, noise(4, 2), Matrix.NONE),
    case("do not broadcast", "elementwise", Dynamic(ROW), ROW[:2], Binary.SUM),
    case("mixed dtypes", "elementwise", ROW, ROW.half(), Binary.SUM),
    case("mixed dtypes", "select", ROW > 1, ROW, ROW.int()),
    case("mixed dtypes", "convolution_nd", LINE.half(), 1, (1, 2), ONES),
    case("division by zero", "elementwise", tensor([1]), tensor([0]), Binary.DIV),
    case("overflows", "elementwise", tensor([-(2**63)]), tensor([-1]), Binary.DIV),
    case("TensorRT rejects", "unary", ROW.int(), Unary.EXP),
    case("negative index", "gather", Dynamic(ROW), tensor([-1]), 0),
    case("out of range", "scatter", ROW, tensor([3]), ROW[:1], Scatter.ELEMENT),
    case("one element", "scatter", ROW, tensor([0, 0]), ROW[:2], Scatter.ELEMENT),
    case("at most 3", "topk", Dynamic(GRID), trt.TopKOperation.MAX, 4, 0b10),
    case("scale per group", "normalization", IMAGE, GAIN, GAIN, 0b1100, num_groups=2),
    case("assertion failed: too long", "assertion", tensor(False), "too long"),
    case("does not know", "reverse_sequence", GRID, tensor([1, 1, 1]).int()),
]
# fmt: on
