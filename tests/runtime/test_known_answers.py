"""The check that `compile`, `build` and `load` make. A simulated GPU has the wrong kernels here."""

import json
import warnings
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import trtviz
from compiler.engine.mending import mender
from compiler.runtime import package, passed_checks
from compiler.runtime.known_answers import SeededInput, decode_tests, encode_tests
from compiler.runtime.steadiness import Runs
from compiler.worker import assemble
from compiler.worker.checking import check
from compiler.worker.checking.answers import known_answers
from compiler.worker.checking.runs import ExactRun
from compiler.worker.engines import emulated_engine
from compiler.worker.verifying import rounding
from tests import flow_models
from tests.support import Function, export, sole_source
from tools.sweep import examine, summary

ONE_ENGINE = trtviz.Settings(require_full_compilation=True)


class Squared(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(64, 256), nn.Linear(256, 32)

    def forward(self, x):
        return self.last(self.first(x).relu().square()).tanh()


def fault_in(model, *inputs, engine):
    test = known_answers(sole_source(model, *inputs))
    assert test.probes, test.missing
    with torch.no_grad():
        return test.fault(lambda *values: [engine(*values)])


def test_a_dropped_bias_fails_and_half_precision_passes():
    model, x = Squared(), torch.randn(8, 64)

    def in_tf32(x):
        hidden = nn.functional.linear(x.half().float(), model.first.weight.half().float())
        return model.last((hidden + model.first.bias).relu().square().half().float()).tanh()

    def without_bias(x):
        return model.last((x @ model.first.weight.T).relu().square()).tanh()

    assert not fault_in(model, x, engine=in_tf32)
    assert "output 0 is off in" in fault_in(model, x, engine=without_bias)
    assert "is off in" in fault_in(model, x, engine=lambda x: model(x) * torch.nan)
    assert "has the shape [32, 8]" in fault_in(model, x, engine=lambda x: model(x).T)


def test_a_faint_fault_in_most_values_fails():
    """As when attention is wrong, but adds little to what passes it by."""
    layer, x = nn.Linear(64, 64), torch.randn(48, 64)

    def residual(x, flipped=(), rounded=lambda t: t):
        return x + 0.002 * layer(rounded(x).flip(flipped))

    model = Function(residual)
    assert not fault_in(model, x, engine=lambda x: residual(x, (), lambda t: t.half().float()))
    assert (residual(x, [1]) - residual(x)).abs().max() < 4e-3 * x.abs().max()
    assert "is off in" in fault_in(model, x, engine=lambda x: residual(x, [1]))


def test_a_model_that_amplifies_rounding_has_room_for_it():
    weight = torch.randn(32, 32)

    def amplified(x, rounded=lambda t: t):
        return rounded(rounded(x) @ rounded(weight)).mul(4).sin()

    x, model = torch.randn(16, 32), Function(amplified)
    assert not fault_in(model, x, engine=lambda x: amplified(x, lambda t: t.half().float()))
    assert fault_in(model, x, engine=lambda x: -amplified(x))


def test_small_values_are_judged_beside_large_ones():
    scale = torch.tensor([1.0, 1.0, 1e4, 1e4])
    model, x = Function(lambda x: x.sin() * scale), torch.randn(64, 4)
    assert fault_in(model, x, engine=lambda x: model(x) + 0.5)


def test_any_order_among_equal_scores_passes():
    def top(x):
        return x.relu().sign().topk(3).indices

    def from_the_end(x):
        return 7 - x.relu().sign().flip(1).sort(descending=True, stable=True).indices[:, :3]

    test = known_answers(sole_source(Function(lambda x: (top(x), x.exp())), torch.randn(32, 8)))
    assert not test.fault(lambda *inputs: [from_the_end(*inputs), inputs[0].exp()])
    assert test.fault(lambda *inputs: [top(*inputs), inputs[0]])


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: x.log().sum(1) * 2, [torch.rand(20, 8)]),
        (lambda t, i: t[i + 1] * 2, [torch.randn(5, 8), torch.tensor([0, 3, 3])]),
        (
            lambda cache, at, new: cache.index_copy(0, at + 1, new) * 2,
            [torch.zeros(9, 8), torch.arange(6), torch.randn(6, 8)],
        ),
        (lambda x: (x * 40).exp() * 2, [torch.zeros(8, 8).half()]),
        (lambda x: (x > 0, x.argmax(1), x.sum()), [torch.randn(4, 8)]),
        (lambda x: (x.float() / 3).to(torch.uint8), [torch.zeros(8, 8, dtype=torch.uint8)]),
    ],
    ids=["positive", "indices", "distinct positions", "fp16's range", "choices", "bytes"],
)
def test_inputs_are_found_that_suit_the_block(function, inputs):
    spec = sole_source(Function(function), *inputs)
    test, engine = known_answers(spec), emulated_engine(spec)
    assert test.probes, test.missing
    assert not test.fault(engine)
    assert test.fault(lambda *values: [torch.full_like(t, 77) for t in engine(*values)])
    assert decode_tests(encode_tests({"block": test})) == {"block": test}


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: (x - 50).sqrt() * 2, "it gives NaN"),
        (lambda x: ((x @ x).mul(1e6)).sin(), "rounding alone can change all its results"),
    ],
)
def test_a_block_that_cannot_be_tested_says_why(function, reason):
    test = known_answers(sole_source(Function(function), torch.full((8, 8), 60.0)))
    assert not test.probes
    assert reason in test.missing


def test_seeded_inputs_never_change():
    """Built folders describe their inputs, and hold the answers to them."""
    floats = SeededInput("float32", (3,), -1, 1, 0).value()
    assert floats.tolist() == pytest.approx([0.0976270, 0.4303787, 0.2055268])
    assert SeededInput("int64", (2, 3), 0, 3, 0).value().tolist() == [[1, 2, 1], [3, 0, 0]]
    assert SeededInput("int32", (4,), 2, 4, None).value().tolist() == [2, 3, 4, 2]


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """Its engines are emulated, and halve their results unless ``gpu.is_right(spec)``."""
    state = SimpleNamespace(is_right=lambda spec: True, driver="1.0", loaded=[], runs=0)

    def engine_of(spec, *_):
        state.loaded.append(spec)
        engine = emulated_engine(spec)
        emulate = engine._emulate

        def run(*args):
            state.runs += 1
            return [t * (1 if state.is_right(spec) else 0.5) for t in emulate(*args)]

        engine._emulate = run
        return engine

    state.engine_of = engine_of
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(passed_checks, "driver_version", lambda: state.driver)
    monkeypatch.setattr(check, "gpu_problem", lambda: "")
    monkeypatch.setattr(check, "gpu_engine", engine_of)
    monkeypatch.setattr(assemble, "engine_for", engine_of)
    monkeypatch.setattr(assemble, "warn_once_of_emulating", lambda: None)
    return state


@pytest.fixture(scope="module")
def squared():
    model, x = Squared(), torch.randn(8, 64)
    return SimpleNamespace(model=model, x=x, path=export(model, x))


def test_compile_checks_once_for_each_driver(gpu, squared):
    for driver, runs in (("1.0", 1), ("1.0", 1), ("2.0", 2), ("", 3), ("", 4)):
        gpu.driver = driver
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            trtviz.compile(squared.path, ONE_ENGINE)
        assert gpu.runs == runs


def test_compile_cures_a_wrong_fusion_says_so_and_remembers(gpu, squared):
    gpu.is_right = lambda spec: "relu" in spec.barriers
    for _ in range(2):
        gpu.loaded.clear()
        with pytest.warns(UserWarning, match="barrier to fusion after relu, and now passes"):
            module = trtviz.compile(squared.path, ONE_ENGINE)
        torch.testing.assert_close(module(squared.x).cpu(), squared.model(squared.x))
    assert len(gpu.loaded) == 1


def test_compile_cures_a_wrong_fusion_within_a_loop(gpu):
    model = flow_models.counted_in_floats
    gpu.is_right = lambda spec: "linear" in spec.barriers
    for _ in range(2):
        gpu.loaded.clear()
        with pytest.warns(UserWarning, match="barrier to fusion after linear, and now passes"):
            module = trtviz.compile(model.path, ONE_ENGINE)
        torch.testing.assert_close(module(*model.inputs), model(*model.inputs))
    assert len(gpu.loaded) == 1


def test_compile_refuses_what_it_cannot_cure_unless_told_not_to_check(gpu, squared):
    gpu.is_right = lambda spec: False
    with pytest.raises(trtviz.CheckFailed, match=r"is off in .* The fault is TensorRT's"):
        trtviz.compile(squared.path, ONE_ENGINE)
    gpu.runs = 0
    trtviz.compile(squared.path, ONE_ENGINE.replace(check=False))
    assert not gpu.runs


def test_a_wrong_converter_is_told_from_a_wrong_kernel(gpu, squared, monkeypatch):
    gpu.is_right = lambda spec: False
    monkeypatch.setattr(check, "emulated_engine", gpu.engine_of)
    with pytest.raises(trtviz.CheckFailed, match="The emulator is wrong too"):
        trtviz.compile(squared.path, ONE_ENGINE)
    assert not any(spec.barriers for spec in gpu.loaded)


class TestTheSweep:
    @pytest.fixture
    def sweep(self, squared, tmp_path):
        record = examine.Record(tmp_path / "row", examine.Task("squared", False, ("fp32",)))

        def run():
            with trtviz.open(squared.path, ONE_ENGINE, in_process=True) as session:
                examine.examine_engines(session, ONE_ENGINE, record)
            record.enter("done")

        def said():
            row = json.loads(record.path.read_text()) | {"precisions": ["fp32"], "error": "slow"}
            return "\n".join(summary.lines([row]))

        return SimpleNamespace(run=run, said=said)

    def test_it_names_an_engine_that_fails_the_check_and_looks_for_no_cure(self, gpu, sweep):
        gpu.is_right = lambda spec: "relu" in spec.barriers
        sweep.run()
        assert "squared, fixed, fp32: fails the check: output 0 is off in" in sweep.said()
        assert not any(spec.barriers for spec in gpu.loaded)

    def test_it_keeps_what_verify_said_if_it_is_stopped_in_the_check(self, gpu, sweep):
        seen = []
        gpu.is_right = lambda spec: seen.append(sweep.said()) or True
        sweep.run()
        assert "no result: slow during the check in fp32; verify passed" in seen[-1]
        assert "The check: 1 passed." in sweep.said()


def test_build_writes_the_cured_engine_or_nothing(gpu, squared, tmp_path):
    def engine_in(folder, settings):
        with trtviz.open(squared.path, settings, in_process=True) as session:
            [result] = session.build()
            notes = session.save(tmp_path / folder)
        return result, notes, (tmp_path / folder / "_run_on_acc_0.engine").read_bytes()

    gpu.is_right = lambda spec: "relu" in spec.barriers
    result, notes, cured = engine_in("cured", ONE_ENGINE)
    assert (result.check, notes) == ("cured", (result.message,))
    assert cured == engine_in("barred", ONE_ENGINE.replace(barriers="relu", check=False))[2]
    assert cured != engine_in("plain", ONE_ENGINE.replace(check=False))[2]
    assert not (tmp_path / "plain" / "checks.json").exists()

    gpu.is_right, gpu.driver = lambda spec: False, "2.0"
    with trtviz.open(squared.path, ONE_ENGINE, in_process=True) as session:
        assert [result.fault for result in session.build()] == ["accuracy"]
        with pytest.raises(trtviz.CheckFailed, match="wrong results on this GPU"):
            session.save(tmp_path / "wrong")
    assert not (tmp_path / "wrong").exists()


def test_load_refuses_a_wrong_engine_and_checks_a_right_one_once(
    gpu, squared, tmp_path, monkeypatch
):
    with trtviz.open(squared.path, ONE_ENGINE.replace(runner="emulator"), in_process=True) as built:
        built.save(tmp_path / "built")
    spec = sole_source(squared.model, squared.x)
    monkeypatch.setattr(package._Package, "_library", lambda self: object())
    monkeypatch.setattr(package, "GpuEngine", lambda *_: gpu.engine_of(spec))
    gpu.is_right = lambda spec: False
    for _ in range(2):
        with pytest.raises(trtviz.CheckFailed, match=r"wrong results on this GPU.*trtviz build"):
            trtviz.load(tmp_path / "built")
    trtviz.load(tmp_path / "built", check=False)
    gpu.is_right, gpu.runs = lambda spec: True, 0
    for driver, runs in (("1.0", 1), ("1.0", 1), ("2.0", 2)):
        gpu.driver = driver
        trtviz.load(tmp_path / "built")
        assert gpu.runs == runs


def test_the_folders_test_is_small_and_owes_nothing_to_the_users_data(squared, tmp_path):
    secret = export(squared.model, squared.x * 100 + 7)
    texts = []
    for index, path in enumerate((squared.path, secret)):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path / f"cache{index}"))
            with trtviz.open(path, ONE_ENGINE, in_process=True) as session:
                session.save(tmp_path / f"built{index}")
        texts.append((tmp_path / f"built{index}" / "checks.json").read_text())
    assert texts[0] == texts[1]
    assert len(texts[0]) < 4000
    assert json.loads(texts[0])["_run_on_acc_0"]["probes"]


@pytest.mark.gpu
def test_a_real_dropped_bias_is_caught_and_cured(squared, tmp_path, monkeypatch):
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(mender, "FAULTS", [])
    with pytest.warns(UserWarning, match="wrong kernel"):
        module = trtviz.compile(squared.path, ONE_ENGINE)
    expected = squared.model(squared.x)
    torch.testing.assert_close(module(squared.x).cpu(), expected, atol=5e-3, rtol=0)


def test_a_few_values_that_change_from_run_to_run_fail(monkeypatch):
    """They are too few to be among the samples."""
    test = known_answers(sole_source(Function(torch.sin), torch.randn(100, 100)))

    def with_other_run(change):
        def runs(engine, inputs):
            first, other = inputs[0].sin(), inputs[0].sin()
            other[7, :3] += change
            return Runs([first], [other])

        monkeypatch.setattr("compiler.runtime.known_answers.repeated_runs", runs)
        return test.fault(None)

    assert with_other_run(1e-6) == ""
    for change in (0.1, torch.nan):
        assert with_other_run(change) == "output 0 changes from run to run in 3 of 10,000 values"


@pytest.mark.gpu
def test_a_heavy_blocks_answers_come_from_the_gpu_unless_it_is_full(monkeypatch, tmp_path):
    spec, devices = sole_source(Squared(), torch.randn(8, 64)), []
    run = ExactRun.run

    def answers(folder, is_full=False):
        def noted(self, *given):
            devices.append(self.device.type)
            if is_full and self.device.type == "cuda":
                raise torch.OutOfMemoryError
            return run(self, *given)

        devices.clear()
        monkeypatch.setattr(ExactRun, "run", noted)
        monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path / folder))
        return known_answers(spec).probes[0].answers[0].values

    light = answers("light")
    assert set(devices) == {"cpu"}
    monkeypatch.setattr(rounding, "HEAVY_BYTES", 0)
    assert answers("heavy") == pytest.approx(light, abs=1e-5) and set(devices) == {"cuda"}
    assert answers("full", is_full=True) == light and devices[:2] == ["cuda", "cpu"]
