"""Each reason code, and each rule about a block's size, on real exports."""

import pytest
import torch
from torch import nn

from compiler.base.errors import CheckFailed
from compiler.partition.op_counts import op_counts
from tests.support import session_of

aten = torch.ops.aten


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True)) for _ in range(2)
        )

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return nn.functional.dropout(x, training=False).sin()


@pytest.fixture(scope="module")
def net():
    return session_of(Net(), torch.randn(2, 4), min_block_size=1)


def split(session, **changes):
    return session.partition(session.settings.replace(**changes))


def codes(result):
    return {name: reason.code for name, reason in result.reasons.items()}


@pytest.mark.parametrize(
    "spelling",
    [
        *[
            "relu",
            "ReLU",
            "aten.relu",
            "aten.relu.default",
            "torch.ops.aten.relu.default",
            "aten::relu",
        ],
        *["relu_", "aten.relu_.default", aten.relu, aten.relu.default],
    ],
    ids=str,
)
def test_an_op_matches_in_any_spelling_as_lowered_or_as_exported(net, spelling):
    result = split(net, exclude_ops=spelling)
    assert codes(result) == {"relu_": "excluded", "relu__1": "excluded"}
    assert not result.warnings


@pytest.mark.parametrize(
    ("changes", "excluded"),
    [
        ({"exclude_nodes": "linear_1"}, ["linear_1"]),
        ({"exclude_modules": "layers.1"}, ["linear_1", "relu__1"]),
        ({"exclude_modules": "layers.*.0"}, ["linear", "linear_1"]),
        ({"exclude_modules": "layers"}, ["linear", "relu_", "linear_1", "relu__1"]),
        ({"exclude_modules": "ReLU"}, ["relu_", "relu__1"]),
    ],
)
def test_nodes_and_modules_can_be_excluded(net, changes, excluded):
    assert split(net, **changes).fallbacks == excluded


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"exclude_ops": "aten.rellu"}, "The nearest: relu"),
        ({"exclude_ops": "dropout"}, "lowering removed"),
        ({"exclude_nodes": "linear_7"}, "linear_1"),
        ({"exclude_modules": "layer.0"}, "layers.0"),
    ],
)
def test_an_exclusion_that_matches_nothing_is_warned_of(net, changes, words):
    result = split(net, **changes)
    [warning] = result.warnings
    assert words in warning
    assert not result.reasons


def test_a_small_block_names_what_cut_it_off_and_both_figures_are_given(net):
    result = split(net, exclude_nodes="relu_", min_block_size=3)
    assert codes(result) == {"relu_": "excluded", "linear": "small_block"}
    assert "cut off by relu_" in result.reasons["linear"].message
    assert result.summary == (5, 4, 3, 1)
    assert op_counts(result)[0][:4] == ("aten.linear.default", 2, 2, 1)


def test_listed_ops_do_not_count_or_exempt_their_block(net):
    assert len(split(net, min_block_size=5).engines) == 1
    assert not split(net, min_block_size=5, non_compute_ops="sin").engines
    assert len(split(net, min_block_size=50, single_node_ops="sin").engines) == 1


def test_views_and_getitem_do_not_count():
    session = session_of(lambda x: x.t().reshape(2, 6).split(3, 1)[1].sin(), torch.randn(3, 4))
    assert len(split(session, min_block_size=1).engines) == 1
    assert not split(session, min_block_size=2).engines


def test_full_compilation_overrides_the_block_size_and_names_every_blocker(net):
    result = split(net, require_full_compilation=True, min_block_size=50)
    assert result.summary.engines == 1
    assert result.warnings == ("require_full_compilation overrides min_block_size 50.",)
    with pytest.raises(CheckFailed, match=r"relu_ \(.*relu__1 \("):
        split(net, require_full_compilation=True, exclude_ops="relu").check()


@pytest.mark.parametrize(
    ("function", "x", "changes", "code"),
    [
        (torch.lgamma, torch.rand(2), {}, "no_converter"),
        (torch.sin, torch.rand(2).double(), {}, "dtype"),
        (torch.sin, torch.rand(2).cfloat(), {}, "dtype"),
        (torch.neg, torch.arange(2), {"decline_dtypes": "torch.int64"}, "dtype"),
        (torch.sin, torch.rand([1] * 9), {}, "shape"),
        (torch.sin, torch.rand(2), {"unbuildable_nodes": "sin"}, "build_failed"),
    ],
)
def test_reason_codes(function, x, changes, code):
    [reason] = session_of(function, x, min_block_size=1, **changes).partition().reasons.values()
    assert reason.code == code
    assert reason.message
    assert reason.remedy


@pytest.mark.parametrize(
    ("function", "touches"),
    [
        (lambda x: x.sum(0), True),
        (lambda x: x.sum(), True),
        (lambda x: x.sum(-1), False),
        (lambda x: x.transpose(0, 1), True),
        (lambda x: x.permute(0, 2, 1), False),
        (lambda x: torch.cat([x, x]), True),
        (lambda x: torch.cat([x, x], 1), False),
        (lambda x: x[:1], True),
        (lambda x: x[:, :1], False),
        (lambda x: x.reshape(4, -1), True),
        (lambda x: x.reshape(2, -1), False),
        (lambda x: x.softmax(-3), True),
        (lambda x: x.sin(), False),
    ],
)
def test_implicit_batch_keeps_axis_0_out(function, touches):
    session = session_of(function, torch.randn(2, 2, 4), implicit_batch=True)
    assert ("batch_axis" in codes(session.partition()).values()) == touches
