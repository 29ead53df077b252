"""A pass that fails: the stages so far, the node at fault, and the settings that get past it."""

import json
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from compiler.base.errors import InputError
from compiler.graph.stopped import PassFailed
from compiler.lowering import pipeline
from compiler.program.program import fake_of, is_op
from compiler.protocol.events import PassStarted
from compiler.protocol.requests import Lower
from compiler.settings.options import Settings
from tests.support import export
from tests.tui.driving import in_loop, opened
from trtviz.cli.main import main
from trtviz.session.executors import InProcess, WorkerLost
from trtviz.session.fatal_passes import lower_in_worker
from trtviz.session.session import Session
from trtviz.ways_past import search

aten = torch.ops.aten


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.rand(4, 4)), nn.Parameter(torch.rand(4))

    def forward(self, x):
        y = x @ self.weight + self.bias
        y = y.relu()
        return y.tanh().relu()


RELU_LINE = f"{__file__}:{Model.forward.__code__.co_firstlineno + 2}"


@pytest.fixture(scope="module")
def path():
    return export(Model(), torch.randn(2, 4))


@pytest.fixture(autouse=True)
def _own_passes(monkeypatch):
    monkeypatch.setattr("trtviz.session.session.Worker", InProcess)
    monkeypatch.setattr("trtviz.session.lowering_cache.recall", lambda key: None)
    before = list(pipeline.PASSES)
    yield
    pipeline.PASSES[:] = before


def stopped(path, function, after="", **settings):
    pipeline.lowering_pass(after=after)(function)
    session = Session(path, Settings(**settings))
    return session, session.lowering_so_far()


def in_a_rule(program):
    program.rewrite(lambda program, node: 1 / 0, aten.relu)


def in_a_loop(program):
    for _, node in enumerate(program.graph.nodes):
        if is_op(node, aten.relu):
            _choke_on(node.args[0])


def _choke_on(argument):
    return argument.meta["missing"]


def at_a_neighbour(program):
    for node in program.ops:
        for user in node.users:
            _choke_on(user)


def in_a_work_list(program):
    pending = program.ops[::-1]
    while pending:
        node = pending.pop()
        if is_op(node, aten.relu):
            sys.exit("no relu")


def in_one_statement(program):
    first, relu = program.ops[0], program.by_name()["relu"]
    assert first is not None
    relu.update_arg(5, None)


def after_a_loop(program):
    for node in program.ops:
        node.meta["seen"] = True
    raise OSError("no such table")


def after_breaking_the_graph(program):
    relu = program.by_name()["relu"]
    program.output.prepend(relu)
    raise ValueError(f"cannot move {relu.name}")


def after_erasing_it(program):
    for node in program.ops:
        if is_op(node, aten.relu):
            node.replace_all_uses_with(node.args[0])
            program.graph.erase_node(node)
            raise KeyError("late")


@pytest.mark.parametrize(
    ("function", "node", "error"),
    [
        (in_a_rule, "relu", "ZeroDivisionError"),
        (in_a_loop, "relu", "KeyError"),
        (at_a_neighbour, "relu", "KeyError"),
        (in_a_work_list, "relu", "SystemExit"),
        (in_one_statement, "relu", "IndexError"),
        (after_a_loop, None, "OSError"),
        (after_breaking_the_graph, "relu", "ValueError"),
        (after_erasing_it, "relu", "KeyError"),
    ],
)
def test_the_node_is_found_however_the_pass_is_written(path, function, node, error):
    session, lowering = stopped(path, function)
    failure = lowering.failure
    assert (failure.name, failure.node) == (function.__name__, node)
    assert failure.source == (node and RELU_LINE) and failure.message.startswith(error)
    assert session.stage_names()[-2:] == ["remove_casts", function.__name__]
    assert [n.short_op for n in lowering.lowered.ops] == ["linear", "relu", "tanh", "relu"]
    with pytest.raises(PassFailed, match=f"--skip-pass {function.__name__}"):
        session.partition()


def test_the_last_stage_shows_how_far_the_pass_came(path):
    def half_way(program):
        def rule(program, node):
            assert node.name == "relu"
            return program.call(aten.abs.default, node.args[0])

        program.rewrite(rule, aten.relu)

    graph = stopped(path, half_way)[1].lowered
    assert (graph["relu"].short_op, graph["relu_1"].short_op) == ("abs", "relu")
    assert graph["relu_1"].note.startswith("failed here: AssertionError")


def test_one_of_our_passes_is_treated_alike(path, monkeypatch):
    monkeypatch.setattr("compiler.lowering.passes.fuse_matmul_bias._scaled", lambda *_: 1 / 0)
    session = Session(path)
    lowering = session.lowering_so_far()
    assert lowering.failure[:2] == ("fuse_matmul_bias", "add")
    [attempt] = search(session, lowering)
    assert (attempt.change, attempt.passed) == ("--skip-pass fuse_matmul_bias", True)


def test_bad_input_is_a_failed_pass_only_if_it_is_about_a_node(path):
    def refuse(*_):
        raise InputError("Not this.")

    def of_a_node(program):
        program.rewrite(refuse, aten.relu)

    session, lowering = stopped(path, of_a_node)
    assert lowering.failure.source == RELU_LINE
    with pytest.raises(InputError, match=r"of_a_node failed\. Not this\. It was at the node relu"):
        session.lowering()
    with pytest.raises(InputError, match=r"^Not this\.$"):
        stopped(path, refuse, after="decompose")


def dislikes_half(*names):
    def picky(program):
        for node in program.ops:
            assert node.name not in names or fake_of(node).dtype == torch.float32

    return picky


@pytest.mark.parametrize(
    ("names", "tried"),
    [
        (["relu"], {"--fp32-node relu": True}),
        (["relu", "relu_1"], {"--fp32-node relu": False, "--fp32-op aten.relu.default": True}),
    ],
)
def test_the_search_keeps_as_little_in_fp32_as_it_can(path, names, tried):
    session, lowering = stopped(path, dislikes_half(*names), "autocast", precision="fp16")
    found = {attempt.change: attempt.passed for attempt in search(session, lowering)}
    assert found == {**tried, "--skip-pass picky": True}


def test_the_search_follows_one_failure_to_the_next(path):
    pipeline.lowering_pass(in_a_rule)
    attempts = search(*stopped(path, in_a_loop))
    assert [attempt.passed for attempt in attempts] == [False, True]
    assert attempts[0].outcome.startswith("in_a_loop fails at relu")
    assert attempts[1].settings.skip_passes == ("in_a_rule", "in_a_loop")


def test_a_pass_that_must_run_is_helped_by_skipping_the_maker_of_its_node(path):
    def needed(program):
        program.rewrite(lambda program, node: 1 / 0, aten.linear)

    pipeline.PASSES.append(pipeline.Pass(needed, required=True))
    session = Session(path)
    [attempt] = search(session, session.lowering_so_far())
    assert (attempt.change, attempt.passed) == ("--skip-pass fuse_matmul_bias", True)


def test_the_commands_work_up_to_the_failure(path, tmp_path, capsys):
    def run(command, *words):
        return main([command, str(path), *map(str, words)]), capsys.readouterr().out

    assert json.loads(run("report", "--json")[1])["failed_pass"] is None
    pipeline.lowering_pass(in_a_rule)
    status, out = run("report", "--json", "--max-output-threshold", 9)
    data, message = json.loads(out), "ZeroDivisionError: division by zero"
    failed = {"name": "in_a_rule", "node": "relu", "source": RELU_LINE, "message": message}
    assert (status, data["failed_pass"], data["stages"][-1]["name"]) == (1, failed, "in_a_rule")
    assert [way["change"] for way in data["tried_in_vain"]] == ["without --max-output-threshold"]
    assert run("report", *data["ways_past"][0]["flags"])[0] == 0
    assert "y = y.relu()" in run("report", "--no-search")[1]
    assert run("show", "--list")[1].split()[-1] == "in_a_rule"
    assert "+ add" in run("show", "--stage", "fuse_matmul_bias", "--diff")[1]
    assert "failed here: ZeroDivisionError" in run("show", "--trace", "relu")[1]
    assert [run("show", *words)[0] for words in ([], ["--stage", "clean_up"])] == [1, 1]
    for name, *words in [("a.dot",), ("b.dot", "--diff"), ("c.dot", "--stage", "decompose")]:
        assert run("export", "-o", tmp_path / name, *words)[0] == 0
        assert "The pass in_a_rule failed" in (tmp_path / name).read_text()
    assert [run("export", "-o", tmp_path / name)[0] for name in ("d.html", "e.graphml")] == [0, 0]


@in_loop
async def test_the_tui_opens_on_the_node_and_applies_a_way_past(path):
    pipeline.lowering_pass(in_a_rule)
    async with opened(Session(path, in_process=True)) as user:
        assert (user.browser.stage, user.selected) == ("in_a_rule", "relu")
        await user.press("{")
        assert user.browser.stage == "fuse_matmul_bias"
        await user.press("t")
        assert "failed here: ZeroDivisionError" in user.text
        await user.press("escape", "a")
        assert "✓ --skip-pass in_a_rule" in user.text
        await user.press("enter")
        assert user.settings.skip_passes == ("in_a_rule",) and user.workspace.is_settled


@pytest.mark.parametrize(("deaths", "last"), [(1, Lower()), (2, Lower("mine", "It died."))])
def test_only_a_second_death_is_held_against_a_pass(deaths, last):
    jobs = []

    def run(job):
        jobs.append(job)
        if len(jobs) <= deaths:
            raise WorkerLost("It died.", "crash", (), PassStarted("mine"))

    lower_in_worker(run)
    assert jobs == [Lower()] * deaths + [last]


@pytest.mark.slow
def test_a_pass_that_kills_the_worker_keeps_the_stages_before_it(path, tmp_path, monkeypatch):
    monkeypatch.undo()
    plugin = Path(tmp_path, "fatal.py")
    plugin.write_text("import os, trtviz\n@trtviz.lowering_pass\ndef fatal(_): os.abort()\n")
    with Session(path, Settings(imports=str(plugin))) as session:
        failure = session.lowering_so_far().failure
        assert (failure.name, failure.node) == ("fatal", None) and "SIGABRT" in failure.message
        assert session.stage_names()[-2:] == ["remove_casts", "fatal"]
