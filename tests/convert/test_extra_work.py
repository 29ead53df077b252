"""Ops that TensorRT lacks, which convert by doing more work: each is right, and knows its bound."""

import math
from dataclasses import replace

import pytest
import torch
from torch.export import Dim
from torch.nn import functional

from compiler.base.errors import CheckFailed
from compiler.convert.families import accumulating, grouped_products
from compiler.program.grouped_product import GROUPED_PRODUCT
from compiler.runtime.emulator import reductions, registry
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from tests.convert.elementwise_support import SPECIAL, check_table
from tests.convert.test_checks import assert_fails_as_eager, emulated
from tests.lowering.lowering_support import Lowering
from tests.support import (
    Function,
    assert_matches,
    check_converts,
    compiled,
    export,
    save,
    unless_torch_is_old,
)


def spy_on(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


def with_ties(*shape):
    x = torch.randint(-20, 20, shape).float()
    places = torch.randint(x.numel(), (40,))
    return x.put(places, torch.tensor(SPECIAL).repeat(8))


def test_long_sorts_of_dynamic_length():
    table = {
        "up": lambda x: x.sort(dim=0, stable=True),
        "integers": lambda x: (x[:, 0] > 0).long().argsort(descending=True, stable=True),
    }
    others = [(with_ties(length, 2),) for length in (1, 3840, 3841, 7700)]
    check_table(table, with_ties(9, 2), dynamic=[{0: Dim("n", max=8000)}], also=others)


@pytest.mark.slow
def test_long_sorts_of_fixed_length():
    table = {
        "down": lambda x: x.sort(descending=True, stable=True),
        "top": lambda x: x.topk(3900)[0],
    }
    check_table(table, with_ties(3901).half())


@pytest.mark.slow
def test_a_sort_of_dynamic_length_builds_in_a_branch():
    def function(x):
        return torch.cond(x[0] > 0, lambda t: t.sort().values + 1, lambda t: t - 1, (x,))

    check_converts(function, torch.rand(6), dynamic=[{0: Dim.DYNAMIC}], also=[(torch.rand(9),)])


def test_a_stable_sort_does_not_rely_on_how_the_layer_breaks_ties(monkeypatch):
    def last_first(step):
        value, axis = step.operand(), step.layer.axes.bit_length() - 1
        values, indices = reductions.top_k(replace(step, inputs=[value.flip(axis)]))
        return values, value.shape[axis] - 1 - indices

    def function(x):
        return x.argsort(stable=True), x.argsort()

    x = with_ties(2, 50)
    monkeypatch.setitem(registry._FUNCTIONS, "TOPK", last_first)
    stable, unstable = emulated(function, x)[1](x)
    assert stable.equal(function(x)[0]) and not unstable.equal(stable)


def graph(nodes, edges):
    x, updates = torch.randn(nodes, 3), torch.randn(edges, 3)
    updates[:2, 0] = torch.tensor([math.nan, math.inf])[:edges]
    return x, torch.randint(nodes, (edges,)).clamp(max=nodes // 2), updates


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize(
    ("most", "is_sorted"), [pytest.param(300, False, marks=pytest.mark.slow), (100_000, True)]
)
def test_accumulating_a_dynamic_number_of_updates(most, is_sorted, monkeypatch):
    table = {
        "scatter_add": lambda x, i, y: x.scatter_add(0, i[:, None].expand_as(y), y),
        "amax, across": lambda x, i, y: x.T.index_reduce(1, i, y.T, "amax", include_self=False),
        "mean": lambda x, i, y: x.index_reduce(0, i, y, "mean"),
        "index_put": lambda x, i, y: x.index_put((i - x.shape[0], i % 3), y[:, 0], accumulate=True),
    }
    runs = spy_on(monkeypatch, accumulating, "_by_runs")
    dynamic = [{0: Dim("nodes", max=most)}, *[{0: Dim("edges", max=min(most, 3000))}] * 2]
    others = [graph(1, 1), graph(5, 290)]
    check_table(table, *graph(40, 50), dynamic=dynamic, also=others, atol=1e-5)
    assert bool(runs) == is_sorted


def test_many_bags_are_scanned(monkeypatch):
    def bags(mode, **options):
        return lambda w, ids, starts: functional.embedding_bag(ids, w, starts, mode=mode, **options)

    def sample(count, *starts):
        return torch.randn(9, 32), torch.randint(9, (count,)), torch.tensor(starts)

    table = {"max": bags("max", include_last_offset=True), "mean": bags("mean", padding_idx=2)}
    runs = spy_on(monkeypatch, accumulating, "_by_runs")
    dynamic = [None, {0: Dim("ids", max=3800)}, {0: Dim("bags", min=3, max=4000)}]
    others = [sample(300, 0, 0, 4, 4, 290, 300), sample(1, 0, 1, 1)]
    check_table(table, *sample(10, 0, 3, 7, 10), dynamic=dynamic, also=others, atol=1e-5)
    assert runs


def test_an_index_out_of_range_fails_in_a_scan():
    x, index, updates = graph(40, 50)
    calls = [(x, index, updates), (x, index + 20, updates), (x, index - 1, updates)]
    dynamic = [{0: Dim("nodes", max=100_000)}, *[{0: Dim("edges", max=3000)}] * 2]
    assert_fails_as_eager(lambda x, i, y: x.index_add(0, i, y), calls, dynamic=dynamic)


def test_histograms():
    table = {
        "whole edges": lambda x: x.histc(10, -5, 5),
        "experts": lambda x: x.histc(7, 0, 6),
        "fractions": lambda x: (x * 0.37).histc(4, -1.25, 0.9),
        "its own range": lambda x: x.nan_to_num(0, 0, 0).histc(6),
        "one value": lambda x: torch.ones_like(x).histc(3),
    }
    check_table(table, with_ties(90, 3), dynamic=[{0: Dim("n")}], also=[(with_ties(200, 3),)])


def test_a_histogram_of_integers_as_a_gpu_exports_it():
    ids = torch.randint(-1, 9, (50,), dtype=torch.int32)
    path = export(lambda x: x.histc(8, 0, 7), ids.to("meta"))
    for settings in (Settings(min_block_size=1), Settings(exclude_ops=["histc"])):
        counts = compiled(path, settings)[1](ids)
        assert counts.cpu().equal(ids.float().histc(8, 0, 7).int())


def test_counts_and_ops_with_no_gpu_kernel_stay_in_fp32():
    def function(ids, x):
        return ids.float().histc(400, 0, 399).cumsum(0, dtype=torch.int32), x.igamma(x)

    inputs = torch.tensor([257, 259, *[3] * 301]), torch.rand(3)
    lowering = Lowering(export(function, *inputs), precision="bf16")
    assert "bfloat16" not in {node.value.dtype for node in lowering.graph.ops}
    lowering.assert_matches(function, *inputs)


@pytest.mark.parametrize(("experts", "most", "way"), [(4, 50, "_by_all"), (40, 6, "_by_copies")])
def test_grouped_products(experts, most, way, monkeypatch):
    def sample(*ends):
        matrices = torch.randn(experts, 8, 16)
        matrices[1] = math.nan  # its run is empty
        ends = torch.tensor([*ends, *[ends[-1]] * (experts - len(ends))], dtype=torch.int32)
        return torch.randn(6, 8), matrices, ends

    calls, dynamic = spy_on(monkeypatch, grouped_products, way), [{0: Dim("n", max=most)}, {}, {}]
    samples = [sample(2, 2, 5, 6), sample(0, 0, 4)]
    partition, module = emulated(GROUPED_PRODUCT, *samples[0], dynamic=dynamic)
    for x, matrices, ends in samples:
        groups = torch.bucketize(torch.arange(ends[-1]), ends, right=True)
        expected = (x[: len(groups), None] @ matrices[groups])[:, 0]
        expected = functional.pad(expected, (0, 0, 0, 6 - len(groups)))
        torch.testing.assert_close(module(x, matrices, ends), expected)
        assert_matches(module, partition, GROUPED_PRODUCT, x, matrices, ends)
    for ends in [(3, 2, 6), (2, 2, 7), (-1, 2, 6)]:
        with pytest.raises(CheckFailed, match="must rise"):
            module(*sample(*ends))
    assert calls


def test_a_grouped_product_that_falls_back_runs_in_any_dtype():
    x, matrices = torch.randn(5, 8).bfloat16(), torch.randn(2, 16, 8).bfloat16()
    ends = torch.tensor([2, 5], dtype=torch.int32)

    def function(x, matrices, ends):
        return functional.grouped_mm(x, matrices.mT, offs=ends)

    partition, module = compiled(export(function, x, matrices, ends), Settings(max_extra_work=0))
    assert "every expert" in partition.reasons["_grouped_mm"].message
    assert_matches(module, partition, function, x, matrices, ends)


@pytest.mark.parametrize("order", [3, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 8))])
def test_small_matrices(order):
    table = {
        "inverse": lambda a, b: torch.linalg.inv(a),
        "solve": lambda a, b: torch.linalg.solve(a, b),
        "det": lambda a, b: torch.det(a[0] * b),
    }
    swaps = torch.eye(order).flip(0) * 3 + torch.randn(3, order, order).triu(1) / 2
    others = [(torch.randn(1, order, order) + swaps[0], torch.randn(order))]
    dynamic = [{0: Dim("batch", max=8)}, {}]
    check_table(table, swaps, torch.randn(order), dynamic=dynamic, also=others, atol=1e-5)


def test_a_singular_matrix_fails():
    calls = [(torch.tensor(rows),) for rows in ([[0.0, 1], [2, 0]], [[1.0, 2], [2, 4]])]
    assert_fails_as_eager(torch.inverse, calls)


@unless_torch_is_old("drops the check as it decomposes")
def test_the_check_converts_after_run_decompositions():
    program = torch.export.export(Function(torch.inverse), (torch.eye(2),)).run_decompositions()
    partition, module = compiled(save(program), Settings(min_block_size=1, runner="emulator"))
    assert not partition.reasons
    with pytest.raises(CheckFailed, match="fails on its matrix"):
        module(torch.ones(2, 2))


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


TOO_COSTLY = {
    "every expert": (GROUPED_PRODUCT, meta(1024, 2048), meta(64, 2048, 2048), meta(64).int()),
    "merge pieces": (torch.argsort, meta(1_000_000)),
    "scan the updates": (
        lambda x, i, y: x.index_add(0, i, y),
        *(meta(50_000, 128), meta(200_000).long(), meta(200_000, 128)),
    ),
    "each update with each place": (
        lambda x, i: x.scatter_add(0, i, x),
        *(meta(3000, 16), meta(3000, 16).long()),
    ),
    "no solver": (torch.inverse, meta(17, 17)),
}


def reasons(path, **settings):
    chosen = Settings(min_block_size=1, **settings)
    return list(LoadedModel(path, chosen).partition(chosen).reasons.values())


@pytest.mark.parametrize("detour", TOO_COSTLY)
def test_past_the_bound_it_declines_and_the_remedy_works(detour):
    path = export(*TOO_COSTLY[detour])
    (reason,) = reasons(path)
    assert detour in reason.message and "estimated" in reason.message
    assert "--max-extra-work" in reason.remedy
    assert not reasons(path, max_extra_work=math.inf)


def test_the_bound_follows_the_shape_range():
    path = export(torch.argsort, torch.randn(100), dynamic=[{0: Dim("n", max=2_000_000)}])
    loaded = LoadedModel(path, wide := Settings(min_block_size=1))
    assert "at the largest sizes" in loaded.partition(wide).reasons["argsort"].message
    assert not loaded.partition(wide.replace(shape_ranges=["args_0.0=1:100:9000"])).reasons
