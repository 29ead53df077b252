"""``--fp32-module``: by path, by class, and with an op."""

import pytest
import torch
from torch import nn

from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from tests.support import export

FP16 = Settings(precision="fp16", min_block_size=1)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.norm = nn.Linear(8, 8), nn.LayerNorm(8)

    def forward(self, x):
        return x + self.up(self.norm(x)).tanh()


@pytest.fixture(scope="module")
def model():
    return LoadedModel(export(nn.Sequential(Residual(), Residual()), torch.randn(2, 8)), FP16)


@pytest.mark.parametrize(
    ("place", "kept"),
    [
        ("1", ["layer_norm_1", "linear_1", "tanh_1", "add_1"]),
        ("*.up", ["linear", "linear_1"]),
        ("LayerNorm", ["layer_norm", "layer_norm_1"]),
        ("Residual:add", ["add", "add_1"]),
        ("0:aten::Tanh", ["tanh"]),
        ("0:linear", ["linear"]),
    ],
)
def test_a_place_is_kept_in_fp32(model, place, kept):
    partition = model.partition(FP16.replace(fp32_modules=place))
    note = f"fp32: it matches fp32_modules {place}"
    found = [node for node in partition.snapshot.ops if node.note == note]
    assert [(node.name, node.value.dtype) for node in found] == [(n, "float32") for n in kept]
    assert not partition.warnings


@pytest.mark.parametrize(("place", "hint"), [("Residul", "Residual"), ("Residual:tahn", "tanh")])
def test_a_place_that_matches_nothing_gets_a_warning(model, place, hint):
    (warning,) = model.partition(FP16.replace(fp32_modules=place)).warnings
    assert warning.startswith(f"--fp32-module {place} matches nothing in this model.")
    assert hint in warning
