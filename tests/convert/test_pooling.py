from functools import partial

import pytest
import torch
from torch import randn
from torch.nn import functional

from tests.convert.elementwise_support import check_table
from tests.convert.layer_cases import Each, check, check_resizable

SHAPES = {1: (2, 3, 11), 2: (2, 3, 7, 10), 3: (1, 2, 5, 6, 7)}
WINDOWS = [
    {"kernel_size": 2},
    {"kernel_size": 3, "stride": 2, "padding": 1},
    {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True},
    {"kernel_size": 2, "stride": 2, "padding": 1, "ceil_mode": True},  # a last window is dropped
    {"kernel_size": 2, "stride": 3, "ceil_mode": True},
]


def pools(name, count, variants):
    return [partial(getattr(functional, f"{name}{count}d"), **variant) for variant in variants]


def fixed_windows(count):
    averages = [w | {"count_include_pad": counts} for w in WINDOWS for counts in (True, False)]
    if count > 1:
        averages += [window | {"divisor_override": 5} for window in WINDOWS[1:3]]
    maxima = [*WINDOWS, WINDOWS[2] | {"dilation": 2}]
    return Each(*pools("avg_pool", count, averages), *pools("max_pool", count, maxima))


def adaptive(count):
    targets = [{"output_size": target} for target in (1, 3, (1, 5, 9)[-count:], (7, 2, 1)[:count])]
    return Each(
        *pools("adaptive_avg_pool", count, targets), *pools("adaptive_max_pool", count, targets)
    )


def with_indices(count):
    windows = [*WINDOWS[:3], WINDOWS[2] | {"dilation": 2}]
    return Each(
        *pools("max_pool", count, [window | {"return_indices": True} for window in windows]),
        *pools("adaptive_max_pool", count, [{"output_size": 3, "return_indices": True}]),
    )


@pytest.mark.parametrize("count", SHAPES)
@pytest.mark.parametrize("family", [fixed_windows, adaptive])
def test_pooling(family, count):
    check(family(count), randn(SHAPES[count]))


@pytest.mark.parametrize("family", [fixed_windows, adaptive, with_indices])
def test_unbatched_in_fp16(family):
    check(family(2), randn(SHAPES[2][1:]).half())


@pytest.mark.parametrize("family", [fixed_windows, adaptive])
def test_dynamic(family):
    # With ceil_mode, export assumes that each length keeps its remainder by the stride.
    check_resizable(family(2), (2, 3, 12, 13), [0, 2, 3], (3, 3, 18, 7), (2, 3, 6, 19))


@pytest.mark.parametrize("count", SHAPES)
def test_indices_among_ties_and_infinities(count):
    ties = torch.randint(3, SHAPES[count]).float()
    check(with_indices(count), ties, also=[(ties.log() - ties.log().max(),), (ties - torch.inf,)])


def test_a_window_beyond_the_limit_of_the_layer():
    overhanging = [{"kernel_size": 640, "ceil_mode": True, "padding": p} for p in (0, 2)]
    check(Each(*pools("avg_pool", 2, overhanging)), randn(1, 4, 7, 7))
    wide = [{"kernel_size": size, "stride": 6, "padding": (0, 2)} for size in (320, (1, 257), 256)]
    check(Each(*pools("avg_pool", 2, wide), *pools("max_pool", 2, wide)), randn(1, 2, 330, 324) + 1)


def test_the_index_of_a_nan():
    x = randn(SHAPES[2])
    check(with_indices(2), x.masked_fill(x > 1, torch.nan))


def with_nan_and_infinities(shape):
    x = randn(shape)
    x = x.masked_fill(x.abs() < 0.1, torch.nan)
    return torch.where(x.abs() > 1, x * torch.inf, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("count", SHAPES)
def test_nan_passes_through_max_pooling(count, dtype):
    even = {"output_size": (1, 2, 3)[-count:]}
    parts = [*pools("max_pool", count, WINDOWS[:3]), *pools("adaptive_max_pool", count, [even])]
    table = {
        index: lambda x, part=part: (part(x), part(x.relu()), part(x[0]))
        for index, part in enumerate(parts)
    }
    check_table(table, with_nan_and_infinities((2, 4, *(5, 6, 9)[-count:])).to(dtype))


def test_integers():
    check(Each(*pools("max_pool", 2, WINDOWS[:2])), torch.randint(-9, 0, SHAPES[2]))
