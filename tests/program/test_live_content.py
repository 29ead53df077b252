"""A live model's weights are hashed once, read once for each engine, and never read changed."""

import pytest
import torch
from torch import nn

import trtviz
from compiler.program import host_bytes, live_content
from compiler.program.live_content import LiveContent, contents_of
from compiler.program.live_program import LiveProgram
from compiler.program.weights import Weight, reading_once
from compiler.worker.checking import check
from compiler.worker.engines import emulated_engine
from compiler.worker.loaded_model import LoadedModel
from tests.support import sole_source

ONE_ENGINE = trtviz.Settings(require_full_compilation=True)
X = torch.ones(2, 128)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(host_bytes, "PIECE_BYTES", 8192)
    monkeypatch.setattr(live_content, "SLAB_BYTES", 3 * 8192)


@pytest.fixture
def copies(monkeypatch):
    made, copy = [], LiveContent.copy
    monkeypatch.setattr(LiveContent, "copy", lambda self: made.append(self) or copy(self))
    return made


def content_of(tensor):
    return contents_of([tensor])[id(tensor)]


def live_source(model):
    archive = LiveProgram(torch.export.export(model, (X,)), "model").archive()
    loaded = LoadedModel(archive, ONE_ENGINE)
    (block,) = loaded.partition(ONE_ENGINE).engines
    return loaded.engine_spec(ONE_ENGINE, block.nodes, block.name)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("position", [0, 5000, 12_288, 40_000])
def test_a_write_anywhere_changes_the_digest_and_stops_copies(position, device):
    tensor = torch.randn(40_002, device=device).half()[1:]
    content = content_of(tensor)
    assert content.copy() == tensor.cpu().numpy().tobytes()
    assert content.digest == Weight.of(tensor).digest
    tensor.data[position] += 1
    assert content.copy() is None
    assert content_of(tensor).digest != content.digest


def test_a_tensor_that_has_grown_is_not_copied():
    tensor = torch.zeros(3 * 2048)
    content = content_of(tensor)
    tensor.data = torch.zeros(6 * 2048)
    assert content.copy() is None


def test_an_engine_has_the_key_that_it_has_from_a_file_and_no_weight_is_read_for_it(copies):
    model = nn.Linear(128, 128, bias=False)
    spec = live_source(model)
    copies.clear()
    assert spec.key == sole_source(model, X).key
    assert not copies


def test_the_same_bytes_in_another_order_give_another_key():
    model = nn.Linear(128, 128, bias=False)
    key = live_source(model).key
    model.weight.data = model.weight.data.t()
    assert live_source(model).key != key


def test_the_answers_and_the_engine_share_one_read(copies, monkeypatch):
    monkeypatch.setattr(check, "gpu_engine", emulated_engine)
    spec = live_source(nn.Linear(128, 128, bias=False))
    copies.clear()
    assert check.check_engine(spec).status == "passed"
    assert len(copies) == 1


def test_a_weight_is_let_go_after_the_outermost_block():
    weight = Weight(torch.float32, (5000,), lambda: torch.zeros(5000))
    with reading_once([weight]):
        with reading_once([weight]):
            first = weight.tensor()
        assert weight.tensor() is first
    assert weight.tensor() is not first
    assert weight.tensor() is not weight.tensor()
