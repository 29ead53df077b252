import pytest
import torch
import torch.ao.quantization.fx._decomposed

from compiler.lowering.passes.fold_constants import fold_constants
from compiler.lowering.rewriting import constants
from compiler.program.fakes import Fakes
from compiler.program.program import Program
from compiler.program.weights import Weight, WeightsMissing
from compiler.settings.options import Settings
from tests.lowering.lowering_support import Holder, Lowering, lowered
from tests.support import compiled, export

aten = torch.ops.aten


def test_weights_and_creation_ops_fold():
    def function(self, x):
        values, places = (self.w.t() * torch.arange(3)).max(0)
        first, _ = self.w.lgamma().split([1, 2])
        return x * values + places + first.sum() * torch.tensor(2.0)

    lowering = lowered(Holder(function, w=torch.rand(3, 4)), torch.randn(3))
    assert lowering.ops == ["mul", "add", "add"]
    assert lowering.graph["getitem"].kind == "weight"
    assert "aten.arange.default" in lowering.graph["getitem_1"].origin.ops


def quantized(self, x):
    ops, limits = torch.ops.quantized_decomposed, (0.1, 0, -128, 127, torch.int8)
    return x * ops.dequantize_per_tensor(ops.quantize_per_tensor(self.w, *limits), *limits)


@pytest.mark.parametrize(
    ("function", "kept"),
    [
        (quantized, "dequantize"),
        (
            lambda m, x: x * torch.fake_quantize_per_tensor_affine(m.w, 0.1, 0, -128, 127),
            "dequantize",
        ),
        (lambda m, x: x * torch.rand_like(m.w), "rand_like"),
        (lambda m, x: x * m.w.add_(1).sin(), "sin"),
        (lambda m, x: x * m.w.expand(1 << 19, 3), "expand"),
    ],
)
def test_what_is_not_folded(function, kept):
    assert kept in lowered(Holder(function, w=torch.randn(3)), torch.randn(3)).ops


def test_a_model_without_weights_folds():
    model = Holder(lambda m, x: x @ (m.w * 2) + m.b, w=torch.ones(3, 3), b=torch.ones(3))
    lowering = Lowering(export(model.to("meta"), torch.ones(2, 3, device="meta")))
    assert lowering.ops == ["linear"]
    with pytest.raises(WeightsMissing):
        lowering.run(torch.ones(2, 3))


def test_a_long_chain_is_lazy_and_computed_once(monkeypatch):
    runs, run = [], constants._run
    monkeypatch.setattr(constants, "_run", lambda *args: runs.append(0) or run(*args))
    program, links = Program(Fakes()), []
    node = program.constant(Weight.of(torch.zeros(5000)))
    for _ in range(1500):
        links.append(node := program.add(aten.add.Tensor, (node, 1), {}, node.meta["val"]))
    program.graph.create_node("output", "output", tuple(links))
    fold_constants(program)
    assert not runs and not program.ops
    values = [int(node.meta["weight"].tensor()[0]) for node in reversed(program.output.args)]
    assert (values, len(runs)) == (list(range(1500, 0, -1)), 1500)


def test_a_write_to_a_constant_result_does_not_reach_the_next_call():
    model = Holder(lambda m, x: (m.w * 2, m.w * 2, m.w[1:], m.w.clone()), w=torch.ones(3))
    _, module = compiled(export(model, torch.ones(1)), Settings())
    for result in module(torch.ones(1)):
        assert result.min() > 0
        result.zero_()
    assert [result.sum() for result in module(torch.ones(1))] == [6, 6, 2, 3]
