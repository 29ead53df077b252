"""Ranges and profiles: they are in order, fit the guards, and reach the sizes that torch allows."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from compiler.base.errors import InputError
from compiler.graph.ranges import Range, range_of, resolve_ranges
from compiler.graph.symbols import Symbol
from tests.end_to_end.test_dynamic_shapes import AUTO, Compiled, rows
from tests.support import session_of, sole_source


def test_a_difference_of_sizes_enters_an_engine():
    def function(x, past):
        new = x[past.shape[0] :].lgamma().sin()
        return new + torch.arange(new.shape[0])[:, None]

    model = Compiled(function, rows(8), rows(5), dynamic=[AUTO, AUTO])
    assert model.ranges == [Range(4, 8, 64), Range(2, 5, 62)]
    assert not [p for engine in model.engines for p in engine.inputs if "[-" in p.profile]
    for total, past in [(4, 2), (64, 2), (64, 62)]:
        model.matches(rows(total), rows(past))


@pytest.mark.parametrize(
    ("given", "expected"),
    [("20:40", Range(20, 28, 40)), ("21:30:39", Range(24, 28, 36)), ("9:99", Range(12, 16, 96))],
)
def test_a_range_moves_to_sizes_that_fit(given, expected):
    def function(x):
        return x.view(-1, 4, 3) * 2

    model = Compiled(function, rows(16), dynamic=[AUTO], shape_ranges=f"args_0.0={given}")
    assert model.ranges == [expected]
    model.matches_for(*expected)


def test_optimums_fit_each_other():
    def function(x, past):
        return x[past.shape[0] :].view(-1, 5, 3).sin()

    narrowed = ["args_0.0=20:50", "args_1.0=30:90"]
    model = Compiled(function, rows(14), rows(4), dynamic=[AUTO, AUTO], shape_ranges=narrowed)
    total, past = model.ranges
    model.matches(rows(total.opt), rows(past.opt))


def test_a_range_that_no_size_fits_is_refused():
    symbol = Symbol("s0", "x.0", 2, None, 16).guarded_by(["s0 % 16 == 0"])
    with pytest.raises(InputError, match=r"assumed that x.0 % 16 == 0.*x.0 in 17:24:31"):
        resolve_ranges([symbol], ["x.0=17:31"])


def test_sizes_that_trade_off_keep_their_whole_ranges():
    symbols = [Symbol(name, name, 2, 98, 8).guarded_by(["s0 + s1 <= 100"]) for name in ("s0", "s1")]
    assert set(resolve_ranges(symbols).values()) == {Range(2, 8, 98)}


def test_a_difference_of_many_sizes():
    ranges = {f"s{index}": Range(1, 2, 3) for index in range(10)}
    assert range_of("s0 + s1 + s2 + s3 + s4 - s5 - s6 - s7 - s8 - s9", ranges) == Range(-10, 0, 10)


@pytest.mark.parametrize(
    ("size", "least"),
    [
        (32 * Dim("blocks", min=1, max=8), 32),
        (32 * Dim("blocks", min=2, max=8), 64),
        (32 * Dim("blocks"), 32),
        (Dim("rest", min=1, max=99) + 1, 2),
    ],
)
def test_a_derived_size_starts_where_it_was_exported(size, least):
    model = Compiled(torch.sin, rows(96), dynamic=[{0: size}])
    model.matches_for(least)
    assert model.engines[0].inputs[0].profile.startswith(f"min [{least}, 3]")


@pytest.mark.parametrize("old", [Dim("old"), Dim("old", min=0, max=8)])
def test_a_cache_may_be_empty(old):
    def function(x, past):
        keys = torch.cat([past.tanh(), x])
        return F.softmax(x @ keys.T, -1) @ keys + past.sum(0), keys

    model = Compiled(function, rows(2), rows(3), dynamic=[None, {0: old}])
    for count in (0, 1, 8):
        model.matches(rows(2), rows(count))


@pytest.mark.parametrize("function", [lambda x: x[-1], lambda x: x.amax(0)])
def test_a_size_is_not_0_where_eager_needs_an_element(function):
    with session_of(function, rows(3), dynamic=[{0: Dim("rows", max=8)}]) as session:
        assert list(session.ranges().values()) == [Range(1, 3, 8)]


def test_too_many_elements_for_classic_tensorrt():
    def classic(source, version):
        trt = SimpleNamespace(__version__=version)
        return replace(source, library=SimpleNamespace(is_rtx=False, trt=trt, title="TensorRT"))

    source = sole_source(lambda x: x[:, None] * x, rows(4), dynamic=[{0: Dim("n", max=30_000)}])
    with pytest.raises(InputError, match=r"mul .* 2,700,000,000 elements.*--shape-range"):
        classic(source, "10.8.0.43").network()
