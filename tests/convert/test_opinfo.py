"""A seeded slice of PyTorch's OpInfo database, and the harness that runs all of it."""

import json
import random

import pytest
import torch

from compiler.convert import registry
from compiler.device.gpus import pick_runner
from tools.opinfo import __main__ as command
from tools.opinfo import harness, pins, pool, tables
from tools.opinfo.gaps import GAPS
from tools.opinfo.statuses import status_of

SHARDS = 4
ENTRIES_PER_SHARD = {"fp32": 50, "int64": 12, "bool": 8, "fp16": 12, "bf16": 8}


@pytest.fixture(scope="module")
def runner():
    return pick_runner(harness.SETTINGS)


def losses_among(names, dtype, runner):
    """The status of each entry that is worse than its pin. No sample may be wrong."""
    pinned, losses, wrong = pins.read_pins(), {}, {}
    for name in names:
        kinds = set()
        for index in range(min(pins.SAMPLES, len(harness.samples(name, dtype)))):
            outcome = harness.judge(name, dtype, index, runner)
            kinds.add(outcome.kind)
            if outcome.kind == "wrong":
                wrong[name] = outcome.detail
            if not pinned.is_lost(name, dtype, status_of(kinds)):
                break  # to save time, the next sample is run only if the pin rests on it
        else:
            losses[name] = status_of(kinds)
    assert not wrong
    return losses


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("dtype", harness.DTYPES)
def test_a_slice_of_the_database(dtype, shard, runner):
    names = sorted(harness.names_for(dtype))
    random.Random(dtype).shuffle(names)
    chosen = [
        n for n in names[shard::SHARDS][: ENTRIES_PER_SHARD[dtype]] if harness.samples(n, dtype)
    ]
    losses, pinned = losses_among(chosen, dtype, runner), pins.read_pins()
    if pinned.torch == pins.release_in(torch.__version__):
        assert not losses
        assert not [name for name in chosen if pinned.status(name, dtype) is None]
    else:  # a few entries have other samples there, or export in another way
        ours = [name for name, status in losses.items() if status != "unexportable"]
        assert len(ours) <= 1 + len(chosen) // 10, losses


def test_a_converter_that_starts_to_decline_is_a_loss(runner, monkeypatch):
    def decline(net, x):
        raise registry.Decline("it no longer can")

    monkeypatch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))
    registry.converter("aten.sin.default")(decline)
    assert losses_among(["sin", "cos", "lgamma"], "fp32", runner) == {"sin": "torch"}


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
    assert status_of(kinds.split()) == status


def test_the_command_survives_a_lost_worker_and_writes_the_docs(tmp_path, monkeypatch, capsys):
    give = pool.Worker.give

    def give_and_crash(worker, task):
        give(worker, task)
        if task.name == "abs":
            worker.process.kill()

    monkeypatch.setattr(pool.Worker, "give", give_and_crash)
    monkeypatch.setattr(tables, "PAGE", tmp_path / "op-table.md")
    saved = str(tmp_path / "run.json")
    arguments = ["--jobs=1", "--samples=2", "--dtypes=fp32", "--only=abs,add,lgamma"]
    assert command.main([*arguments, "--json", saved]) == 1
    assert "WRONG abs fp32 #0 (): the process died" in capsys.readouterr().out

    command.main(["--from", saved, "--docs"])
    assert tables.PAGE.read_text().splitlines()[-3:] == [
        "| `abs` | **wrong** |  |  |  |  |",
        "| `add` | TensorRT |  |  |  |  |",
        "| `lgamma` | PyTorch |  |  |  |  |",
    ]


def test_the_command_fails_on_a_loss_until_it_is_pinned(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pins, "PATH", tmp_path / "pins.toml")
    pins.PATH.write_text('torch = "2.13"\n[entries]\nsin = { fp32 = "whole", fp16 = "whole" }')
    run = {
        "runner": "emulator",
        "versions": "torch 2.13.0, TensorRT-RTX 1.6",
        "arguments": "--samples 2",
        "finished": True,
        "records": [pool.Record("sin", "fp32", 0, "", "declined", "")],
    }
    saved = tmp_path / "run.json"
    saved.write_text(json.dumps(run))
    assert command.main(["--from", str(saved)]) == 1
    assert "WORSE sin fp32: torch, where whole is pinned" in capsys.readouterr().out
    assert command.main(["--from", str(saved), "--pin"]) == 0
    assert pins.read_pins().entries == {"sin": {"fp32": "torch", "fp16": "whole"}}
