"""Sizes that only look data-dependent: ``settle_sizes`` and ``mask_selections``."""

import math

import pytest
import torch
from torch.export import Dim
from torch.nn import functional

from compiler.base.errors import CheckFailed
from tests.convert.elementwise_support import check_table, reasons_for
from tests.convert.test_checks import assert_fails_as_eager, emulated
from tests.lowering.lowering_support import Holder, Lowering, lowered
from tests.support import export

ROWS = [{0: Dim("rows", min=1, max=9)}] * 2


def on_a_copy(write):
    def function(x, y):
        x = x.clone()
        write(x, y)
        return x

    return function


def scale_columns(x, y):
    x[:, y[0] > 0] *= 2


def from_two_selections(x, y):
    x[y > 0] = x[y > 0].sin() + y[y > 0].log()


def part_of_each_row(x, y):
    x[y[:, 0] > 0, 1:3] -= y[y[:, 0] > 0][:, :2].softmax(-1)


def through_a_layer(x, y):
    mask = y[:, 0] > 0
    x[mask] = functional.gelu(functional.linear(x[mask], torch.eye(4).flip(0)))


def by_positions(x, y):
    x[torch.where(y > 0)] += 1
    x[(y < -1).nonzero(as_tuple=True)] = 5


WRITES = [scale_columns, from_two_selections, part_of_each_row, through_a_layer, by_positions]


def test_selections_that_are_written_back_or_summed():
    table = {write.__name__: on_a_copy(write) for write in WRITES} | {
        "sum": lambda x, y: y[y > 0].log().sum(),
        "mean": lambda x, y: x[y[:, 0] > 0].mean(),
        "mean of rows": lambda x, y: x[y[:, 0] > 0].mean(0, keepdim=True),
        "masked_scatter": lambda x, y: x.masked_scatter(y > 0, y[y > 0] * 2),
        "masked_select": lambda x, y: x.masked_select(y > 0).sum(),
    }
    x, y = torch.randn(2, 5, 4)
    others = [(x, -y.abs()), (x[:1], y[:1].abs()), (x.where(y > 0, math.nan), y)]
    check_table(table, x.clone(), y.clone(), dynamic=ROWS, also=others, atol=1e-5)


def with_another_mask(x, y):
    x[y > 0] = x[y.flip(0) > 0]


def across_the_selection(x, y):
    x[y > 0] = x[y > 0].softmax(0)


def by_a_divisor_that_is_zero_elsewhere(x, y):
    x[y > 0] = (7 // (y > 0).long()[y > 0]).float()


@pytest.mark.parametrize(
    "write", [with_another_mask, across_the_selection, by_a_divisor_that_is_zero_elsewhere]
)
def test_selections_that_must_stay(write):
    assert "index" in lowered(on_a_copy(write), torch.randn(5, 4), torch.randn(5, 4)).ops


def test_a_costly_layer_is_left_to_the_selected_rows():
    def write(x, weight):
        x[x[:, 0] > 0] = functional.linear(x[x[:, 0] > 0], weight)

    path = export(on_a_copy(write), *torch.empty(2, 8192, 8192, device="meta"))
    assert "--max-extra-work" in str(Lowering(path).stages["mask_selections"].left_alone)
    assert "index" not in Lowering(path, max_extra_work=100).ops


def test_a_check_on_a_selection_stays():
    def write(x, y):
        chosen = x[y > 0]
        torch._check(chosen.shape[0] >= 1)
        x[y > 0] = chosen * 2

    x = torch.rand(5, 4)
    assert_fails_as_eager(on_a_copy(write), [(x, x + 1), (x, -x)], whole=False, min_block_size=1)


def by_sizes_in_a_tensor(x, y):
    rows, columns = (torch.tensor([x.shape[0], 2]) * 2).tolist()
    return x.repeat(2, 1).reshape(rows, columns) + 1


def test_sizes_made_of_sizes():
    table = {
        "tolist": by_sizes_in_a_tensor,
        "count": lambda x, y: x.repeat_interleave(torch.tensor(y.shape[0]) // 2 + 1, 1),
        "counts": lambda x, y: x.repeat_interleave(torch.tensor([2, 0, 1, 3]), -1),
        "mask": lambda x, y: x[:, torch.arange(4) != 1] * 2,
        "nonzero": lambda x, y: x[:, torch.tensor([0, 1, 0, 1]).nonzero()[:, 0]],
        "bincount": lambda x, y: x.topk(2).indices.flatten().bincount(minlength=4),
    }
    others = [tuple(torch.randn(2, rows, 4)) for rows in (1, 9)]
    check_table(table, torch.randn(5, 4), torch.randn(5, 4), dynamic=ROWS, also=others)


def test_numbers_from_buffers():
    def function(m, x):
        first, second = x.split(m.lengths.tolist())
        return first.sum() * m.scale.item() + second, x.masked_select(m.mask)

    tensors = {"lengths": torch.tensor([1, 3]), "scale": torch.tensor(0.5)}
    model = Holder(function, mask=torch.tensor([True, False, True, True]), **tensors)
    lowered(model, torch.randn(4), validate_passes=True)
    emulated(model, torch.randn(4))


def test_a_buffer_that_is_written_is_not_known():
    model = Holder(lambda m, x: x.repeat_interleave(m.count.add_(1)), count=torch.tensor([1]))
    assert any("depends on tensor data" in reason for reason in reasons_for(model, torch.randn(3)))


def test_counts_that_miss_the_promised_size_fail():
    def function(x, counts):
        repeated = x.repeat_interleave(counts, 0)
        torch._check(repeated.shape[0] == 6)
        return repeated + 1

    counts = [[1, 2, 3], [0, 6, 0], [1, 1, 1], [-1, 4, 3]]
    assert_fails_as_eager(function, [(torch.randn(3, 2), torch.tensor(row)) for row in counts])


def test_a_check_that_a_constant_fails_is_kept():
    def function(m, x):
        count = m.count.item()
        torch._check(count < 3)
        return x * count

    _, module = emulated(Holder(function, count=torch.tensor(5)), torch.randn(3))
    with pytest.raises(CheckFailed, match="u0"):
        module(torch.randn(3))
