"""Reductions, scans, sorting and searching: ties, NaN, rank 0, empty and dynamic axes."""

import math

import pytest
import torch
from torch.export import Dim

from tests.convert.elementwise_support import check_table
from tests.support import check_converts

DTYPES = [torch.float32, torch.float16, torch.int64, torch.uint8, torch.bool]


def along(names, dim, **options):
    def call(name):
        return lambda x: getattr(torch, name)(x, dim=dim, **options)

    return {f"{name} along {dim} {options}": call(name) for name in names.split()}


def overall(names):
    return {name: getattr(torch, name) for name in names.split()}


def tied(*shape, dtype=torch.float32):
    return torch.randint(0, 3, shape).to(dtype)


def with_special_values():
    nan, inf = math.nan, math.inf
    rows = [[1, nan, 3, nan, 0], [inf, 2, inf, -inf, 1], [-inf] * 5, [nan, inf, 0, -inf, -1]]
    return torch.tensor(rows)


TOTALS = "sum nansum prod any all"
EXTREMES = "amax amin max min aminmax"
SCANS = "cumsum cumprod cummax cummin"
MOMENTS = "mean nanmean var std var_mean logsumexp"


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_with_ties(dtype):
    names = f"{TOTALS} {EXTREMES}" + " argmax argmin" * (dtype != torch.bool)
    table = {**along(names, -1), **along(names, 0, keepdim=True), **overall(names)}
    table |= along(f"{SCANS} count_nonzero", 1) | along("sort", 1, stable=True)
    check_table(table, tied(3, 5, dtype=dtype))


def test_extremes_with_nan_and_inf():
    names = f"{TOTALS} {EXTREMES} argmax argmin logsumexp mean nanmean {SCANS} logcumsumexp"
    check_table(along(names, 1), with_special_values())


def test_sorting_puts_nan_last():
    table = along("sort", 1, stable=True) | along("sort", 1, stable=True, descending=True)
    table["values"] = lambda x: [x.topk(2)[0], x.topk(2, largest=False)[0], x.kthvalue(4)[0]]
    table["medians"] = lambda x: [x.median(1)[0], x.nanmedian(1)[0], x.median(), x.nanmedian()]
    largest = torch.finfo(torch.float32).max
    at_the_limit = torch.tensor([[math.nan, math.inf, largest, 0, -largest]] * 4)
    check_table(table, with_special_values(), also=[(at_the_limit,)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_sorting_tells_apart_the_values_at_both_ends_of_the_range(dtype):
    top = torch.tensor(torch.finfo(dtype).max, dtype=dtype)
    second = top.nextafter(-top)
    row = [top, second, math.nan, math.inf, -second, -top, -math.inf, 0, math.nan, math.inf]
    x = torch.tensor([row, row[::-1]], dtype=dtype)
    table = along("sort", 1, stable=True) | along("sort", 1, stable=True, descending=True)
    table["topk"] = lambda x: [x.topk(k, largest=way)[0] for k in (3, 9) for way in (True, False)]
    table["places"] = lambda x: (x.topk(6)[1][:, 4:], x.kthvalue(6)[1])
    check_table(table, x)


@pytest.mark.parametrize("length", [40, 700, 3840])
def test_sorting_is_stable(length):
    table = along("sort", 1, stable=True) | along("sort", 1, stable=True, descending=True)
    check_table(table, tied(2, length))


def test_int64_totals_and_order_are_exact():
    x = torch.tensor([[2**60 + 1, 2**60, -(2**60) - 1, 2**60 + 2, 7]])
    check_table(along("sum cumsum max min sort", 1), x)


def test_rank_0():
    names = f"{TOTALS} {EXTREMES} {SCANS} argmax mean logsumexp sort median softmax log_softmax"
    check_table(along(names, 0) | along(names, -1), torch.tensor(1.5))


def test_an_empty_axis():
    table = along(f"{TOTALS} mean logsumexp count_nonzero norm", 1) | overall(TOTALS)
    check_table(table, torch.zeros(2, 0, 3))


def test_halves_are_summed_in_fp32():
    table = along("mean var logsumexp norm", 0) | {"sum": lambda x: (x - 299).sum()}
    table["cumsum"] = lambda x: (x - 299).cumsum(0)
    check_table(table, torch.full((5000,), 300, dtype=torch.float16))


def test_moments_and_norms():
    table = along(MOMENTS, (0, 2)) | along("var std", 1, correction=0, keepdim=True)
    for order in (0, 1, 2, 3.5, -1, math.inf, -math.inf):
        table[f"norm {order}"] = lambda x, order=order: torch.linalg.vector_norm(x, order, 1)
    table["cdist"] = lambda x: (torch.cdist(x, x[0]), torch.cdist(x, x, p=1))
    check_table(table, torch.randn(2, 3, 4) + 100)


def test_a_dynamic_axis():
    table = along(f"{TOTALS} {EXTREMES} {MOMENTS} {SCANS} argmax sort", 1) | overall("argmin")
    table["topk"] = lambda x: x.topk(2)
    table["searchsorted"] = lambda x: torch.searchsorted(x.sort().values, x)
    others = [(torch.randn(2, length),) for length in (2, 9)]
    check_table(table, torch.randn(2, 5), dynamic=[{1: Dim("n", min=2, max=9)}], also=others)


def test_searching():
    table = {
        "left": lambda x, edges: torch.bucketize(x, edges),
        "right": lambda x, edges: torch.searchsorted(edges, x, side="right", out_int32=True),
        "number": lambda x, edges: torch.searchsorted(edges, 1),
        "isin": lambda x, edges: (torch.isin(x, edges), torch.isin(x, 2, invert=True)),
    }
    check_table(table, with_special_values(), torch.tensor([0.0, 1, 1, 2]))


def test_top_k_of_a_long_axis():
    check_table({"topk": lambda x: x.topk(5)}, torch.randn(50_000))


def test_unrolled_ops_on_an_axis_with_no_bound():
    table = along("cummax cumprod logcumsumexp", 0)
    table["search"] = lambda x: torch.bucketize(x, x.cummax(0)[0])
    others = [(1 + torch.randn(length) / 100,) for length in (16, 17, 257)]
    check_table(table, torch.rand(300), dynamic=[{0: Dim("n")}], also=others)


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 2, 3)])
def test_a_reduction_over_several_axes_after_one_over_a_single_axis(shape):
    """On a GPU, TensorRT-RTX gets these wrong if the second is one layer."""

    def model(x, y):
        centred = (x - x.mean(1, keepdim=True)) * y
        return (x.log_softmax(-1) * y).sum(), centred.mean(), centred.amax((0, 1))

    check_converts(model, torch.randn(shape) * 5, torch.rand(shape))
