"""Weights of tensor subclasses open without their classes, and without trust."""

import io
import json
import os
import zipfile

import pytest
import torch
from torch import nn

from compiler.base.errors import InputError
from compiler.program.inert_pickles import describe_saved
from tests.pt2.archives import WEIGHTS, eager_run, members, saved, zipped
from tests.support import export
from trtviz.session.session import Session

quantization = pytest.importorskip("torchao.quantization")


def quantized(config):
    model = nn.Sequential(nn.Embedding(16, 32), nn.Linear(32, 8))
    quantization.quantize_(model, config, lambda module, _: hasattr(module, "weight"))
    return model, torch.tensor([3, 0, 15])


@pytest.fixture(scope="module")
def int8():
    model, ids = quantized(quantization.Int8WeightOnlyConfig())
    return model, ids, export(model, ids)


def with_weight(path, target, content):
    contents = members(path)
    member = json.loads(contents[WEIGHTS])["config"]["1.weight"]["path_name"]
    return zipped(target, contents | {f"data/weights/{member}": content})


@pytest.mark.parametrize(
    "config",
    [
        quantization.Int8WeightOnlyConfig(granularity=quantization.PerGroup(16)),
        quantization.Float8WeightOnlyConfig(),
        quantization.IntxWeightOnlyConfig(
            torch.int4, quantization.PerGroup(16), quantization.MappingType.ASYMMETRIC
        ),
    ],
    ids=["int8", "fp8", "int4"],
)
def test_torchaos_weights_give_eagers_numbers(config):
    model, ids = quantized(config)
    results, warnings = eager_run(export(model, ids))
    assert torch.equal(results[0], model(ids)) and not warnings


def test_inner_tensors_are_shown_as_weights(int8):
    snapshot = Session(int8[2]).exported.snapshot
    assert snapshot["p_1_weight_qdata"].call == "parameter('1.weight.qdata')"
    assert str(snapshot["p_1_weight_qdata"].value) == "i8[8,32]"
    assert "p_1_weight" not in snapshot


def test_a_deflated_archive_opens(int8, tmp_path):
    model, ids, path = int8
    path = zipped(tmp_path / "m.pt2", members(path), zipfile.ZIP_DEFLATED)
    assert torch.equal(eager_run(path)[0][0], model(ids))


def test_nothing_that_the_pickle_names_is_called(int8, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    model, ids, path = int8
    weight = model[1].weight.detach().clone()
    weight.marker = Marker()
    path = with_weight(path, tmp_path / "m.pt2", saved(weight))
    assert torch.equal(eager_run(path)[0][0], model(ids))
    assert describe_saved(saved(weight)).attributes["marker"].name.endswith(".mkdir")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("fault", ["no zip", "plain", "other shape", "short storage"])
def test_a_damaged_weight_is_named(int8, tmp_path, fault):
    model, _, path = int8
    parts = members(io.BytesIO(saved(model[1].weight))) | {"data/0": bytes(64)}
    content = {
        "no zip": b"hello",
        "plain": saved(torch.ones(8, 32)),
        "other shape": saved(model[0].weight),
        "short storage": zipped(io.BytesIO(), parts).getvalue(),
    }[fault]
    with pytest.raises(InputError, match=r"is damaged: the weight 1\.weight\.qdata is not in"):
        eager_run(with_weight(path, tmp_path / "m.pt2", content))
