"""A barrier breaks a fusion, which the built plan shows with no GPU, and changes nothing else."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from compiler.device.kernels import kernels_in
from compiler.engine import builder
from compiler.engine.mending.faults import FAULTS
from compiler.graph.bodies import inputs_of
from compiler.partition.selectors import with_selectors
from compiler.settings.options import Settings
from compiler.worker.assemble import engine_for
from compiler.worker.loaded_model import LoadedModel
from tests import flow_models
from tests.support import export, sole_source

WHOLE = Settings(require_full_compilation=True)


class Squared(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(128, 256)

    def forward(self, x):
        return self.up(x).relu().square()


@pytest.fixture(scope="module")
def model():
    return LoadedModel(export(Squared(), torch.randn(48, 128)), WHOLE)


@pytest.fixture
def unmended(monkeypatch):
    monkeypatch.setattr(builder.Mender, "mend", lambda mender, plan: [])


def spec_of(model, **changes):
    settings = WHOLE.replace(**changes)
    (block,) = model.partition(settings).engines
    return model.engine_spec(settings, block.nodes, block.name)


def wrong_kernels(spec):
    kernels = kernels_in(builder.build_engine(spec, keep=False).plan)
    return {fault.problem for kernel in kernels for fault in FAULTS if fault.is_suspect(kernel)}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_barrier_breaks_up_the_kernel_that_drops_a_bias(model, unmended, precision):
    assert wrong_kernels(spec_of(model, precision=precision)) == {"a dropped bias"}
    for entry in ("linear", "relu", "up:linear"):
        assert not wrong_kernels(spec_of(model, precision=precision, barriers=entry))


def test_barriers_are_part_of_the_key(model):
    plain = spec_of(model)
    keys = [replace(plain, barriers=names).key for names in ([], ["linear"], ["relu"])]
    assert len(set(keys)) == 3
    assert replace(plain, barriers=["of_another_block"]).key == plain.key
    assert spec_of(model, barriers="relu").key == keys[2]


def test_a_barrier_is_saved_as_a_selector(model):
    saved = with_selectors(WHOLE.replace(barriers=["linear", "*:relu"]), model.exported.snapshot)
    assert saved.barriers[0].startswith("linear@up:linear:0:")
    assert spec_of(model, barriers=saved.barriers).barriers == {"linear", "relu"}


@pytest.mark.parametrize(
    ("entry", "hint"), [("rellu", "relu"), ("upp:linear", "up"), ("up:liner", "linear")]
)
def test_a_barrier_that_matches_nothing_gets_a_warning(model, entry, hint):
    (warning,) = model.partition(WHOLE.replace(barriers=entry)).warnings
    assert warning == f"--barrier {entry} matches nothing in this model. The nearest: {hint}."


@pytest.mark.parametrize("name", ["branches", "nested"])
def test_barriers_after_every_node_of_a_body_build_and_change_no_value(name):
    flowing = getattr(flow_models, name)
    plain = spec_of(LoadedModel(flowing.path, WHOLE))
    barred = replace(plain, barriers=set(plain.layer_names) - set(plain.names))
    assert barred.network().definition.num_layers > plain.network().definition.num_layers
    builder.build_engine(barred, keep=False)
    given = dict(zip((n.name for n in inputs_of(plain.snapshot)), flowing.inputs))
    inputs = [given[name] for name in plain.boundary.inputs]
    expected, actual = (engine_for(spec, "emulator")(*inputs) for spec in (plain, barred))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


class Mixed(nn.Module):
    def forward(self, x):
        top, places = x.topk(2)
        deep = x.reshape(-1, 1, 1, 1, 1, 1, 2, 3).sin()
        return top.half() * 2, places + x.shape[0], deep + 1, x.bfloat16().abs(), x.sum().exp()


def test_barriers_after_every_node_build_and_change_no_value():
    x = torch.randn(4, 6)
    x[0, :3] = torch.tensor([torch.inf, -torch.inf, 1e-40])
    plain = sole_source(Mixed(), x, dynamic=[{0: torch.export.Dim("rows", max=16)}])
    barred = replace(plain, barriers=plain.names)
    assert barred.network().definition.num_layers > plain.network().definition.num_layers
    builder.build_engine(barred, keep=False)
    expected, actual = (engine_for(spec, "emulator")(x) for spec in (plain, barred))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
