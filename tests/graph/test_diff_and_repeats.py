import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler.graph.diff import diff, node_line, tally
from compiler.graph.repeats import Item, Run, find_repeats, find_runs
from tests.maps.map_support import graph, op, source, stack_of, tensor

X = source("x", 2, 4)


def test_a_diff_pairs_by_name_and_leaves_a_removed_node_where_it_was():
    before = graph(X, op("sin", "x"), op("clone", "sin"), op("cos", "clone"), op("exp", "cos"))
    after = graph(X, op("sin", "x"), op("cos", "sin"), op("relu", "cos"), op("exp", "cos"))
    changes = diff(before, after)
    assert [(c.node.name, c.status) for c in changes[1:-1]] == [
        ("sin", "same"),
        ("clone", "removed"),
        ("cos", "changed"),
        ("relu", "added"),
        ("exp", "same"),
    ]
    assert tally(changes) == {"same": 4, "removed": 1, "changed": 1, "added": 1}
    assert node_line(after["cos"]) == "cos: f32[2,4] = aten.cos.default(sin)"


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (op("mul", "x", 2), op("mul", "x", 2, module="moved"), "same"),
        (op("mul", "x", float("nan")), op("mul", "x", float("nan")), "same"),
        (op("mul", "x", 2), op("mul", "x", 3), "changed"),
        (op("mul", "x", 1), op("mul", "x", 1.0), "changed"),
        (op("mul", "x", 2), op("mul", "x", 2, value=tensor(2, 4, dtype="float16")), "changed"),
    ],
)
def test_what_counts_as_a_change(before, after, status):
    assert diff(graph(X, before), graph(X, after))[1].status == status


def test_numbered_modules_repeat_until_a_shape_or_a_label_differs():
    snapshot = stack_of(7, width=lambda at: 4 if at < 5 else 8)
    assert [repeat.title for repeat in find_repeats(snapshot)] == ["layers.0-4", "layers.5-6"]
    marked = find_repeats(snapshot, lambda node: node.name == "sin_2")
    assert [repeat.indices for repeat in marked] == [(0, 1), (3, 4), (5, 6)]
    assert [nodes[0] for nodes in marked[1].instances] == ["mul_3", "mul_4"]


def test_an_inner_repeat_is_found_in_the_first_instance_only():
    nodes = [op(f"sin_{a}_{b}", "x", module=f"stages.{a}.layers.{b}") for a in "01" for b in "012"]
    titles = [repeat.title for repeat in find_repeats(graph(X, *nodes))]
    assert titles == ["stages.0-1", "stages.0.layers.0-2"]


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ("", []),
        ("abcde", []),
        ("xababababy", [(1, 2, 4)]),
        ("aabaabaab", [(0, 3, 3)]),
        ("aaaxbcbc", [(0, 1, 3), (4, 2, 2)]),
    ],
)
def test_runs(text, runs):
    assert find_runs([Item(letter) for letter in text]) == runs


def test_a_run_starts_at_a_modules_edge_and_ends_where_the_wiring_changes():
    items = [Item(letter, depth=int(letter != "a")) for letter in "bcabcabc"]
    assert find_runs(items) == [Run(2, 3, 2)]
    wired = [Item("ab"[at % 2], [at - 1] if at in (1, 3) else []) for at in range(6)]
    assert find_runs(wired, least_saving=2) == [Run(0, 2, 2)]


@given(st.text("abc", max_size=60))
def test_runs_are_true_repeats_and_do_not_overlap(text):
    end = 0
    for run in find_runs([Item(letter) for letter in text]):
        assert run.start >= end and run.times > 1
        assert text[run.start : run.end] == text[run.start :][: run.period] * run.times
        end = run.end
