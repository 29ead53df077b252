"""Faults as real models have them: an overflow in every layer, rounding, and a wrong fusion."""

import math

import pytest
import torch
from torch import nn

from compiler.base.errors import InputError
from compiler.lowering.passes.autocast import rules
from compiler.partition.matching import PlaceMatcher
from compiler.partition.places import Places
from compiler.settings.options import Settings
from compiler.worker.jobs.bisect.precision_pair import PrecisionPair
from tests.bisection.simulated_gpu import fuses, has_a_known_wrong_kernel, simulate_gpu
from tests.support import export
from tests.tui.driving import in_loop, opened
from trtviz.bisection import Bisector, Plan, bisect
from trtviz.session.session import Session
from trtviz.tui.screens.bisect import BisectScreen

LAYERS = 4
BATCHES = list(torch.randn(5, 4, 8, generator=torch.Generator().manual_seed(0)))
OVERFLOWING = Settings(precision="fp16", max_output_threshold=math.inf)


class Norm(nn.Module):
    def forward(self, x):
        return x * x.pow(2).mean(-1, keepdim=True).rsqrt()


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = Norm(), nn.Linear(8, 32), nn.Linear(32, 8)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).tanh())


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.norm = nn.Sequential(*(Layer() for _ in range(LAYERS))), Norm()
        self.head = nn.Linear(8, 64)

    def forward(self, x):
        return self.head(self.norm(self.layers(x) - 1))


@pytest.fixture(scope="module")
def stack():
    torch.manual_seed(0)
    return export(Stack(), BATCHES[0])


def searched(path, settings=None, **plan):
    session = Session(path, settings, in_process=True)
    bisector = Bisector(session, plan=Plan(repeats=1, **plan))
    return session, bisector.finish(), bisector.trials


def said(result):
    return " ".join((*result.fault_sentences(), *result.fix_sentences()))


def test_an_overflow_in_every_layer_is_fixed_by_module_and_op():
    torch.manual_seed(0)
    model, x = Stack(), BATCHES[0] * 400
    for layer in model.layers:
        layer.down.weight.data *= 1000
    session, result, trials = searched(export(model, x), OVERFLOWING)
    assert (result.cause, [culprit.name for culprit in result.culprits]) == ("overflow", ["pow_1"])
    assert "Norm" in result.fix["fp32_modules"][0]
    assert len(result.fix_entries) <= 4 and result.cure_trials <= 16
    assert {f"pow_{number + 1}" for number in range(LAYERS)} <= set(result.fixed_nodes)
    assert not any(name.startswith("linear") for name in result.fixed_nodes)
    assert session.verify(result.settings).passed
    assert result.unseen_batches == 0
    assert "no inputs that the search did not see" in said(result)
    for trial in trials:
        if "× tolerance" in trial.why:
            share = float(trial.why.partition("×")[0].replace(",", ""))
            assert (share > 1) == (trial.verdict == "bad")
    assert sum("× tolerance" in trial.why for trial in trials) > 5


def test_a_fix_that_fails_on_an_unseen_batch_grows():
    def model(x):
        return x[:, :4].square().sqrt() + (x[:, 4:] * 300) / 300

    left, right = (torch.tensor([[a] * 4 + [b] * 4]) for a, b in ((400.0, 1.0), (1.0, 400.0)))
    settings = OVERFLOWING.replace(inputs=[left, right, left * 2, right / 400])
    session, result, trials = searched(export(model, left), settings)
    assert [trial.verdict for trial in trials if trial.question.purpose == "unseen"] == [
        "bad",
        "good",
    ]
    assert result.unseen_batches == 2
    assert "passes on 2 batches that the search did not see" in said(result)
    assert session.verify(result.settings).passed


@pytest.mark.parametrize(("limit", "fault"), [(0.75, None), (0.8, "accuracy")])
def test_top1_is_a_share_of_the_whole_set_as_in_verify(limit, fault):
    """In fp16, the loud row overflows, and its first class wins."""
    quiet, loud = torch.arange(16.0)[None] / 9, torch.arange(16.0)[None] * 900
    batches = iter([loud, quiet, quiet, quiet])
    settings = OVERFLOWING.replace(inputs=batches, metrics=f"top1:{limit}")
    session, result, _ = searched(export(Norm(), quiet), settings)
    assert (result.fault, session.verify().passed) == (fault, fault is None)


def test_a_fix_that_cannot_hold_on_the_whole_set_is_not_offered(planting, tmp_path):
    planting.plant("run", "aten.tanh.default", "tanh")
    (metric := tmp_path / "metric.py").write_text("def small(e, a):\n    return a.max() < 9\n")
    inputs = [BATCHES[0], BATCHES[0] * 100]
    settings = Settings(min_block_size=1, inputs=inputs, imports=metric, metrics="small")
    _, result, _ = searched(export(lambda x: x.tanh() + x, BATCHES[0]), settings)
    assert (result.fault, result.fix, result.fix_verified) == ("run", {}, False)
    assert "No cure for the whole set. To keep tanh in PyTorch" in said(result)


def test_spread_rounding_gets_cheap_modules_that_hold_on_the_whole_set(stack, monkeypatch):
    settings = Settings(precision="fp16", inputs=BATCHES, runner="emulator")
    session = Session(stack, settings, in_process=True)
    limit = session.verify().outputs[0].spread.least * 0.8
    monkeypatch.setattr(rules, "_measured_peaks", pytest.fail)  # those of the first run serve
    result = bisect(session, session.settings.replace(metrics=f"atol:{limit}"), repeats=1)
    assert next(result.fault_sentences()) == "Rounding, spread over the model (emulated)."
    assert (result.cause, result.culprits) == ("rounding", ())
    assert result.fix["fp32_modules"] and 0 < result.fp32_share < 0.9
    assert result.unseen_batches > 0
    assert session.verify(result.settings).passed


def test_rounding_with_one_source_is_not_called_spread():
    class Variance(nn.Module):
        def forward(self, x):
            x = x + 15
            return (x * x).mean(-1) - x.mean(-1) ** 2

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 256), nn.Linear(256, 8), Variance())
    session, result, _ = searched(export(model, BATCHES[0]), Settings(precision="fp16"))
    assert "Rounding in a few nodes" in said(result)
    assert result.fix == {"fp32_modules": ["2"]}
    assert {culprit.module for culprit in result.culprits} == {"2"}
    assert session.verify(result.settings).passed


def test_simulated_gpu_a_dropped_bias_gets_a_barrier_and_keeps_its_engine(monkeypatch):
    class Squared(nn.Linear):
        def forward(self, x):
            return super().forward(x).relu().square()

    path = export(Squared(128, 256), torch.randn(48, 128))
    simulate_gpu(monkeypatch, has_a_known_wrong_kernel)
    session, result, _ = searched(path, Settings(min_block_size=1))
    assert next(result.fault_sentences()) == "A fault of TensorRT's fusion."
    assert (list(result.fix), result.engines_after) == (["barriers"], 1)
    assert not session.verify().passed and session.verify(result.settings).passed


@pytest.mark.parametrize(
    ("pairs", "barriers"),
    [
        ([("tanh_1", "linear_3"), ("tanh_3", "linear_7")], ["Layer:tanh"]),
        ([("tanh_1", "linear_3")], ["tanh_1"]),
        ([("tanh_1", "linear_3"), ("sub", "pow_5")], ["Layer:tanh", "sub"]),
    ],
)
def test_simulated_gpu_a_fusion_is_broken_in_few_trials(stack, monkeypatch, pairs, barriers):
    simulate_gpu(monkeypatch, fuses(*pairs))
    session, result, _ = searched(stack)
    assert [entry.name for entry in result.fix_entries] == barriers
    assert [culprit.name for culprit in result.culprits] == ["tanh_1", "linear_3"]
    assert (result.cause, result.engines_after) == ("tensorrt", 1)
    assert result.trials + result.cure_trials <= 8 * len(pairs) + 3
    assert session.verify(result.settings).passed


def test_simulated_gpu_what_no_barrier_cures_is_excluded(stack, monkeypatch):
    simulate_gpu(monkeypatch, lambda spec: "tanh_1" in spec.names)
    _, result, _ = searched(stack)
    assert "no barrier to fusion cures" in said(result)
    assert list(result.fix_entries) == [("exclude_nodes", "tanh_1")]


def test_a_wrong_converter_in_every_layer_is_tried_in_all_at_once(stack, planting):
    wrong = ["tanh", "tanh_1", "tanh_3"]
    for name in wrong:
        planting.plant("nan", "aten.tanh.default", name)
    _, result, trials = searched(stack)
    assert sorted(result.fixed_nodes) == wrong
    assert (
        sum(t.question.probe.kind == "nodes" and t.question.purpose == "cure" for t in trials) == 0
    )


def test_a_model_that_passes_while_its_cause_is_sought_is_intermittent(branches, monkeypatch):
    runs = iter([True])
    simulate_gpu(monkeypatch, lambda spec: next(runs, False))
    _, result, _ = searched(branches)
    assert (result.fault, result.intermittent, result.cause) == ("accuracy", True, None)
    assert "fusion" not in said(result)


def test_simulated_gpu_tf32_rounding_is_reported_with_no_node_blamed(monkeypatch):
    weight = torch.randn(8, 8, generator=torch.Generator().manual_seed(0))
    path = export(lambda x: ((x @ weight) * 50).sin(), BATCHES[0])
    simulate_gpu(monkeypatch, lambda spec: True, in_tf32=True)
    _, result, _ = searched(path, Settings(min_block_size=1))
    assert (result.cause, result.culprits, result.fix, result.trials) == ("rounding", (), {}, 1)
    assert "NVIDIA_TF32_OVERRIDE=0" in said(result)


def test_values_that_a_trial_leaves_alone_are_worked_out_once(stack, planting, monkeypatch):
    planting.plant("wrong", "aten.sub.Tensor", "sub")
    evaluated, real = [], PrecisionPair.precise
    monkeypatch.setattr(
        PrecisionPair, "precise", lambda *given: evaluated.append(given[1]) or real(*given)
    )
    bisector = Bisector(Session(stack, in_process=True), plan=Plan(repeats=1))
    while bisector.question.purpose != "values":
        bisector.step()
    assert bisector.result.culprits[0].name == "sub"
    assert sum(trial.question.purpose == "search" for trial in bisector.trials) > 3
    assert evaluated.count("linear") == 1
    assert bisector.time_left.startswith("about")


def test_the_index_of_places_agrees_with_the_settings(stack):
    nodes = Session(stack, in_process=True).lowering().lowered.ops
    places = Places(nodes)
    assert {places.repeats_of(node) for node in nodes} == {
        *("", "head", "Norm", "Layer", "layers.*.up", "layers.*.down")
    }
    for place in ("*", "*:mul", "Norm:pow", "layers.*.up", "layers.1", "layers:add", "Linear"):
        matched = {node.name for node in nodes if PlaceMatcher([place]).matches(node)}
        assert places.covered(place) == matched != set()


def test_another_reference_is_refused(stack):
    with pytest.raises(InputError, match="Drop --reference"):
        bisect(Session(stack, Settings(reference=stack), in_process=True))


@in_loop
async def test_the_fix_is_in_view_on_a_small_terminal_however_many_culprits(stack, planting):
    for number in range(1, LAYERS + 1):
        planting.plant("nan", "aten.pow.Tensor_Scalar", f"pow_{number}")
    session = Session(stack, in_process=True)
    async with opened(session, size=(80, 24)) as user:
        screen = BisectScreen(session)
        screen.driver.plan = Plan(find_all=True, repeats=1)
        await user.app.push_screen(screen)
        await user.until(lambda: screen.driver.has_ended)
        await user.rest()
        assert len(screen.driver.result.culprits) == LAYERS
        assert "Fix: keep pow_1, pow_2, pow_3, pow_4 in PyTorch" in user.text
        assert "Verified on the whole model" in user.text
