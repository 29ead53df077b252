"""Saved settings follow their nodes into a new export of the model, or are refused there."""

import math
import shlex

import pytest
import torch
from torch import nn

import trtviz
from compiler.base.errors import InputError
from compiler.partition.selectors import NODE_SETTINGS
from compiler.settings.options import Settings
from compiler.targets.torchtrt.options import autocast_options
from tests.support import session_of


class Norm(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)


class Net(nn.Module):
    """``edited`` puts namesakes before the nodes of ``norm``."""

    def __init__(self, edited=False, norm=None):
        super().__init__()
        self.gate, self.norm = Norm() if edited else nn.Identity(), norm or Norm()

    def forward(self, x):
        return self.norm(self.gate(x).sin() * 900)


class Repeated(nn.Module):
    def __init__(self, *steps):
        super().__init__()
        self.steps = steps

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return x


class Cubed(nn.Module):
    def forward(self, x):
        return x.pow(3)


class WithoutGrad(nn.Module):
    def forward(self, x):
        with torch.no_grad():
            return x.pow(2).cos()


class Assigning(nn.Module):
    def forward(self, x):
        y = x.pow(2)
        y[:, 0] = x[:, 1]
        return y


def opened(model, rows=4, **settings):
    return session_of(model, torch.randn(rows, 16), min_block_size=1, **settings)


def saved(model, **settings):
    return opened(model, **settings).lasting()


def in_pytorch(session, settings):
    partition = session.partition(settings)
    nodes = (partition.snapshot[name] for name in partition.reasons)
    return [(node.name, node.origin.module) for node in nodes]


@pytest.mark.parametrize("setting", ["exclude_nodes", "unbuildable_nodes"])
def test_an_exclusion_follows_its_node(setting):
    settings = saved(Net(), **{setting: "pow_1"})
    edited = opened(Net(edited=True), rows=7)
    assert in_pytorch(edited, settings) == [("pow_2", "norm")]
    assert not edited.partition(settings).warnings
    assert getattr(edited.by_name(settings), setting) == ("pow_2",)


def test_the_fix_of_a_search_follows_its_nodes(tmp_path):
    low = {"precision": "fp16", "max_output_threshold": math.inf}
    result = trtviz.bisect(opened(Net(), **low))
    assert shlex.split(result.fix_flags)[1::2] == list(result.settings.fp32_nodes)
    trtviz.write_settings(result.settings, tmp_path / "fix.toml")
    edited = opened(Net(edited=True), **low)
    assert not edited.verify().passed
    assert edited.verify(trtviz.read_settings(tmp_path / "fix.toml")).passed


def test_a_node_in_a_region_without_grad_is_followed():
    settings = saved(Net(norm=WithoutGrad()), exclude_nodes="pow_1")
    assert in_pytorch(opened(Net(True, WithoutGrad())), settings) == [("pow_2", "norm")]


def test_each_node_that_lowering_made_is_followed():
    edited = Net(norm=Assigning())
    edited.gate = Assigning()
    first, second = opened(Net(norm=Assigning())), opened(edited)
    graph = first.lowering().lowered
    own = [node.name for node in graph.ops if node.origin.module == "norm"]
    assert any(name not in first.exported.snapshot for name in own)
    for name in own:
        settings = first.lasting(first.settings.replace(exclude_nodes=name))
        assert in_pytorch(first, settings) == [(name, "norm")]
        [(found, module)] = in_pytorch(second, settings)
        assert (second.lowering().lowered[found].op, module) == (graph[name].op, "norm")


EDITS = {
    "other source": (Net(), Net(norm=Cubed())),
    "one more alike": (Repeated(torch.square), Repeated(torch.square, torch.square)),
    "alike in another order": (
        Repeated(torch.square, torch.sin, torch.square, torch.cos),
        Repeated(torch.sin, torch.square, torch.cos, torch.square),
    ),
    "a renumbered list": (nn.Sequential(Norm(), Norm()), nn.Sequential(Norm(), Norm(), Norm())),
}


@pytest.mark.parametrize("setting", NODE_SETTINGS)
@pytest.mark.parametrize("edit", EDITS)
def test_a_node_that_cannot_be_told_is_refused(edit, setting):
    before, after = map(opened, EDITS[edit])
    name = next(n.name for n in before.exported.snapshot.ops if n.short_op in ("pow", "square"))
    settings = before.lasting(Settings(**{setting: name}))
    assert name in after.exported.snapshot
    with pytest.raises(InputError, match=r"saved for another export.*bisect again"):
        after.partition(settings)


def test_a_name_that_another_compiler_gave_holds_for_one_graph():
    first = opened(Net())
    named = Settings(target="torch-tensorrt", exclude_nodes="mul_1")
    settings = first.lasting(named)
    assert opened(Net()).by_name(settings) == named
    with pytest.raises(InputError, match="saved for another export"):
        opened(Net(edited=True)).by_name(settings)


def test_another_compiler_is_told_the_node_of_a_selector():
    session = opened(Net(), precision="fp16", fp32_nodes="pow_1")
    options = autocast_options(session.exported.snapshot, session.lasting())
    assert options["autocast_excluded_nodes"] == {"^pow_1$"}


def test_typed_names_and_patterns_keep_their_meaning():
    edited = opened(Net(edited=True))
    typed = edited.settings.replace(exclude_nodes="pow_1", fp32_nodes="pow*")
    assert in_pytorch(edited, typed) == [("pow_1", "gate")]
    lasting = edited.lasting(typed)
    assert lasting.fp32_nodes == ("pow*",)
    assert edited.lasting(lasting) == lasting and edited.by_name(lasting) == typed
