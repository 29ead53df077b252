"""The engines of a split model are built side by side."""

import threading

import pytest
import torch
from torch import nn

from compiler.engine import builder
from compiler.engine.builder import BuildFailed, build_engine
from compiler.settings.options import Settings
from compiler.worker import building_ahead
from compiler.worker.building_ahead import built_ahead
from compiler.worker.loaded_model import LoadedModel
from tests.support import export


@pytest.fixture
def specs(monkeypatch, tmp_path):
    """Of four engines. The last is the first again."""
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(building_ahead, "usable_cores", lambda: 4)
    layers = [nn.Linear(32, 32) for _ in range(3)]
    model = nn.Sequential(*(part for layer in (*layers, layers[0]) for part in (layer, nn.Tanh())))
    settings = Settings(exclude_ops="tanh", min_block_size=1)
    loaded = LoadedModel(export(model, torch.randn(8, 32)), settings)
    return [
        loaded.engine_spec(settings, b.nodes, b.name) for b in loaded.partition(settings).engines
    ]


def builds_of(specs):
    """In the place of a loaded engine, each gives what it was loaded from."""
    return (take() for _, take in built_ahead(specs, lambda spec, built: built))


def before_each_build(monkeypatch, step):
    build = builder._build_once
    monkeypatch.setattr(
        builder, "_build_once", lambda spec, *rest: (step(spec), build(spec, *rest))[1]
    )


def test_they_are_built_at_once_given_in_order_and_kept(specs, monkeypatch):
    together = threading.Barrier(3, timeout=60)
    before_each_build(monkeypatch, lambda spec: together.wait())
    builds = list(builds_of(specs))
    assert builds[3] is None
    for spec, built in zip(specs, builds[:3]):
        kept = build_engine(spec)
        assert not built.cached and kept.cached and bytes(kept.plan) == bytes(built.plan)
    assert [built.cached for built in builds_of(specs[:3])] == [True] * 3


def test_heavy_ones_take_turns(specs, monkeypatch):
    monkeypatch.setattr(building_ahead, "MOST_WEIGHT_BYTES", 1)
    begun = []
    before_each_build(monkeypatch, lambda spec: begun.append(spec.name))
    assert [len(begun) for _ in builds_of(specs[:3])] == [1, 2, 3]


def test_a_failure_has_its_own_cause_and_leaves_the_earlier_engines_kept(specs, monkeypatch):
    def fail_the_second(spec):
        if spec.name == specs[1].name:
            spec.library.logger.log(spec.library.trt.ILogger.ERROR, "no such kernel")
            assert spec.library.take_messages() == ["no such kernel"]
            raise BuildFailed(spec.name)

    before_each_build(monkeypatch, fail_the_second)
    library = specs[0].library
    library.logger.log(library.trt.ILogger.ERROR, "of the caller")
    with pytest.raises(BuildFailed, match=specs[1].name):
        list(builds_of(specs))
    assert build_engine(specs[0]).cached
