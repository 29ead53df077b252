"""Metrics that are given in Python as functions."""

import importlib.util
import math
import sys
from functools import partial

import pytest
import torch

import trtviz
from compiler.base.errors import InputError
from compiler.settings.metrics import parse_metric
from compiler.settings.options import Settings
from tests.support import export

OVERFLOWING = Settings(precision="fp16", max_output_threshold=math.inf, min_block_size=1)


def signs(expected, actual):
    return (expected.sign() == actual.sign()).float().mean()


def cosine(expected, actual):
    return True


@pytest.fixture(scope="module")
def path():
    """In fp16, ``lost`` overflows to zeros and ``kept`` is only rounded."""
    x = torch.randn(8, 16, generator=torch.Generator().manual_seed(0))
    return export(lambda x: {"kept": x.sin(), "lost": x / (x * 900).square().sum()}, x)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (signs, ["*=signs"]),
        ((signs, 0.5), ["*=signs:0.5"]),
        ([partial(signs), lambda *_: True, "a=ignore"], ["*=signs", "*=lambda", "a=ignore"]),
        (
            {"a": [(signs, 1), ("top1", 0.9)], "b*": cosine},
            ["a=signs:1", "a=top1:0.9", "b*=own_cosine"],
        ),
    ],
)
def test_each_form_becomes_text(given, meant):
    settings = Settings(metrics=given)
    assert [f"{m.outputs}={m}" for m in map(parse_metric, settings.metrics)] == meant
    assert len({settings, Settings(metrics=given), settings.replace()}) == 1


def test_functions_of_one_name_are_different_settings():
    first, second = (Settings(metrics=lambda *_, answer=answer: answer) for answer in (True, False))
    assert first != second


@pytest.mark.parametrize("given", [0.9, None, {"a": {"b": signs}}, {0: signs}, (signs, 1, 2)])
def test_what_is_no_metric_is_refused(given):
    with pytest.raises(InputError, match="is no metric"):
        Settings(metrics=given)


@pytest.mark.parametrize("in_process", [False, True])
def test_verify_and_bisect_call_a_closure_in_this_process(path, in_process):
    seen = []
    metrics = {"kept": lambda e, a: seen.append(a) or torch.allclose(e, a, atol=0.01)}
    settings = OVERFLOWING.replace(metrics={**metrics, "lost": (signs, 0.9)})
    with trtviz.open(path, settings, in_process=in_process) as session:
        kept, lost = session.verify().outputs
        assert (kept.passed, kept.metric, seen[0].shape) == (True, "lambda", (8, 16))
        assert (lost.passed, lost.metric, lost.score) == (False, "signs:0.9", 0)
        result = trtviz.bisect(session, repeats=1)
        assert result.fix_verified and session.verify(result.settings).passed
        with pytest.raises(InputError, match="ZeroDivisionError") as raised:
            session.verify(settings.replace(metrics=lambda *_: 1 / 0))
        assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_a_function_of_another_process_is_explained(path):
    session = trtviz.open(path, Settings(metrics="signs@00000000"), in_process=True)
    with session, pytest.raises(InputError, match=r"another process was given.*--import"):
        session.verify()


def test_a_file_holds_a_function_by_its_module(path, tmp_path, monkeypatch):
    (file := tmp_path / "my_task.py").write_text("def close(e, a):\n    return 0.25\n")
    spec = importlib.util.spec_from_file_location(file.stem, file)
    monkeypatch.setitem(sys.modules, file.stem, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    trtviz.write_settings(Settings(metrics={"kept": (module.close, 0.2)}), tmp_path / "s.toml")
    read = trtviz.read_settings(tmp_path / "s.toml")
    assert read == Settings(metrics="kept=my_task.close:0.2", imports=file)
    with trtviz.open(path, read, in_process=True) as session:
        assert session.verify().outputs[0].score == 0.25


@pytest.mark.parametrize("function", [lambda *_: True, partial(signs), torch.equal])
def test_a_file_cannot_hold_a_function_that_cannot_be_imported(tmp_path, function):
    with pytest.raises(InputError, match=r"cannot hold the metric .* Define it with def"):
        trtviz.write_settings(Settings(metrics=function), tmp_path / "s.toml", force=True)
    assert not (tmp_path / "s.toml").exists()
