"""Causes of outcomes that only a GPU gives. Here they are worked out by hand."""

import pytest
import torch

from compiler.convert import registry
from compiler.program.compare import TOLERANCES
from compiler.runtime.emulated import EmulatedEngine
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying import rounding
from compiler.worker.verifying.causes import Diagnosis
from compiler.worker.verifying.examiner import Examiner
from tests.bisection.simulated_gpu import simulate_gpu
from tests.support import export, session_of


def cause_of(function, x, in_eager, in_engine):
    settings = Settings(min_block_size=1)
    model = LoadedModel(export(function, x), settings)
    module = assemble(model, model.partition(settings), "emulator")
    examiner = Examiner(model, settings, module, TOLERANCES["tf32"])
    outcome, _ = examiner.expected([x])
    expected, actual = (outcome._replace(results=[y]) for y in (in_eager, in_engine))

    def failing(other):
        return {output.label for output in examiner.compare(expected, other) if not output.passed}

    [label] = failing(actual)
    diagnosis = Diagnosis(model, settings, "gpu", examiner.judge, [x], (expected, actual), failing)
    return diagnosis.cause(label)


def test_rounding_that_happens_to_cancel_in_one_simulation(monkeypatch):
    """To the nearest, the two factors round alike. A GPU need not round to the nearest."""
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    weight = torch.tensor([[4096.0], [-4096.0]])
    x = torch.tensor([[1 + 2**-12 * 1.75] * 2]).repeat(16, 1) * torch.arange(1, 17)[:, None]
    x[:, 1] = x[:, 1].nextafter(torch.tensor(0.0))

    def function(x):
        return x @ weight + 1

    exact = function(x)
    assert cause_of(function, x, exact, exact + 4 * x[:, :1]) == "rounding"
    assert cause_of(function, x, exact, exact + 4000 * x[:, :1]) == "tensorrt"


def test_ties_that_eager_breaks_otherwise_on_a_gpu(monkeypatch):
    x = torch.stack([torch.ones(8), torch.arange(8.0)])

    def function(x):
        return x[1][x[0].argmax(keepdim=True)].exp()

    in_eager, in_engine = x[1, 3:4].exp(), x[1, 5:6].exp()
    assert cause_of(function, x, in_eager, in_engine) == "ties"
    monkeypatch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))
    registry.converter(torch.ops.aten.exp.default)(lambda net, x: x - 9)
    assert cause_of(function, x, in_eager, in_engine) == "converter"


def test_an_engine_that_is_wrong_only_once_is_not_taken_for_rounding(monkeypatch):
    simulate_gpu(monkeypatch, lambda spec: False)
    call, offsets = EmulatedEngine.__call__, iter([0.5])

    def wrong_at_first(engine, *inputs):
        offset = next(offsets, 0)
        return tuple(result + offset for result in call(engine, *inputs))

    monkeypatch.setattr(EmulatedEngine, "__call__", wrong_at_first)
    with session_of(torch.nn.Linear(16, 16), torch.randn(4, 16), min_block_size=1) as session:
        assert [output.cause for output in session.verify().outputs] == ["tensorrt"]


@pytest.mark.parametrize(("heavy_bytes", "first"), [(0, "cuda"), (rounding.HEAVY_BYTES, "cpu")])
def test_a_heavy_mixture_of_experts_is_simulated_on_the_gpu(heavy_bytes, first, monkeypatch):
    def experts(x, matrices, ends):
        return torch.nn.functional.grouped_mm(x, matrices.mT, offs=ends)

    x, matrices = torch.randn(5, 8).bfloat16(), torch.randn(2, 16, 8).bfloat16()
    settings = Settings()
    model = LoadedModel(export(experts, x, matrices, torch.tensor([2, 5]).int()), settings)
    graph, ranges = model.lowered(settings).lowering.lowered, model.ranges(settings)
    monkeypatch.setattr(rounding, "HEAVY_BYTES", heavy_bytes)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    assert rounding.simulating_devices(graph, ranges)[0].type == first
