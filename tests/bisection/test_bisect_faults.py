"""Real searches, with real builds, for faults that are planted in this process."""

import math
import os
import threading

import pytest
import torch
from torch import nn

import trtviz
from compiler.base.errors import InputError
from compiler.lowering.pipeline import PASSES
from compiler.protocol.bisecting import LOSSY_PASSES
from compiler.settings.options import Settings
from tests.support import export, save, session_of
from tools.cases import export_case
from trtviz.bisection import Bisector, Plan, bisect, node_errors, resolve_scope, write_reproducer
from trtviz.session.executors import Cancelled
from trtviz.session.session import Session

TANH, RELU = ("aten.tanh.default", "tanh"), ("aten.relu.default", "relu")
FP16 = {"precision": "fp16", "max_output_threshold": math.inf}


@pytest.fixture
def session(branches):
    return Session(branches, in_process=True)


def names(result):
    return [culprit.name for culprit in result.culprits]


def fix_by_name(result):
    return {key: [entry.partition("@")[0] for entry in value] for key, value in result.fix.items()}


def said(result):
    return " ".join((*result.fault_sentences(), *result.fix_sentences()))


def assert_fixed(session, result):
    assert result.fix_verified
    fixed = session.settings.replace(**result.fix)
    assert fixed == result.settings
    # On a GPU the check would hold each engine to its own tolerance, not the session's.
    assert not any(engine.fault for engine in session.build(fixed.replace(check=False)))
    assert session.verify(fixed).passed
    assert result.engines_after == len(session.partition(fixed).engines)


@pytest.mark.parametrize(
    ("effect", "fault", "setting"),
    [
        ("convert", "convert", "exclude_nodes"),
        ("build", "build", "unbuildable_nodes"),
        ("run", "run", "exclude_nodes"),
        ("nan", "accuracy", "exclude_nodes"),
        ("wrong", "accuracy", "exclude_nodes"),
    ],
)
def test_each_kind_of_fault_is_named_and_cured(session, planting, effect, fault, setting):
    planting.plant(effect, *TANH)
    result = bisect(session, repeats=1)
    assert (result.fault, names(result)) == (fault, ["tanh"])
    assert fix_by_name(result) == {setting: ["tanh"]}
    assert "conftest.py" in result.culprits[0].source
    assert "magnifying" not in said(result) and "names no culprit" not in said(result)
    assert_fixed(session, result)


def test_a_healthy_model_is_not_blamed(session):
    result = bisect(session)
    assert (result.fault, result.culprits, result.fix, result.trials) == (None, (), {}, 3)


def test_a_converter_that_raises_only_within_a_block(session, planting):
    planting.plant_pair("convert", *RELU, *TANH)
    result = bisect(session, repeats=1)
    assert (result.fault, names(result)) == ("convert", ["relu", "tanh"])


def test_two_nodes_that_fail_only_in_one_engine(session, planting, tmp_path):
    planting.plant_pair("wrong", *RELU, "aten.sigmoid.default", "sigmoid")
    result = bisect(session, repeats=1)
    assert names(result) == ["relu", "sigmoid"]
    assert result.subgraph == ("relu", "linear_2", "sigmoid")
    assert len(result.fix_entries) == 1
    assert_fixed(session, result)
    assert write_reproducer(session, result, tmp_path).reproduces


def test_all_culprits_across_blocks_though_full_compilation_was_asked_for(session, planting):
    planting.plant("wrong", *RELU)
    planting.plant("wrong", "aten.add.Tensor", "add")
    split = Settings(min_block_size=1, exclude_ops="mul")
    assert names(bisect(session, split, find_all=True, repeats=1)) == ["relu", "add"]
    session.settings = Settings(require_full_compilation=True)
    result = bisect(session, repeats=1)
    assert "--no-require-full-compilation" in result.fix_flags
    assert_fixed(session, result)


def test_a_fault_that_comes_and_goes(session, planting):
    planting.plant_sometimes("nan", *TANH, seed=1)
    result = bisect(session, scope="tanh..sigmoid")
    assert (result.intermittent, names(result)) == (True, ["tanh"])
    assert "comes and goes" in said(result)


def test_an_error_is_told_from_what_later_nodes_inherit(session, planting):
    planting.plant("wrong", *TANH)
    errors = node_errors(session).nodes
    assert [name for name, error in errors.items() if not error.own_passed] == ["tanh"]
    failed = [name for name, error in errors.items() if not error.passed]
    assert failed == ["tanh", "mul", "add", "linear_3"]
    tanh = errors["tanh"]
    assert tanh.actual.high == pytest.approx(tanh.expected.high * 1.1 + 0.05, abs=0.01)
    assert all(s.actual == pytest.approx(s.expected * 1.1 + 0.05, abs=0.01) for s in tanh.samples)


def test_an_overflow_that_does_no_harm_is_not_the_culprit():
    def model(x):
        gate = torch.sigmoid(x.abs() * 1e4 * 1e4)  # inf in fp16, and then 1 all the same
        return torch.sqrt((x * gate * 1e3).square())

    session = session_of(model, torch.randn(4, 8), **FP16)
    result = bisect(session, repeats=1)
    assert [session.lowering().lowered[n].short_op for n in names(result)] in (["square"], ["pow"])
    assert_fixed(session, result)


def test_an_overflow_in_pytorch_is_found_and_no_node_of_its_cure_can_go():
    settings = Settings(min_block_size=99, **FP16)
    session = Session(save(export_case("fp16_norm_overflow")), settings, in_process=True)
    result = bisect(session)
    assert names(result) == ["pow_1"]
    assert_fixed(session, result)
    for name in result.fix["fp32_nodes"]:
        assert not session.verify(result.settings.toggled("fp32_nodes", name)).passed


def test_an_overflow_behind_a_pass_that_acts_only_in_fp16():
    layers = [
        nn.Conv2d(2, 2, 1),
        nn.BatchNorm2d(2),
        nn.ReLU(),
        nn.Conv2d(2, 2, 1),
        nn.BatchNorm2d(2),
    ]
    layers[0].bias.data.fill_(100)
    layers[3].weight.data.fill_(1000)
    session = session_of(nn.Sequential(*layers).eval(), torch.randn(1, 2, 4, 4), **FP16)
    result = bisect(session, repeats=1)
    assert [culprit.module for culprit in result.culprits] == ["3"]
    assert_fixed(session, result)
    assert list(LOSSY_PASSES) == [step.name for step in PASSES if step.lossy]


def test_dynamic_sizes_tuples_and_writes_cross_into_trials(planting, tmp_path):
    def model(x, total):
        total.add_(x.sum(0))
        first, second = x.reshape(x.shape[0], 2, 4).max(-1)
        return (first.tanh() + second).reshape(x.shape[0] * 2) * total.sum()

    planting.plant("wrong", *TANH)
    batch = {0: torch.export.Dim("batch", min=2, max=16)}
    session = session_of(model, torch.randn(3, 8), torch.ones(8), dynamic=[batch, None])
    result = bisect(session, strategy="sequential", repeats=1)
    assert names(result) == ["tanh"]
    assert [n for n, e in node_errors(session).nodes.items() if not e.own_passed] == ["tanh"]
    assert write_reproducer(session, result, tmp_path).reproduces


def fold_without_eps(program):
    def rule(program, node):
        return program.call(node.target, *node.args[:7], 1e-5, *node.args[8:])

    program.rewrite(rule, "aten.batch_norm")


def drop_relu(program):
    program.rewrite(lambda program, node: node.args[0], "aten.relu")


def double_weight(program):
    weight = program.by_name()["conv2d"].args[1]
    weight.meta["weight"] = weight.meta["weight"].map(lambda tensor: tensor * 2)


@pytest.mark.parametrize(
    ("wrong", "node"),
    [(fold_without_eps, "batch_norm"), (drop_relu, "relu"), (double_weight, "conv2d")],
)
def test_an_error_that_a_pass_brings_in_is_blamed_on_the_pass(planting, tmp_path, wrong, node):
    path = save(export_case("batchnorm_fold"))
    trtviz.lowering_pass(after="remove_mutation")(wrong)
    session = Session(path, Settings(min_block_size=1), in_process=True)
    result = bisect(session, repeats=1)
    assert (result.fault, result.pass_name, names(result)) == ("accuracy", wrong.__name__, [node])
    assert result.fix == {"skip_passes": [wrong.__name__]}
    assert_fixed(session, result)
    assert write_reproducer(session, result, tmp_path).reproduces


def test_a_pass_that_raises_is_named(session, planting):
    @trtviz.lowering_pass
    def broken(program):
        raise ValueError("planted")

    result = bisect(session)
    assert (result.fault, result.pass_name, result.fix_verified) == ("convert", "broken", True)


def test_a_reproducer_grows_until_the_error_shows(planting, monkeypatch, tmp_path):
    monkeypatch.setitem(planting.EFFECTS, "slight", lambda net, y: net.binary("PROD", y, 1.0001))
    planting.plant("slight", *TANH)
    session = session_of(lambda x: (x.tanh() * 3e3).sin().neg().abs(), torch.randn(4, 8))
    result = bisect(session, repeats=1)
    reproducer = write_reproducer(session, result, tmp_path)
    assert (names(result), reproducer.nodes) == (["tanh"], ("tanh", "mul", "sin"))
    assert reproducer.reproduces


def test_a_small_error_that_later_nodes_magnify_is_called_so(planting, monkeypatch):
    monkeypatch.setitem(planting.EFFECTS, "slight", lambda net, y: net.binary("PROD", y, 1.0001))
    planting.plant("slight", *TANH)
    result = bisect(
        session_of(lambda x: (x.tanh() * 3e3).sin(), torch.randn(4, 8), min_block_size=1), repeats=1
    )
    assert (names(result), fix_by_name(result)) == (["tanh"], {"exclude_nodes": ["tanh"]})
    assert "magnifying a small error" in said(result)


def test_a_fix_that_names_no_culprit_says_why(planting, monkeypatch):
    for op, error in {"tanh": 1.2, "sin": -0.6, "cos": 3.0}.items():
        monkeypatch.setitem(planting.EFFECTS, op, lambda net, y, by=error: net.binary("SUM", y, by))
        planting.plant(op, f"aten.{op}.default", op)
    session = session_of(
        lambda x: x.tanh() + x.sin() + x.cos(), torch.randn(4, 8), atol=1, rtol=0, min_block_size=1
    )
    result = bisect(session, strategy="sequential", repeats=1)
    assert (names(result), fix_by_name(result)) == (["tanh"], {"exclude_nodes": ["cos"]})
    assert "names no culprit" in said(result)
    assert_fixed(session, result)


def test_a_reproducer_says_so_when_random_weights_lose_the_fault(tmp_path):
    layer = nn.Linear(256, 1, bias=False)
    layer.weight.data = torch.tensor([[20.0, -20.0] * 128])
    path = export(layer, layer.weight.data.clone())
    session = Session(path, Settings(min_block_size=1, **FP16), in_process=True)
    result = bisect(session, repeats=1)
    assert write_reproducer(session, result, tmp_path).reproduces
    assert not write_reproducer(session, result, tmp_path, anonymous=True).reproduces


def test_stepping_marking_going_back_and_resuming(session, planting):
    planting.plant("wrong", *TANH)
    plan = Plan(repeats=1)
    first = Bisector(session, plan=plan, resume=True)
    assert [first.step().verdict for _ in range(3)] == ["bad", "good", "bad"]
    asked = first.question
    first.mark(2, "good")
    assert "tanh" not in first.question.suspects
    assert Bisector(session, plan=plan, resume=True).trials == first.trials
    first.back()
    first.step()
    resumed = Bisector(session, plan=plan, resume=True)
    assert (resumed.question, len(resumed.trials)) == (asked, 3)
    assert names(resumed.finish()) == ["tanh"]
    assert Bisector(session, plan=plan, resume=True).trials == resumed.trials
    assert not Bisector(session, Settings(atol=9), plan, resume=True).trials
    resumed.forget()
    assert not Bisector(session, plan=plan, resume=True).trials


def test_a_check_that_cannot_run_or_is_cancelled_gives_no_verdict(session, tmp_path):
    with pytest.raises(InputError, match="could not be run"):
        bisect(session, check=str(tmp_path / "missing.sh"))
    os.mkfifo(begun := tmp_path / "begun")
    bisector = Bisector(session, plan=Plan(check=f"echo > {begun}; sleep 600"))
    threading.Thread(target=lambda: (begun.read_text(), bisector.cancel()), daemon=True).start()
    with pytest.raises(Cancelled):
        bisector.step()
    assert not bisector.trials


@pytest.mark.parametrize(
    ("scope", "nodes"),
    [
        ("left", ("linear_1",)),
        ("..relu", ("linear", "relu")),
        ("add..mul", ("mul", "add")),
        (["head", "tanh"], ("tanh", "linear_3")),
        ("", None),
    ],
)
def test_scopes(session, scope, nodes):
    assert resolve_scope(session, scope) == nodes
    assert len(resolve_scope(session, "acc_0")) == 9


@pytest.mark.parametrize("scope", ["lefft", "relu..tan"])
def test_an_unknown_scope_gets_the_nearest_name(session, scope):
    with pytest.raises(InputError, match=r"Did you mean (left|tanh)"):
        resolve_scope(session, scope)
