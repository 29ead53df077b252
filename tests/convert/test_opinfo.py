"""A seeded slice of PyTorch's OpInfo database, and the harness that runs all of it."""

import json
import random

import pytest
import torch

from compiler.convert import registry
from compiler.device.gpus import pick_runner
from tools.opinfo import __main__ as table
from tools.opinfo import harness, pool
from tools.opinfo.gaps import GAPS

SHARDS = 4
ENTRIES_PER_SHARD = {"fp32": 50, "int64": 12, "bool": 8, "fp16": 12, "bf16": 8}


@pytest.fixture(scope="module")
def runner():
    return pick_runner(harness.SETTINGS)


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("dtype", harness.DTYPES)
def test_a_slice_of_the_database(dtype, shard, runner):
    names = sorted(harness.names_for(dtype))
    random.Random(dtype).shuffle(names)
    chosen = [
        n for n in names[shard::SHARDS][: ENTRIES_PER_SHARD[dtype]] if harness.samples(n, dtype)
    ]
    outcomes = {name: harness.judge(name, dtype, 0, runner) for name in chosen}
    assert not {name: seen.detail for name, seen in outcomes.items() if seen.kind == "wrong"}
    assert sum(seen.kind == "tensorrt" for seen in outcomes.values()) >= len(chosen) / 3


@pytest.mark.parametrize(
    "name, kind", [("exp", "tensorrt"), ("lgamma", "declined"), ("allclose", "unexportable")]
)
def test_outcomes(name, kind, runner):
    assert harness.judge(name, "fp32", 0, runner).kind == kind


@pytest.mark.parametrize(
    "faulty, sign",
    [
        (lambda net, x: net.unary("SIN", x) * 1.01, "out of tolerance"),
        (lambda net, x: x.no_such_method(), "AttributeError"),
        (lambda net, x: net.unary("TAN", x.to(torch.int8)), "could not build"),
    ],
    ids=["miscomputes", "raises", "does not build"],
)
def test_a_faulty_converter_is_caught(faulty, sign, runner, monkeypatch, tmp_path):
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))
    registry.converter("aten.sin.default")(faulty)
    outcome = harness.judge("sin", "fp32", 0, runner)
    assert outcome.kind == "wrong" and sign in outcome.detail


def test_every_gap_names_an_entry():
    assert {name for gap in GAPS for name in gap.names.split()} <= set(harness.entries())


@pytest.mark.parametrize(
    "kinds, status",
    [
        ("tensorrt trivial unexportable", "whole"),
        ("tensorrt declined", "part"),
        ("tensorrt wrong", "wrong"),
        ("trivial", "trivial"),
        ("trivial declined", "torch"),
        ("unexportable", "unexportable"),
    ],
)
def test_what_counts_as_wholly_in_tensorrt(kinds, status):
    assert table.status_of(kinds.split()) == status


def test_the_command_survives_a_lost_worker_and_writes_the_docs(tmp_path, monkeypatch, capsys):
    give = pool.Worker.give

    def give_and_crash(worker, task):
        give(worker, task)
        if task.name == "abs":
            worker.process.kill()

    monkeypatch.setattr(pool.Worker, "give", give_and_crash)
    saved, docs = tmp_path / "run.json", tmp_path / "ops.md"
    arguments = ["--jobs=1", "--samples=2", "--dtypes=fp32", "--only=abs,add,lgamma", "--json"]
    assert table.main([*arguments, str(saved)]) == 1
    assert "WRONG abs fp32 #0 (): the process died" in capsys.readouterr().out

    docs.write_text(f"Prose.\n\n{table.MARKER}\nstale")
    table.write_docs([json.loads(saved.read_text())], docs)
    text = docs.read_text()
    assert text.startswith("Prose.") and "stale" not in text
    assert "| fp32 | `add` |" in text and "| none: runs in PyTorch | `lgamma` |" in text
