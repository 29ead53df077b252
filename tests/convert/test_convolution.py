import pytest
import torch
from torch import nn, randn
from torch.nn import functional

from compiler.device.kernels import kernels_in
from compiler.engine.builder import build_engine
from tests.convert.layer_cases import ANY, Each, check, check_resizable, reason_for
from tests.support import layer_kinds, sole_source

CONVOLUTIONS = [
    {"kernel_size": 3},
    {"kernel_size": 3, "stride": 2, "padding": 1, "bias": False},
    {"kernel_size": 2, "padding": "same"},
    {"kernel_size": 4, "padding": "same", "dilation": 3, "groups": 2},
    {"kernel_size": 1, "padding": "valid", "groups": 4},
    {"kernel_size": 1, "padding": 2},
]
TRANSPOSED = [
    {"kernel_size": 2, "stride": 2},
    {"kernel_size": 3, "stride": 2, "padding": 1, "output_padding": 1, "groups": 2},
    {"kernel_size": 2, "stride": 3, "output_padding": 2},
    {"kernel_size": 3, "dilation": 2, "padding": 1, "bias": False},
    {"kernel_size": 1, "stride": 2},
    {"kernel_size": 3, "stride": 2, "dilation": 2},
    {"kernel_size": 2, "stride": 3, "dilation": 2, "padding": 1, "output_padding": 2, "groups": 2},
]


def every_convolution(count):
    plain, transposed = getattr(nn, f"Conv{count}d"), getattr(nn, f"ConvTranspose{count}d")
    return Each(
        *(plain(4, 8, **settings) for settings in CONVOLUTIONS),
        *(transposed(4, 6, **settings) for settings in TRANSPOSED),
    )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
class TestEverySetting:
    @pytest.mark.parametrize("count", [1, 2, 3])
    def test_batched(self, count):
        check(every_convolution(count), randn(2, 4, *(5, 6, 7)[:count]))

    @pytest.mark.parametrize("count", [1, 2])
    def test_unbatched_in_fp16(self, count):
        check(every_convolution(count).half(), randn(4, *(5, 6)[:count]).half())

    @pytest.mark.parametrize("count", [1, 2, 3])
    def test_bf16(self, count):
        check(every_convolution(count).bfloat16(), randn(2, 4, *(5, 6, 7)[:count]).bfloat16())

    @pytest.mark.parametrize("count", [1, 3])
    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
    def test_cast_afterwards(self, count, dtype):
        model = every_convolution(count)
        model.register_forward_hook(lambda _, given, results: [y.to(dtype) for y in results])
        x = randn(2, 4, *(5, 6, 7)[:count])
        check(model, x)
        names = [kernel.name for kernel in kernels_in(build_engine(sole_source(model, x)).plan)]
        assert "__myl_DecoCast" not in names, "it could not be loaded"

    def test_dynamic(self):
        check_resizable(every_convolution(2), (2, 4, 8, 9), [0, 2, 3], (3, 4, 11, 6))


def test_weights_that_are_inputs():
    def convolve(x, weight, bias):
        return (
            functional.conv2d(x, weight, bias, stride=(1, 2), padding=(0, 1)),
            functional.conv1d(x[0], weight[..., 0], bias),
            functional.conv_transpose2d(x, weight, bias, stride=2),
            functional.conv_transpose2d(x, weight, bias, stride=4, output_padding=(0, 3)),
            torch.convolution(x, weight, None, [1], [0], [1], False, [0], 1),
        )

    check(convolve, randn(2, 4, 4, 6), randn(4, 4, 3, 2), randn(4))


def test_a_dynamic_kernel_is_declined():
    reason = reason_for(functional.conv1d, randn(1, 2, 9), randn(2, 2, 3), dynamic=({}, {2: ANY}))
    assert reason.code == "shape"


def test_an_infinity_reaches_only_its_own_taps_of_a_strided_and_dilated_deconvolution():
    x = randn(1, 2, 5, 5)
    x[0, 0, 2, 2] = torch.inf
    check(nn.ConvTranspose2d(2, 2, 3, stride=(2, 1), dilation=(1, 3)), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("bias", [True, False])
def test_patches_of_an_image_are_a_matrix_product(dtype, bias):
    model = nn.Conv2d(3, 24, (16, 8), (16, 8), bias=bias).to(dtype)
    for x in (randn(2, 3, 32, 40, dtype=dtype), randn(3, 16, 8, dtype=dtype)):
        assert "CONVOLUTION" not in layer_kinds(model, x)
        check(model, x)


def test_patches_with_a_dynamic_batch():
    check_resizable(Each(nn.Conv2d(3, 24, 8, 8)), (2, 3, 16, 24), [0], (5, 3, 16, 24))


STEMS = [
    (3, {"kernel_size": 7, "stride": 2, "padding": 3, "bias": False}),
    (3, {"kernel_size": 11, "stride": 4, "padding": 2}),
    (3, {"kernel_size": 7, "stride": 7}),
    (1, {"kernel_size": (2, 6), "padding": "same"}),
    (2, {"kernel_size": 8, "stride": (8, 3)}),
    (4, {"kernel_size": (1, 5), "padding": (1, 0)}),
]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(("channels", "settings"), STEMS)
def test_wide_windows_on_few_channels_become_one_column(channels, settings, dtype):
    model, x = nn.Conv2d(channels, 16, **settings).to(dtype), randn(2, channels, 30, 33).to(dtype)
    assert {"GATHER", "CONVOLUTION"} <= set(layer_kinds(model, x))
    spoilt = x.clone()
    spoilt[0, 0, 9, 12], spoilt[1, 0, 0, -1] = torch.nan, torch.nan
    check(model, x, also=[(spoilt,)])


def test_a_stem_with_dynamic_sizes():
    model = Each(nn.Conv2d(3, 8, 7, 2, 3))
    check_resizable(model, (2, 3, 16, 24), [0], (5, 3, 16, 24))
    check_resizable(model, (2, 3, 16, 24), [2, 3], (2, 3, 21, 19))


@pytest.mark.parametrize("settings", [{"dilation": 2}, {"groups": 3}])
def test_other_wide_windows_are_left_as_they_are(settings):
    model, x = nn.Conv2d(3, 6, 8, 8, **settings), randn(2, 3, 32, 32)
    assert layer_kinds(model, x).count("CONVOLUTION") == 1 and "GATHER" not in layer_kinds(model, x)
    check(model, x)
