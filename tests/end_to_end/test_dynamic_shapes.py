"""Dynamic sizes from end to end: profiles, scalars that cross blocks, and calls out of range."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from compiler.base.errors import InputError
from compiler.graph.ranges import Range, range_of, resolve_ranges
from compiler.graph.symbols import Symbol
from compiler.settings.options import Settings
from tests.support import assert_matches, compiled, export
from trtviz.session.session import Session

ROWS = {0: Dim("rows", min=1, max=20)}
AUTO = {0: Dim.AUTO}
HALF = Dim("half", min=2, max=8)


def rows(count):
    return torch.rand(count, 3) + 0.5


class Compiled:
    """A function whose engines all build, at a block size of 1."""

    def __init__(self, function, *inputs, dynamic, **settings):
        self.function, chosen = function, Settings(min_block_size=1, **settings)
        path = export(function, *inputs, dynamic=dynamic)
        with Session(path, chosen, in_process=True) as session:
            self.ranges, self.engines = list(session.ranges().values()), session.build()
        assert not [engine.message for engine in self.engines if engine.fault]
        self.partition, self.module = compiled(path, chosen)

    def matches(self, *inputs):
        assert_matches(self.module, self.partition, self.function, *inputs)

    def matches_for(self, *counts):
        for count in counts:
            self.matches(rows(count))

    def crossing(self, side):
        """The kinds of value that enter or leave the engines."""
        boundaries = map(self.partition.boundary, self.partition.engines)
        names = [name for boundary in boundaries for name in getattr(boundary, side)]
        return {self.partition.snapshot[name].value.kind for name in names}

    def reasons(self):
        snapshot = self.partition.snapshot
        return {snapshot[name].short_op: why for name, why in self.partition.reasons.items()}


def test_several_and_derived_sizes():
    def function(x, y):
        return x.view(-1, 2, x.shape[1]).sum(1).lgamma() + y[1:]

    width = Dim("width", min=1, max=5)
    dynamic = [{0: 2 * HALF, 1: width}, {0: HALF + 1, 1: width}]
    model = Compiled(function, rows(8), rows(5), dynamic=dynamic)
    assert [port.profile for port in model.engines[0].inputs] == [
        "min [4, 1], opt [8, 3], max [16, 5]",
        "min [3, 1], opt [5, 3], max [9, 5]",
    ]
    for half, columns in [(2, 1), (8, 5), (3, 2)]:
        model.matches(torch.rand(2 * half, columns), torch.rand(half + 1, columns))
    with pytest.raises(
        InputError,
        match=r"args_1.0 is 6, but was exported as args_0.0//2 \+ 1",
    ):
        model.module(rows(8), rows(6))
    with pytest.raises(InputError, match=r"args_1.1 is 2, but must equal args_0.1"):
        model.module(rows(8), rows(5)[:, :2])


def test_a_size_that_is_only_derived_is_checked():
    model = Compiled(lambda x: x[::2] * 2, rows(8), dynamic=[{0: 2 * HALF}])
    model.matches_for(4, 16)
    with pytest.raises(InputError, match="is 7, but was exported in steps of 2, such as 8"):
        model.module(rows(7))


def test_an_unbounded_size_gets_a_bound_that_can_be_set():
    model = Compiled(torch.sin, rows(5), dynamic=[{0: Dim("rows")}])
    assert model.ranges == [Range(1, 5, 64)]
    model.matches_for(1, 64)
    with pytest.raises(
        InputError, match=r"is 65, outside the range 1 to 64.*--shape-range args_0.0=1:5:65"
    ):
        model.module(rows(65))
    wider = Compiled(torch.sin, rows(5), dynamic=[{0: Dim("rows")}], shape_ranges="args_0.0=0:9:99")
    assert wider.engines[0].inputs[0].profile == "min [0, 3], opt [9, 3], max [99, 3]"
    wider.matches_for(0, 99)


def test_an_automatic_size_can_be_built_down_to_one():
    def function(x):
        return x.t().reshape(-1) + x.shape[0]

    assert Compiled(function, rows(4), dynamic=[AUTO]).ranges == [Range(2, 4, 64)]
    Compiled(function, rows(4), dynamic=[AUTO], shape_ranges="args_0.0=1:8").matches_for(1, 8)


def test_what_export_assumed_of_a_size_is_checked():
    def function(x):
        return x.sin() if x.shape[0] % 3 == 0 else x.cos()

    model = Compiled(function, rows(6), dynamic=[AUTO])
    assert model.ranges == [Range(3, 6, 63)]
    model.matches_for(3, 63)
    with pytest.raises(InputError, match=r"assumed that args_0.0 % 3 == 0, but args_0.0 is 7"):
        model.module(rows(7))


def test_a_size_that_divides_by_another():
    model = Compiled(lambda x: x.view(-1, 4, 3).lgamma().sin(), rows(8), dynamic=[AUTO])
    model.matches_for(8, 64)
    with pytest.raises(InputError, match=r"assumed that args_0.0//4 != 1"):  # as torch refuses it
        model.module(rows(4))


def test_an_int_input():
    def function(x, count):
        return x[:count].sin() * count, count + 1, count

    model = Compiled(function, rows(9), 4, dynamic=[None, Dim.DYNAMIC])
    for count in (2, 4, 9):
        model.matches(rows(9), count)
    with pytest.raises(InputError, match=r"assumed that args_1 != 1"):  # as torch refuses it
        model.module(rows(9), 1)
    with pytest.raises(InputError, match=r"args_1 <= 9, but args_1 is 12"):
        model.module(rows(9), 12)
    with pytest.raises(InputError, match="args_1 must be an int, not float"):
        model.module(rows(9), 4.0)


def test_an_accepted_call_does_not_excuse_the_next():
    model = Compiled(lambda x, gain: x * gain, rows(4), 2, dynamic=[ROWS, None])
    model.matches(rows(4), 2)
    for wrong in [(rows(4).double(), 2), (rows(4), 3), (rows(4), rows(4)), (rows(4)[0], 2)]:
        with pytest.raises(InputError):
            model.module(*wrong)


def scalars(x):
    count = x.shape[0]
    twice, share, many = count * 2, count / 8, count > 4
    y = x.exp().lgamma()
    return y.repeat(2, 1).view(twice, 3) * share * many + twice, twice, share


def test_scalars_leave_one_engine_and_enter_another():
    model = Compiled(scalars, rows(6), dynamic=[ROWS])
    assert model.crossing("outputs") == {"tensor", "int", "float", "bool"}
    assert model.crossing("inputs") >= {"int", "float"}
    model.matches_for(1, 6, 20)


def test_scalars_from_pytorch_enter_an_engine():
    excluded = ["operator.mul", "operator.truediv", "operator.gt"]
    model = Compiled(scalars, rows(6), dynamic=[ROWS], exclude_ops=excluded)
    assert model.crossing("inputs") == {"tensor", "int", "float", "bool"}
    model.matches_for(1, 6, 20)


def test_a_remainder_crosses_with_its_whole_range():
    def function(x):
        missing = -x.shape[0] % 4
        return F.pad(x.exp().lgamma(), (0, 0, 0, missing)).reshape(-1, 4, 3).sum(1)

    model = Compiled(function, rows(6), dynamic=[AUTO])
    assert "min [0], opt [2], max [3]" in [port.profile for port in model.engines[-1].inputs]
    model.matches_for(5, 6, 7, 8, 64)
    with pytest.raises(InputError, match="//4 != 1"):  # as torch refuses it
        model.module(rows(2))


def test_sizes_that_move_in_opposite_directions():
    def function(x):
        return F.pad(x.exp().lgamma(), (0, 0, 0, 30 - x.shape[0])) + torch.ones(30, 3)

    Compiled(function, rows(6), dynamic=[{0: Dim.DYNAMIC(max=20)}]).matches_for(2, 6, 20)


@pytest.mark.parametrize(("factor", "in_pytorch"), [(0.7, {"mul", "trunc"}), (0.5, set())])
def test_a_size_made_from_a_float_is_exact(factor, in_pytorch):
    def function(x):
        return x.new_ones(torch.sym_int(x.shape[0] * factor) + 2) + x.sum()

    model = Compiled(function, rows(30), dynamic=[AUTO])
    assert set(model.reasons()) == in_pytorch
    model.matches_for(2, 90, 170, 171)


@pytest.mark.parametrize("excluded", ["sym_float", "mul"])
def test_a_size_follows_its_float_into_pytorch(excluded):
    def function(x):
        return x.relu()[: torch.sym_int(x.shape[0] * 0.5)] + 1

    model = Compiled(function, rows(8), dynamic=[AUTO], exclude_nodes=excluded)
    assert model.reasons()["trunc"].remedy == model.reasons()[excluded].remedy
    assert "slice" not in model.reasons()
    model.matches_for(5, 8, 13)


def with_mask(x):
    return (x[x.sin() > 0.8] * 2).cumsum(0).sum() + x


def with_float_item(x):
    return x * x.sum().item() + 1


def with_size_from_float_item(x):
    count = torch.sym_int(x.sum().item())
    torch._check(count >= 0)
    return torch.ones(count).sum() + x * 2


@pytest.mark.parametrize(
    ("function", "op", "said"),
    [
        (with_mask, "index", "depends on tensor data"),
        (with_float_item, "item", ""),
        (with_size_from_float_item, "ones", "depends on tensor data"),
    ],
)
def test_what_depends_on_data_falls_back(function, op, said):
    model = Compiled(function, rows(4), dynamic=[ROWS])
    assert said in model.reasons()[op].message
    assert model.engines
    model.matches_for(1, 4, 20)


def test_a_branch_on_a_size():
    def function(x):
        return torch.cond(x.shape[0] > 4, torch.sin, torch.cos, (x * 2,)) + 1

    model = Compiled(function, rows(4), dynamic=[ROWS])
    assert not model.reasons()
    model.matches_for(1, 4, 20)


def test_every_kind_of_output():
    def function(x):
        y, count = x.sin(), x.shape[0]
        same = (y, y, y.view(y.shape), x, x.clone(), count, count)
        return same, [None, 3, torch.ones(2)], {"sum": y.sum(), "empty": (y[:0], y[:, :0])}

    Compiled(function, rows(4), dynamic=[ROWS]).matches_for(1, 4, 20)


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("2*s0 + 1", Range(5, 13, 2001)),
        ("s0 - s1", Range(-7, 2, 999)),
        ("Mod(s0, 8)", Range(0, 6, 7)),
        ("s0 - 8*(s0//8)", Range(0, 6, 7)),
        ("s0//(s0//4)", Range(4, 6, 7)),
    ],
)
def test_the_range_of_a_derived_size(size, expected):
    assert range_of(size, {"s0": Range(2, 6, 1000), "s1": Range(1, 4, 9)}) == expected


def test_without_an_example_opt_is_the_midpoint():
    assert resolve_ranges([Symbol("s0", "x.0", 10, 20, None)]) == {"s0": Range(10, 15, 20)}


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("x.0=3:50", "exported for sizes 4 to 20"),
        ("x.0=9:5:12", "out of order"),
        ("x.1=4:8", "no dynamic size 'x.1'"),
        ("x.0", "NAME=MIN:OPT:MAX"),
    ],
)
def test_a_bad_shape_range(override, said):
    with pytest.raises(InputError, match=said):
        resolve_ranges([Symbol("s0", "x.0", 4, 20, 8)], [override])


def test_a_squeeze_that_does_nothing_in_the_example_still_acts_at_size_1():
    def squeezed(x):
        return x.squeeze(0).sin()

    path = export(squeezed, torch.randn(3, 4), dynamic=[{0: Dim("rows", min=1, max=5)}])
    partition, module = compiled(path, Settings())
    assert_matches(module, partition, squeezed, torch.randn(1, 4))
