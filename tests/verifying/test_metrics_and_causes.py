"""Judging by the user's metrics or another reference, and saying why an output differs."""

import json
from functools import partial

import pytest
import torch
from torch import nn

from compiler.base.errors import InputError
from compiler.convert import registry
from compiler.runtime.emulated import EmulatedEngine
from compiler.settings.file import read_settings
from compiler.worker import assemble
from compiler.worker.jobs import verify
from compiler.worker.verifying import scores
from tests.support import export
from tests.verifying.verifying_support import FP16, OVERFLOWING, normalize, opened, verified
from trtviz.bisection import bisect
from trtviz.cli.main import main
from trtviz.session import built_folder
from trtviz.tui.screens.verification import _lines

X = torch.randn(8, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def two_outputs():
    """In fp16, ``lost`` overflows to zeros and ``kept`` is only rounded."""
    return export(lambda x: {"kept": x.sin() * 3, "lost": normalize(x * 900)}, X)


def verdicts(result):
    return [(output.label, output.passed) for output in result.outputs]


@pytest.mark.parametrize(
    ("metrics", "passed"),
    [
        ([], [True, False]),
        (["cosine:0.999"], [True, False]),
        (["top1:1"], [True, False]),
        (["kept=atol:1e-6", "l*=atol:9"], [False, True]),
        (["*=atol:0", "lost=ignore"], [False, True]),
        (["*=ignore", "lost=top1:0.5"], [True, False]),
        (["kept=cosine:0.9", "kept=atol:0"], [True, False, False]),
    ],
)
def test_metrics_replace_the_tolerance(two_outputs, metrics, passed):
    result = verified(two_outputs, metrics=metrics, **OVERFLOWING)
    assert [output.passed for output in result.outputs] == passed


def test_top1_is_a_share_of_the_whole_set():
    """In fp16, a loud row overflows, and its first class wins."""
    quiet, loud = torch.arange(16.0)[None] / 9, torch.arange(16.0)[None] * 900
    path = export(normalize, quiet)
    for limit, passed in ((0.75, True), (0.8, False)):
        batches = iter([quiet, quiet, loud, quiet])
        result = verified(path, inputs=batches, metrics=f"top1:{limit}", **OVERFLOWING)
        assert (result.passed, result.outputs[0].score) == (passed, 0.75)
        assert [case.passed for case in result.cases] == [True, True, passed, True]


def test_scores_go_by_the_worst_row_and_allow_ties():
    rows = torch.tensor([[100.0, 0.0], [0.0, 0.0], [0.0, 1.0]])
    assert scores.cosine(rows, rows) == 1
    assert scores.cosine(rows, torch.tensor([[100.0, 0.0], [0.0, 0.0], [1.0, 0.0]])) == 0
    assert scores.top1(rows, torch.tensor([[1.0, 0.0], [0.0, 1.0], [1.0, 0.0]])) == 2 / 3


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("kept=cosine", "needs a limit"),
        ("kept=top1:99", "from 0 to 1"),
        ("kept=atol:x", "not a number"),
        ("kep=atol:1", "matches no output.*kept"),
        ("ignore", "every output"),
        ("kept=os.system", "no metric 'os.system'"),
    ],
)
def test_bad_metrics_are_named(two_outputs, metric, message):
    with pytest.raises(InputError, match=message):
        verified(two_outputs, metrics=metric, **OVERFLOWING)


def test_a_users_function_needs_its_import(two_outputs, tmp_path):
    (file := tmp_path / "task.py").write_text(
        "from os.path import join\n"
        "def signs(expected, actual): return (expected.sign() == actual.sign()).float().mean()\n"
    )
    with opened(two_outputs, imports=str(file), **OVERFLOWING) as session:
        result = session.verify(session.settings.replace(metrics="task.signs:0.9"))
        assert [output.score for output in result.outputs] == [1, 0]
        assert verdicts(result) == [("kept", True), ("lost", False)]
        for metric, message in [("signs", "signs:LEAST"), ("join", "no metric")]:
            with pytest.raises(InputError, match=message):
                session.verify(session.settings.replace(metrics=metric))
    (saved := tmp_path / "settings.toml").write_text(f'metrics = "signs:1"\nimports = "{file}"')
    with pytest.raises(InputError, match="runs its code"):
        read_settings(saved)


def test_bisect_judges_by_the_metrics(two_outputs):
    with opened(two_outputs, metrics="lost=ignore", **OVERFLOWING) as session:
        assert bisect(session).fault is None


def test_the_screen_shows_cause_spread_and_batches(two_outputs):
    result = verified(two_outputs, inputs=[X / 900, X], **OVERFLOWING)
    text = "\n".join("".join(part.text for part in line) for line in _lines(result))
    for words in ("lost [overflow]", "median", "worst on", "--calibration", "1 of 2 pass"):
        assert words in text


def causes(result):
    return [output.cause for output in result.outputs]


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_amplified_rounding_is_rounding(precision):
    path = export(lambda x: (x * 100).sin(), X)
    assert causes(verified(path, precision=precision)) == ["rounding"]


def test_an_index_that_rounding_tips_is_a_tie():
    path = export(lambda x: (x * 1e-3 + 1).argmax(-1), X)
    assert causes(verified(path, **FP16)) == ["ties"]


@pytest.mark.parametrize("settings", [{}, FP16, OVERFLOWING])
def test_a_wrong_converter_is_neither_rounding_nor_overflow(monkeypatch, settings):
    import compiler.convert.families  # noqa: F401

    monkeypatch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))
    registry.converter("aten.sin.default")(lambda net, x: x * 0.5)
    path = export(lambda x: (x.sin() + (x - 1e5).exp(), x.cos()), X)
    assert causes(verified(path, **settings)) == ["converter", None]


def test_a_fault_no_larger_than_the_rounding_is_still_the_converters(monkeypatch):
    import compiler.convert.families  # noqa: F401

    monkeypatch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))
    registry.converter("aten.neg.default")(lambda net, x: x * -0.7)
    path = export(lambda x: -(x * 100).sin(), X)
    assert causes(verified(path, precision="bf16")) == ["converter"]


def test_an_engine_that_only_the_gpu_gets_wrong_is_tensorrts(monkeypatch):
    class Faulty(EmulatedEngine):
        def __call__(self, *inputs):
            return tuple(result + 0.5 for result in super().__call__(*inputs))

    def engine_for(spec, runner):
        outputs = [spec.snapshot[name].value for name in spec.boundary.outputs]
        return (Faulty if runner == "gpu" else EmulatedEngine)(spec.name, spec.network(), outputs)

    monkeypatch.setattr(assemble, "engine_for", engine_for)
    monkeypatch.setattr(assemble, "device_of", lambda runner: torch.device("cpu"))
    monkeypatch.setattr(verify, "pick_runner", lambda settings: "gpu")
    assert causes(verified(export(nn.Linear(16, 4), X))) == ["tensorrt"]


def test_a_half_model_is_held_against_its_original():
    original, half = export(normalize, X), export(normalize, X.half())
    assert verified(half, reference=original).passed
    loud = {"inputs": (X * 900).half()}
    assert verified(half, **loud).passed
    assert causes(verified(half, reference=original, **loud)) == ["overflow"]
    with pytest.raises(InputError, match="takes other inputs"):
        verified(half, reference=export(normalize, X[:2]))


def test_a_built_folder_is_verified_as_it_is(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(built_folder, "Session", partial(built_folder.Session, in_process=True))
    built, other = (export(nn.Linear(16, 4), X) for _ in range(2))
    with opened(built, min_block_size=99) as session:
        session.save(tmp_path / "built")
    command = ["verify", str(tmp_path / "built"), "--json"]
    assert main(command) == 2
    assert "--reference" in capfd.readouterr().err
    assert main([*command, "--reference", str(other)]) == 1
    printed = capfd.readouterr()
    data = json.loads(printed.out)
    assert (data["cases"][0]["shapes"], data["outputs"][0]["label"]) == ([[8, 16]], "output")
    assert f"trtviz verify {other} --min-block-size 99" in printed.err
    (tmp_path / built.name).symlink_to(built)
    assert main(command) == 0
