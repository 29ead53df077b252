"""Matching the nodes of two exports: an edit shows as itself, and renumbering as nothing."""

import copy
import random
from contextlib import closing
from itertools import pairwise

import pytest
import torch
from torch import nn
from torch.export import Dim

from compiler.graph.edits.alignment import align
from compiler.graph.edits.edit import Export, graph_edit
from compiler.graph.edits.merging import merged_changes
from compiler.graph.origin import Origin
from compiler.graph.snapshot import Node, Ref, Snapshot, output_node
from compiler.graph.values import Value
from compiler.partition.carrying import carry_settings
from compiler.pt2.archive import Archive
from compiler.pt2.exported import read_exported
from compiler.pt2.weight_marks import weight_marks
from compiler.settings.options import Settings
from tests.support import export

X = torch.ones(2, 4)


def version(model, *inputs, dynamic=None):
    with closing(Archive(export(model, *(inputs or [X]), dynamic=dynamic))) as archive:
        exported = read_exported(archive)
        return Export(exported.snapshot, exported.symbols, weight_marks(archive, exported))


def edit_of(old, new, *inputs):
    return graph_edit(version(old, *inputs), version(new, *inputs))


def told(edit):
    """Each edited node as a sign and its name. A changed one also has what differs."""
    return [
        *(f"+{change.node.name}" for change in edit.added),
        *(f"-{change.node.name}" for change in edit.removed),
        *(f"~{change.node.name}:{','.join(change.aspects)}" for change in edit.changed),
    ]


def weights(edit):
    return [after.args[0] for _, after in edit.weights]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.linear(x).relu()


def one_order(x):
    a = x.sin() * 2
    b = x.cos() * 2
    return a - b


def other_order(x):
    b = x.cos() * 2
    a = x.sin() * 2
    return a - b


def without_grad(function):
    def run(x):
        with torch.no_grad():
            y = function(x.exp()) * 2
        return y.cos()

    return run


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (lambda x: (x * 2).relu() * 4, lambda x: (x * 3 * 2).relu() * 4, ["+mul"]),
        (lambda x: (x * 2).relu() * 4, lambda x: (x * 2.0).relu() * 4, ["~mul:arguments"]),
        (lambda x: x.exp().lgamma().cos(), lambda x: x.exp().log().cos(), ["+log", "-lgamma"]),
        (lambda x: x.sin() - x.cos(), lambda x: x.cos() - x.sin(), ["~sub:inputs"]),
        (lambda x: (x.sin(), x.cos()), lambda x: (x.cos(), x.sin()), ["~output:inputs"]),
        (lambda x: x.exp().sin() + x, lambda x: (y := x.exp()).sin() + y, ["~add:inputs"]),
        (one_order, other_order, []),
        (lambda x: x[x > 0].sum(), lambda x: x[x > 1].sum() + x[x > 0].sum(), None),
    ],
)
def test_an_edit_shows_as_itself(old, new, expected):
    edit = edit_of(old, new)
    if expected is None:  # the sizes that depend on data are renumbered, in the asserts too
        assert edit.added and not edit.removed and not edit.changed
    else:
        assert told(edit) == expected


def test_a_layer_among_its_like_is_found_by_its_weights_and_settings_follow():
    old = nn.Sequential(*(Residual() for _ in range(4)))
    new = copy.deepcopy(old).insert(1, Residual())
    before, after = version(old), version(new)
    edit = graph_edit(before, after)
    assert told(edit) == ["+linear_1", "+relu_1", "+add_1"] and not edit.weights
    named = Settings(
        exclude_nodes=("relu", "relu_1", "relu_2_part"),
        exclude_modules=("2", "1.lin*", "Linear"),
        fp32_nodes="relu*",
    )
    carried, dropped = carry_settings(named, edit, ())
    assert carried.exclude_nodes == ("relu", "relu_2", "relu_3_part") and not dropped
    assert carried.exclude_modules == ("3", "2.lin*", "Linear") and carried.fp32_nodes == ("relu*",)

    back = graph_edit(after, before)
    assert carry_settings(named, back, ()).dropped == (
        "--exclude-node relu_1",
        "--exclude-module 1.lin*",
    )
    changes = merged_changes(back, back.old, back.new)
    removed = [change.node for change in changes if change.status == "removed"]
    assert [(node.name, node.origin.module) for node in removed if node.kind == "op"] == [
        ("linear_1 (old)", "1 (old).linear"),
        ("relu_1 (old)", "1 (old)"),
        ("add_1 (old)", "1 (old)"),
    ]


def test_weights_that_a_seed_hands_on_do_not_mislead():
    def seeded(*activations):
        torch.manual_seed(0)
        return nn.Sequential(*(m for kind in activations for m in (nn.Linear(4, 4), kind())))

    edit = edit_of(seeded(nn.ReLU, nn.Tanh, nn.SiLU), seeded(nn.ReLU, nn.GELU, nn.Tanh, nn.SiLU))
    assert sorted(change.node.short_op for change in edit.added) == ["gelu", "linear"]
    assert not edit.removed and not edit.changed


def test_other_weights_change_no_node_even_with_no_checksums():
    old = nn.Sequential(Residual(), Residual())
    new = copy.deepcopy(old)
    new[1].linear.bias.data += 1
    before, had_checksums = version(old), torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(False)
    try:
        edit = graph_edit(before, version(new))
    finally:
        torch.serialization.set_crc32_options(had_checksums)
    assert told(edit) == [] and weights(edit) == ["1.linear.bias"]


def test_wrapping_a_model_changes_nothing_and_constants_pair_by_their_readers():
    assert told(edit := edit_of(inner := Residual(), nn.Sequential(nn.Sequential(inner)))) == []
    assert not edit.weights
    edit = edit_of(
        lambda x: x * torch.tensor([2.0]), lambda x: (x + torch.tensor([5.0])) * torch.tensor([2.0])
    )
    assert not edit.weights and not edit.removed and not edit.changed


def test_renamed_inputs_and_sizes_are_no_change_but_another_range_is():
    class Old(nn.Module):
        def forward(self, x):
            return x.reshape(x.shape[0] * x.shape[1]).exp()

    class New(nn.Module):
        def forward(self, pixels):
            return pixels.reshape(pixels.shape[0] * pixels.shape[1]).exp()

    def sized(model, most):
        return version(model, dynamic=({0: Dim("a", max=most), 1: Dim("b", max=9)},))

    old, new = sized(Old(), 8), sized(New(), 8)
    assert {symbol.name for symbol in old.symbols}.isdisjoint(s.name for s in new.symbols)
    assert told(edit := graph_edit(old, new)) == []
    ranges = Settings(shape_ranges=("x.0=1:4", f"{old.symbols[1].name}=2:5"))
    expected = ("pixels.0=1:4", f"{new.symbols[1].name}=2:5")
    assert carry_settings(ranges, edit, old.symbols).settings.shape_ranges == expected
    assert told(graph_edit(old, sized(New(), 16))) == ["~pixels:range"]


def test_an_edit_inside_a_body_is_found():
    edit = edit_of(without_grad(torch.lgamma), without_grad(lambda x: x * 3))
    assert [(change.node.name, bool(change.inside)) for change in edit.removed] == [
        ("lgamma", True)
    ]
    assert [change.node.name for change in edit.added] == ["mul"]
    assert [change.aspects for change in edit.changed] == [("body",)]
    assert edit.new_name("mul") == "mul_1" and edit.new_name("lgamma") is None


def chain(steps):
    """A loop in one module, numbered as export would. Each step is an op and its constant."""
    value = Value("tensor", "float32", (2, 4))
    nodes = [Node("x", "input", "input", value=value)]
    for number, (op, constant) in enumerate(steps):
        name, last = f"{op}_{number}", nodes[-1].name
        args, origin = (Ref(last), constant), Origin((name,), (op,))
        nodes.append(Node(name, "op", f"aten.{op}.Tensor", args, (), (last,), value, origin))
    return Export(Snapshot("exported", (*nodes, output_node([Ref(nodes[-1].name)]))))


def test_scattered_edits_of_a_long_loop_are_all_that_shows():
    old = [("mul", 2), ("add", 1), ("pow", 2)] * 1000
    new = list(old)
    del new[2500]
    new[1700] = (new[1700][0], 7)
    new[900:900] = [("sub", 1)] * 40
    new.insert(10, ("div", 3))
    edit = graph_edit(chain(old), chain(new))
    assert (len(edit.added), len(edit.removed), len(edit.changed)) == (41, 1, 1)


def test_alignment_finds_the_best_pairs():
    def best(old, new):
        if not old or not new:
            return 0
        paired = best(old[1:], new[1:]) + (old[0] if old[0] == new[0] else 0)
        return max(paired, best(old[1:], new), best(old, new[1:]))

    dice = random.Random(0)
    for _ in range(100):
        old, new = (dice.choices([1, 2, 3], k=dice.randrange(6)) for _ in range(2))
        places = list(align(range(len(old)), range(len(new)), scorer(old, new)))
        assert sum(old[i] for i, _ in places) == best(old, new)
        assert all(i > k and j > m for (i, j), (k, m) in pairwise(places))


def scorer(old, new):
    return lambda i, j: old[i] if old[i] == new[j] else 0
