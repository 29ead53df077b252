import math
import zipfile

import pytest
import torch
from torch import nn

from compiler.base.errors import InputError
from compiler.settings.file import read_settings
from compiler.settings.options import Settings
from tests import flow_models as models
from tests.bisection.simulated_gpu import fuses, has_a_known_wrong_kernel, simulate_gpu
from trtviz.bisection import bisect, write_reproducer
from trtviz.session.session import Session
from trtviz.tui.screens.bisect.panes import CULPRIT, node_states, with_holders


def search(model, settings, **plan):
    with Session(model.path, settings, in_process=True) as session:
        result = bisect(session, repeats=1, **plan)
    assert result.fix_verified
    return result, [(culprit.name, culprit.op) for culprit in result.culprits]


@pytest.mark.parametrize(("effect", "fault"), [("convert", "convert"), ("build", "build")])
def test_a_fault_in_a_branch_is_named(planting, effect, fault):
    planting.plant(effect, "aten.sin.default", "sin")
    result, culprits = search(models.waves, Settings())
    assert (result.fault, culprits) == (fault, [("sin", "aten.sin.default")])


def test_a_wrong_node_in_a_branch_in_a_loop_is_the_only_culprit(planting):
    planting.plant("wrong", "aten.sin.default", "sin")
    result, culprits = search(models.waves, Settings(), find_all=True)
    assert culprits == [("sin", "aten.sin.default")]
    assert result.subgraph == ("map_impl",)
    graph = Session(models.waves.path, in_process=True).lowering().lowered
    assert with_holders(node_states(None, result), graph)["map_impl"] == CULPRIT


def test_a_scope_may_lie_within_a_body(planting):
    planting.plant("wrong", "aten.sin.default", "sin")
    assert search(models.waves, Settings(), scope="sin")[1] == [("sin", "aten.sin.default")]
    with Session(models.waves.path, in_process=True) as session:
        assert bisect(session, repeats=1, scope="exp..log").fault is None


def test_an_anonymous_reproducer_holds_the_loop_and_no_paths(planting, tmp_path):
    planting.plant("wrong", "aten.sin.default", "sin")
    with Session(models.waves.path, Settings(barriers="exp"), in_process=True) as session:
        made = write_reproducer(session, bisect(session, repeats=1), tmp_path / "r", anonymous=True)
    assert made.reproduces
    assert read_settings(made.folder / "settings.toml").barriers == ("exp",)
    assert b".py" not in zipfile.ZipFile(made.folder / "model.pt2").read(
        "archive/models/model.json"
    )


def test_an_overflow_in_a_branch_is_cured_there():
    settings = Settings(precision="fp16", max_output_threshold=math.inf)
    result, culprits = search(models.waves, settings)
    assert culprits == [("exp", "aten.exp.default")]
    assert result.engines_after == 1
    assert {s.name for s in result.failure.suspects if s.out_of_range} == {"exp", "log"}


def test_simulated_gpu_a_dropped_bias_in_a_loop_gets_a_barrier_there(monkeypatch):
    simulate_gpu(monkeypatch, has_a_known_wrong_kernel)
    result, culprits = search(models.mapped, Settings())
    assert (list(result.fix), result.engines_after) == (["barriers"], 1)
    assert ("relu", "aten.relu.default") in culprits


def test_simulated_gpu_a_fusion_in_a_branch_in_a_loop_is_named(monkeypatch):
    simulate_gpu(monkeypatch, fuses(("exp", "log")))
    result, culprits = search(models.waves, Settings())
    assert [name for name, _ in culprits] == ["exp", "log"]
    assert list(result.fix_entries) == [("barriers", "exp")]


def test_a_selector_finds_its_node_in_a_body_until_that_body_changes():
    def exported(before, within):
        @models.flowing(models.rows(3))
        def model(m, flow, x):
            return flow.map(lambda row: within(row).exp(), before(x))

        return Session(model.path, in_process=True)

    saved = exported(torch.neg, torch.sin).lasting(Settings(barriers="exp"))
    assert exported(torch.exp, torch.sin).by_name(saved).barriers == ("exp_1",)
    with pytest.raises(InputError, match="saved for another export"):
        exported(torch.neg, torch.exp).by_name(saved)


def test_rounding_in_a_loop_is_cured_by_module_and_its_cost_is_counted():
    torch.manual_seed(0)

    @models.flowing(torch.randn(6, 4, 8), up=nn.Linear(8, 8), down=nn.Linear(8, 24))
    def model(m, flow, x):
        return flow.map(lambda row: m.down((m.up(row) * 200).sin()), x)

    # On a GPU, fp32 would be no cure: its products are in TF32, which has the digits of fp16.
    settings = Settings(precision="fp16", max_output_threshold=math.inf, runner="emulator")
    result, _ = search(model, settings)
    assert (result.cause, result.engines_after) == ("rounding", 1)
    assert "linear" in result.fixed_nodes and "linear_1" not in result.fixed_nodes
    assert result.fp32_share == pytest.approx(8 / (8 + 24), abs=0.02)
