"""The converters that move data: shapes, slices, indexing, scatters and padding."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from compiler.settings.options import Settings
from tests.convert import movement_cases
from tests.support import assert_matches, check_converts, compiled, export, session_of

aten = torch.ops.aten
OTHER_DTYPES = [
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int32,
    torch.bool,
    torch.int8,
    torch.uint8,
]
INF = float("inf")


def data(*shape, dtype=torch.float32):
    """Some of it is zero, so that it also makes a mask."""
    values = torch.randn(shape).relu()
    return (values if dtype.is_floating_point else values * 5).to(dtype)


def ids(*values):
    return torch.tensor(values, dtype=torch.int64)


def named(function):
    return function.__name__


@pytest.mark.parametrize("group", movement_cases.GROUPS, ids=named)
def test_fixed_sizes(group):
    check_converts(group, data(3, 4, 6))


@pytest.mark.parametrize("group", movement_cases.GROUPS, ids=named)
def test_dynamic_sizes(group):
    axes = {0: Dim("rows", min=1, max=5), 1: Dim.DYNAMIC(max=7), 2: Dim.DYNAMIC(min=4, max=9)}
    others = [(data(*shape),) for shape in [(1, 3, 5), (5, 7, 9), (2, 3, 7)]]
    check_converts(group, data(3, 4, 6), dynamic=[axes], also=others)


def _dtype_cases():
    """By default each group gets one other dtype, and bool."""
    for number, group in enumerate(movement_cases.ANY_DTYPE):
        usual = (OTHER_DTYPES[number % len(OTHER_DTYPES)], torch.bool)
        for dtype in OTHER_DTYPES:
            marks = () if dtype in usual else pytest.mark.slow
            yield pytest.param(group, dtype, marks=marks, id=f"{named(group)}-{dtype}")


@pytest.mark.parametrize(("group", "dtype"), list(_dtype_cases()))
def test_other_dtypes(group, dtype):
    check_converts(group, data(3, 4, 6, dtype=dtype))


def rank_zero(x, zero):
    return (
        *(x.flatten(), x.squeeze(0), x.t(), x.transpose(0, -1), x.flip(0), x.roll(1)),
        *(x.expand(2, 3), x.repeat(2), x.repeat_interleave(3), torch.stack([x, x])),
        *(x.gather(0, zero), x.index_select(0, zero), x.take(zero), x.unfold(0, 1, 1)),
        *(x.scatter(0, zero, 2.0), x.scatter_add(0, zero, x), x.index_fill(0, zero, 3.0)),
        x.masked_scatter(zero == 0, x * 2),
    )


def empty(x, nothing):
    return (
        *(x[2:1], x[:, nothing], x[:0].reshape(4, 0), *x.split([0, 3]), x.diagonal(9)),
        *(torch.cat([x[:0], x]), F.pad(x[:0], (0, 0, 1, 1), value=2), x.repeat(0, 1)),
        *(x.index_copy(0, nothing, x[:0]), x.scatter_add(0, nothing[:, None], x)),
        x.slice_scatter(x[:0], 0, 2, 1),
    )


def negative_indices(x, rows, columns):
    return (
        *(x[rows], x[rows[:, None], columns], x.take(rows), x.index_fill(1, columns, 7.0)),
        aten.index_put(x, [rows, columns], x[0, :2] + 1),
        x.put(rows, x[0, :2] + 1),
    )


def repeated_indices(x, index, source):
    spread = index[:, None].expand(-1, 3)
    return (
        x.index_add(0, index, source, alpha=2),
        x.index_reduce(0, index, source, "prod", include_self=False),
        aten.index_put(x, [index, index], source[:, 0], True),
        x.scatter_reduce(0, spread, source, "mean"),
        x.scatter_reduce(0, spread, source, "mean", include_self=False),
        x.scatter(0, spread, 2, reduce="multiply"),
    )


def infinities_stay_in_place(x, index):
    return x.tril(), x.index_add(0, index, x[:2]), torch.diag_embed(x)


def nan_is_the_largest_and_smallest(x, index):
    return [x.scatter_reduce(0, index, x, how, include_self=False) for how in ("amax", "amin")]


def masks(x, mask, values):
    return (
        aten.index_put(x, [mask], values),
        aten.index_put(x, [mask], values[:1], True),
        aten.index_put(x, [None, mask[0]], values[0, 0]),
    )


def mixed_dtypes(x, whole):
    return torch.cat([whole, x, x.half()]), torch.stack([whole, whole > 0]), aten.copy(whole, x)


def lookups(x, index):
    return (
        F.one_hot(index, 5),
        x.take_along_dim(index[:1], 1),
        x[:1].take_along_dim(index, -1),
        x.take_along_dim(index),
        F.embedding(index.int(), x, padding_idx=1),
    )


def bags(table, index, offsets, weights):
    return (
        *(F.embedding_bag(index, table, offsets, mode=mode) for mode in ("sum", "mean", "max")),
        F.embedding_bag(index, table, offsets, mode="sum", per_sample_weights=weights),
        F.embedding_bag(index, table, offsets, padding_idx=-2, include_last_offset=True),
        F.embedding_bag(index.view(2, 3), table, mode="max"),
    )


def uneven_pieces(x):
    return *x.tensor_split(3, 1), *x.chunk(3, 1), *x.split(3, -1), *x.tensor_split([3, 1, 9], 1)


def strided(x):
    return (
        x.as_strided((2, 3), (1, 2)),
        (x + 1).as_strided((2, 2), (3, 0), 5),
        x[1].as_strided([], []),
    )


def high_rank(x):
    return x.repeat(2, 1, 1, 1, 1, 1, 1, 2), F.pixel_shuffle(x, 2)


MASK = torch.tensor([[True, False, True], [False, False, True]])
EDGES = {
    rank_zero: lambda: (torch.tensor(1.5), torch.tensor(0)),
    empty: lambda: (data(3, 4), ids()),
    negative_indices: lambda: (data(3, 4), ids(-1, 1), ids(-4, -2)),
    repeated_indices: lambda: (torch.randn(4, 3), ids(2, 0, 2, 2), torch.randn(4, 3)),
    infinities_stay_in_place: lambda: (torch.tensor([[1, INF], [-INF, 2], [3, 4]]), ids(2, 2)),
    nan_is_the_largest_and_smallest: lambda: (torch.tensor([1, torch.nan, 2]), ids(0, 0, 2)),
    masks: lambda: (data(2, 3, 4), MASK, torch.randn(3, 4)),
    mixed_dtypes: lambda: (data(3) * 9, ids(1, 0, -4)),
    lookups: lambda: (torch.randn(4, 4), ids([3, 0], [1, 1])),
    bags: lambda: (torch.randn(5, 3), ids(4, 3, 3, 0, 1, 2), ids(0, 2, 2, 6), torch.randn(6)),
    uneven_pieces: lambda: (torch.randn(2, 7),),
    strided: lambda: (torch.randn(3, 4),),
    high_rank: lambda: (torch.randn(1, 2, 1, 2, 1, 4, 2, 3),),
}


@pytest.mark.parametrize("function", EDGES, ids=named)
def test_edges(function):
    check_converts(function, *EDGES[function]())


def test_means_of_integers_round_down():
    inputs = ids([1, -2, 3]).repeat(4, 1), ids(2, 0, 2, 2), torch.randint(-9, 9, (4, 3))
    check_converts(repeated_indices, *inputs)


def test_negative_indices_on_dynamic_axes():
    indices = ids(-1, 0), ids(-3, -2)
    dynamic = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, None, None]
    check_converts(
        negative_indices, data(3, 4), *indices, dynamic=dynamic, also=[(data(5, 7), *indices)]
    )


def test_slice_bounds_inside_the_range_are_clamped():
    def cut(x, y):
        return x[:2] * 2, x[-2:] * 2, aten.slice(x, 0, 1, 2) * 2, y[: x.shape[0]]

    others = [(data(rows, 3), data(9)) for rows in (1, 2, 9)]
    dynamic = [{0: Dim("rows", min=1, max=9)}, None]
    check_converts(cut, data(4, 3), data(9), dynamic=dynamic, also=others)


@pytest.mark.parametrize(
    ("function", "layers"),
    [
        (lambda x, index: x.reshape(2, -1), ["shuffle"]),
        (lambda x, index: x.permute(1, 0), ["shuffle"]),
        (lambda x, index: x[1:, :], ["slice"]),
        (lambda x, index: x.repeat(2, 2), ["slice"]),
    ],
)
def test_hot_patterns_are_one_layer(function, layers):
    with session_of(function, data(3, 4), ids(0, 2), require_full_compilation=True) as session:
        network = session.network(session.partition().engines[0])
    assert [node.op for node in network.ops] == [f"trt.{kind}" for kind in layers]


def test_an_embedding_is_one_layer_beside_its_check():
    with session_of(F.embedding, ids(0, 2), data(3, 4), require_full_compilation=True) as session:
        network = session.network(session.partition().engines[0])
    result, _ = (network[name] for name in network.output.inputs)
    assert result.op == "trt.gather"
    assert [network[name].kind for name in result.inputs] == ["input", "input"]


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda x: x.repeat(9, 1).scatter_add(0, (x > 0).long(), x), "cannot accumulate"),
        (lambda x: x[x > 0], "depends on tensor data"),
    ],
)
def test_what_cannot_be_right_falls_back(function, said):
    x = data(200, 100)
    partition, module = compiled(export(function, x), Settings(min_block_size=1))
    assert any(said in reason.message for reason in partition.reasons.values())
    assert_matches(module, partition, function, x)


def test_squeezing_a_dynamic_axis_falls_back():
    def squeezed(x):
        return x.sum(1, keepdim=True).squeeze()

    path = export(squeezed, data(3, 4), dynamic=[{0: Dim("rows", min=1, max=5)}])
    partition, module = compiled(path, Settings(min_block_size=1))
    assert [reason.code for reason in partition.reasons.values()] == ["shape"]
    assert_matches(module, partition, squeezed, data(1, 4))
