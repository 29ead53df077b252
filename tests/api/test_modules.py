"""Modules and exported programs, whose weights are in the caller's memory and in no file."""

import os
import signal
import tempfile
from collections import UserDict, namedtuple
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import trtviz

SETTINGS = trtviz.Settings(min_block_size=1, runner="emulator")
Pair = namedtuple("Pair", "first second")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4, bias=False)
        self.second.weight = self.first.weight
        self.register_buffer("column", torch.randn(4, 3)[:, 1], persistent=False)
        self.plain = torch.randn(4, 4).t()

    def forward(self, x, mask=1.0):
        return self.second(self.first(x).relu() * mask) @ self.plain - self.column


class Nested(nn.Module):
    def forward(self, batch):
        return batch["pair"].first - 2 * batch["pair"].second


X, MASK = torch.randn(2, 4), torch.rand(2, 4)


@pytest.mark.parametrize(
    ("example", "args", "kwargs"),
    [
        (X, (X,), {}),
        ([X, MASK], (X, MASK), {}),
        ((X, X), (X, MASK), {}),
        (UserDict(mask=MASK, x=X), (), {"x": X, "mask": MASK}),
        (((X,), {"mask": MASK}), (X,), {"mask": MASK}),
    ],
    ids=["tensor", "list", "repeated", "tokenized", "args and kwargs"],
)
def test_each_form_of_example(example, args, kwargs):
    net = Net()
    module = trtviz.compile(net, SETTINGS, example_inputs=example)
    assert len(module.engines) == 1
    torch.testing.assert_close(module(*args, **kwargs), net(*args, **kwargs))


def test_a_dict_that_is_one_argument_keeps_its_values():
    example = {"pair": Pair(X, MASK)}
    with trtviz.open(Nested(), SETTINGS, example_inputs=example, in_process=True) as session:
        verification = session.verify()
    assert verification.passed and not any("made up" in text for text in verification.warnings)


def test_a_module_that_torch_compile_has_wrapped():
    net = Net()
    module = trtviz.compile(torch.compile(net, backend="eager"), SETTINGS, example_inputs={"x": X})
    torch.testing.assert_close(module(x=X), net(X))


def test_dynamic_shapes():
    net, shapes = Net(), {"x": {0: torch.export.Dim("batch", max=9)}}
    module = trtviz.compile(net, SETTINGS, example_inputs=(X,), dynamic_shapes=shapes)
    x = torch.randn(9, 4)
    torch.testing.assert_close(module(x), net(x))


def test_a_worker_gets_the_weights_through_no_file_and_may_die(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    net = Net()
    with trtviz.open(net, SETTINGS, example_inputs=X, in_process=False) as session:
        assert session.verify().passed
        os.kill(session.executor.pid, signal.SIGKILL)
        os.waitid(os.P_PID, session.executor.pid, os.WEXITED | os.WNOWAIT)
        net.first.weight.data.mul_(2)
        session.save(tmp_path / "built", SETTINGS.replace(min_block_size=99))
        assert [path for path in tmp_path.rglob("*") if path.suffix == ".pt2"] == []
    torch.testing.assert_close(trtviz.load(tmp_path / "built")(X).cpu(), net(X))


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.first.bias.data.add_(1),
        lambda net: net.first.bias.detach().numpy().fill(3),
        lambda net: setattr(net.first, "bias", nn.Parameter(torch.ones(4))),
        lambda net: setattr(net, "plain", torch.ones(4, 4)),
    ],
)
def test_a_session_follows_the_weights(change, tmp_path):
    net, settings = Net(), SETTINGS.replace(min_block_size=99)
    with trtviz.open(net, settings, example_inputs=X, in_process=True) as session:
        lowering = session.lowering()
        assert session.lowering() is lowering
        change(net)
        assert session.lowering() is not lowering
        session.save(tmp_path)
        torch.testing.assert_close(torch.export.load(session.model_file()).module()(X), net(X))
    torch.testing.assert_close(trtviz.load(tmp_path)(X).cpu(), net(X))


def test_weights_that_change_too_much_or_too_late_are_refused():
    net = Net()
    with trtviz.open(net, SETTINGS, example_inputs=X, in_process=True) as session:
        with pytest.raises(trtviz.InputError, match="changed"):
            session.verify(progress=lambda step: net.first.bias.data.add_(1))
        assert session.verify().passed
        net.half()
        with pytest.raises(trtviz.InputError, match=r"first.weight .* now torch.float16"):
            session.verify()


class Busy(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.total = nn.BatchNorm1d(4), torch.zeros(4)
        self.calls, self.notes = 0, SimpleNamespace(seen=[], table={})

    def forward(self, x):
        self.calls += 1
        self.notes.seen.append(x.shape)
        self.notes.table["last"] = self.calls
        self.total.add_(1)
        return self.norm(x.add_(1)) + self.total


def test_the_module_and_its_example_are_left_as_they_were():
    net, x = Busy(), X.clone()
    trtviz.compile(net, SETTINGS, example_inputs=x)(X.clone())
    assert (net.calls, net.notes.seen, net.notes.table, net.training) == (0, [], {}, True)
    assert not net.total.any() and not net.norm.running_mean.any() and torch.equal(x, X)
    assert all(parameter.untyped_storage().resizable() for parameter in net.parameters())


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        return self.layer(x) + self.total.add_(1) + torch.ones(2, 4).cumsum(0)


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_module_may_rely_on_the_default_device(device):
    on_cpu = Counting()
    with torch.device(device):
        for net, x in ((Counting(), torch.ones(2, 4)), (on_cpu, X)):
            with trtviz.open(net, SETTINGS, example_inputs=x, in_process=True) as session:
                assert session.partition().engines


@pytest.mark.parametrize("is_made_in_it", [False, True])
def test_tensors_from_inference_mode_are_taken(is_made_in_it):
    with torch.inference_mode(is_made_in_it):
        net = Counting()
    with torch.inference_mode():
        x = X.clone()
        module = trtviz.compile(net, SETTINGS, example_inputs=x)
        torch.testing.assert_close(module(x), net(x))


class Branching(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            return x
        return -x


@pytest.mark.parametrize(
    ("model", "example", "said"),
    [
        (nn.Sequential(Branching()), X, r"test_modules.py:\d+ in forward \(`if x.sum.*torch.cond"),
        (Net(), torch.randn(2, 5), r"test_modules.py:\d+ in forward \(`return self.second"),
        (Net(), (X, X, X), r"do not fit Net.forward\(x, mask\)"),
        ("model.pt2", X, "exported already"),
        (torch.sin, X, "Wrap a function in a module"),
    ],
)
def test_a_failed_export_says_where(model, example, said):
    with pytest.raises(trtviz.InputError, match=said):
        trtviz.open(model, example_inputs=example)
