"""The arithmetic of a profile, and its file. Taking the times needs a GPU."""

import inspect
import json

import pytest
import torch

from compiler.protocol.timings import Breakdown, Profile, Timing, decode_profile, encode_profile
from compiler.settings.options import Settings
from compiler.worker.jobs.profile import peers
from compiler.worker.jobs.profile.job import account_for
from compiler.worker.loaded_model import LoadedModel
from tests.support import export
from trtviz.cli.main import main
from trtviz.profiling import write_profile


def timing(milliseconds):
    return Timing(milliseconds, milliseconds, milliseconds, 10)


@pytest.mark.parametrize(
    ("on_gpu", "copies", "expected"),
    [
        (0.9, 0.1, (0.6, 0.2, 0.1, 0.1)),
        (1.2, 0.2, (0.6, 0.2, 0.2, 0)),
        (0.5, 0.7, (0, 0, 0.5, 0.5)),
    ],
)
def test_the_parts_add_up_to_the_call(on_gpu, copies, expected):
    blocks = {"first": timing(1), "between": timing(1), "second": timing(2)}
    assert account_for(1.0, on_gpu, copies, blocks, ["first", "second"]) == pytest.approx(expected)


def test_the_parts_and_the_peer_are_saved_and_shown(tmp_path, capsys):
    parts, path = Breakdown(0.5, 0.25, 0.125, 0.125), export(torch.exp, torch.ones(2))
    measured = Profile("GPU", "", (), timing(4), timing(1), True, {}, (), (), parts, timing(2))
    assert decode_profile(json.loads(json.dumps(encode_profile(measured)))) == measured
    write_profile(measured, tmp_path / "profile.json")
    assert main(["profile", str(path), "--load", str(tmp_path / "profile.json")]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "torch.compile 2.000 ms (2.000 to 2.000) 2.00 times eager's speed" in shown
    assert "engines 0.500 ms, PyTorch blocks 0.250 ms, copies 0.125 ms, host 0.125 ms" in shown


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        self.steps += 1
        return x[self.steps]


@pytest.mark.parametrize("time_peer", [peers.time_eager, peers.time_torch_compile])
def test_each_timed_call_of_a_model_that_counts_starts_from_the_same_step(time_peer, monkeypatch):
    def measure(work, prepare):
        return [(prepare(), work()[0].item())[1] for _ in range(4)]

    monkeypatch.setattr(peers, "measure", measure)
    monkeypatch.setattr(torch, "compile", lambda module, mode: module)
    x = torch.arange(3.0)
    model = LoadedModel(export(Counting(), x), Settings())
    assert time_peer(model, Settings(), torch.device("cpu"), [x]) == [1.0] * 4


def test_torch_can_still_hold_the_gpu():
    assert list(inspect.signature(torch.cuda._sleep).parameters) == ["cycles"]
