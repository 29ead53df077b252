"""The Python API, and models that are built to be taken away."""

import json

import pytest
import torch
from torch import nn

import trtviz
from compiler.convert import registry
from compiler.device.gpus import gpu_problem


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, *, scale):
        self.calls += 1
        return {"y": (self.linear(x).sin() * scale).tanh() + self.calls, "rest": [None, 3]}


@pytest.fixture
def net():
    return Net()


@pytest.fixture
def program(net):
    return torch.export.export(net, (torch.randn(2, 4),), {"scale": torch.rand(4)})


@pytest.fixture
def own_converters(monkeypatch):
    monkeypatch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))


def assert_behaves_like(module, net):
    x, scale = torch.randn(2, 4), torch.rand(4)
    for call in (lambda m: m(x, scale=scale), lambda m: m(scale=scale, x=x)):
        actual, expected = call(module), call(net)
        assert actual["rest"] == [None, 3]
        torch.testing.assert_close(actual["y"].cpu(), expected["y"], atol=2e-3, rtol=2e-3)


def test_every_public_name_exists():
    assert all(getattr(trtviz, name) for name in trtviz.__all__)


def test_compile_keeps_the_signature_and_the_state(net, program):
    seen = []
    module = trtviz.compile(program, observers=[lambda when, name, _: seen.append((when, name))])
    assert isinstance(module, nn.Module)
    assert list(module.engines) == ["_run_on_acc_0"]
    assert seen.index(("before", "clean_up")) + 1 == seen.index(("after", "clean_up"))
    assert_behaves_like(module, net)
    with pytest.raises(trtviz.InputError, match=r"takes \(x, scale\)"):
        module(torch.randn(2, 4))


def test_two_settings_are_open_side_by_side(program):
    with trtviz.open(program, in_process=True) as session:
        split = session.partition(trtviz.Settings(min_block_size=1, exclude_ops=torch.ops.aten.sin))
        assert (split.summary.engines, session.partition().summary.engines) == (2, 1)


def test_a_module_needs_example_inputs(net):
    with pytest.raises(trtviz.InputError, match=r"Pass example_inputs="):
        trtviz.open(net)


def test_a_converter_registered_here_is_used_and_a_one_percent_error_fails(program, own_converters):
    with trtviz.open(program, in_process=True) as session:
        assert session.verify().passed
        session.build()
    sine = trtviz.converter_for(torch.ops.aten.sin.default)
    trtviz.converter(torch.ops.aten.sin)(lambda net, x: sine(net, x) * 1.01)
    with trtviz.open(program) as session:
        assert not session.build()[0].cached
        verification = trtviz.verify(session, trtviz.Settings(runner="emulator"))
    assert [output.passed for output in verification.outputs] == [False, True, True, True]


def test_export_writes_a_map(program, tmp_path):
    with trtviz.open(program, in_process=True) as session:
        trtviz.export(session, tmp_path / "map.dot", trtviz.Settings(exclude_ops="sin"))
        assert session.settings == trtviz.Settings()
    assert "excluded" in (tmp_path / "map.dot").read_text()


@pytest.fixture
def built(program, tmp_path):
    def build(**settings):
        with trtviz.open(program, trtviz.Settings(**settings), in_process=True) as session:
            session.save(tmp_path)
        return tmp_path

    return build


def edit_manifest(folder, **changes):
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | changes))


def test_pytorch_blocks_load_with_their_weights(net, built):
    assert_behaves_like(trtviz.load(built(min_block_size=99)), net)


def test_another_tensorrt_release_gets_the_command_that_rebuilds(built):
    folder = built(min_block_size=2)
    edit_manifest(folder, library={"package": "tensorrt-rtx", "title": "TensorRT-RTX 1.0"})
    with pytest.raises(
        trtviz.InputError, match=r"RTX 1\.0.*trtviz build model.pt2 --min-block-size 2"
    ):
        trtviz.load(folder)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda folder: edit_manifest(folder, format=99), "Upgrade trtviz"),
        (lambda folder: edit_manifest(folder, graph={}), "damaged"),
        (lambda folder: (folder / "manifest.json").unlink(), "not a built model"),
        (lambda folder: (folder / "_run_on_acc_0.engine").write_bytes(b"x"), "from another build"),
        (lambda folder: (folder / "_run_on_acc_0.engine").unlink(), "Cannot read"),
    ],
)
def test_a_spoilt_folder_is_named(built, spoil, said):
    folder = built()
    spoil(folder)
    with pytest.raises(trtviz.InputError, match=said):
        trtviz.load(folder)


@pytest.mark.skipif(not gpu_problem(), reason="this machine has a GPU")
def test_engines_need_a_gpu(built):
    with pytest.raises(trtviz.InputError, match="need a GPU"):
        trtviz.load(built())
