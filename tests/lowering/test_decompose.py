import pytest
import torch
from torch import nn
from torch.nn import functional

from compiler.convert import registry
from compiler.convert.registry import converter_for
from compiler.lowering.passes import decompose
from compiler.lowering.passes.decompose import decompositions
from compiler.program import private_lowering
from compiler.program.fakes import Fakes
from compiler.program.private import new_symbol
from tests.lowering.lowering_support import ROWS, lowered
from tests.support import check_converts

aten = torch.ops.aten
COMPOSITES = {
    "composite": lambda x: torch.tensordot(x, x, ([1], [1])),
    "several_results": lambda x: torch.meshgrid(x[0], x[:, 1], indexing="ij")[1] * 2,
    "writes_inside": lambda x: torch.block_diag(x, x + 1),
    "through_prims": lambda x: functional.huber_loss(x, x.flip(0), delta=0.5),
    "own": lambda x: functional.rrelu(x, 0.1, 0.3),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_an_op_without_a_converter_reaches_the_engine(name):
    function, x, also = COMPOSITES[name], torch.randn(5, 3), [(torch.randn(7, 3),)]
    assert lowered(function, x).fired("decompose")
    check_converts(function, x, dynamic=[{0: ROWS}], also=also)


def test_layers_with_converters_stay_whole():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Conv1d(2, 2, 1), nn.Linear(4, 4), nn.LayerNorm(4))

        def forward(self, x):
            return functional.scaled_dot_product_attention(self.layers(x), x, x)

    ops = lowered(Model(), torch.randn(1, 2, 4)).ops
    assert ops == ["conv1d", "linear", "layer_norm", "scaled_dot_product_attention"]


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (torch.lgamma, "lgamma"),
        (lambda x: torch.mvlgamma(x + 2, 2), "mvlgamma"),
        (torch.linalg.det, "linalg_det"),
        (torch.argwhere, "argwhere"),
        (lambda x: functional.alpha_dropout(x, training=True), "alpha_dropout"),
        (lambda x: torch.kron(x.double(), x.double()), "kron"),
    ],
)
def test_an_op_that_would_not_all_convert_stays_as_written(function, op):
    lowering = lowered(function, torch.rand(3, 3))
    assert op in lowering.ops and not lowering.fired("decompose")


def test_the_last_node_keeps_the_name_and_all_keep_the_provenance():
    graph = lowered(lambda x: torch.kron(x, x), torch.randn(2, 2)).graph
    assert graph.output.inputs == ("kron",) and len(graph.ops) > 1
    assert all(node.origin.ops[0] == "aten.kron.default" for node in graph.ops)


def test_equal_nodes_are_traced_once(monkeypatch):
    traced, trace = [], decompose.trace
    monkeypatch.setattr(decompose, "trace", lambda *a: traced.append(a[1].target) or trace(*a))

    def model(x, y):
        pairs = (x, y), (y, x), (x, x)  # the last has one input, so it is another call
        return [functional.huber_loss(*pair, delta=d) for pair in pairs for d in (0.1, 0.1, 2.0)]

    lowered(model, torch.randn(4), torch.randn(4))
    assert traced.count(aten.huber_loss.default) == 4


@pytest.mark.parametrize(
    "specialising",
    [lambda x: x.flip(0)[: int(x.shape[0])], lambda x: x.flip(0) if x.shape[0] < 6 else x + 1],
)
def test_a_decomposition_never_specialises_a_size(monkeypatch, specialising):
    def model(x):
        return x.inner(x), x.flipud(), x.inner(x + 1)

    found = decompositions.decompositions_for
    monkeypatch.setattr(
        decompose,
        "decompositions_for",
        lambda op: [specialising] if op is aten.flipud.default else found(op),
    )
    lowering = lowered(model, torch.randn(5, 2), dynamic=[{0: ROWS}], also=[(torch.randn(8, 2),)])
    assert "flipud" in lowering.ops and "inner" not in lowering.ops


def test_an_op_with_a_users_converter_stays_whole(monkeypatch):
    monkeypatch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))
    assert not converter_for(aten.kron.default)
    registry.converter(aten.kron)(lambda net, x, y: x)
    assert lowered(lambda x: torch.kron(x, x), torch.randn(2)).ops == ["kron"]


def test_a_result_that_only_copies_an_input_is_still_fresh():
    assert lowered(lambda x: torch.hstack([x]), torch.randn(2)).ops


def test_the_private_apis_answer():
    assert private_lowering.runs_on_cpu(aten.kron.default)
    assert not private_lowering.runs_on_cpu(aten.cudnn_convolution.default)
    assert private_lowering.is_autocast(aten.linear.default, "cpu")
    assert not private_lowering.is_autocast(aten.add.Tensor, "cuda")
    assert private_lowering.torch_decompositions(aten.huber_loss.default)
    mode = Fakes().mode
    size = new_symbol(mode, "s0", 2, 9, 4)
    assert not private_lowering.has_assumptions(mode)
    assert size > 3 and private_lowering.has_assumptions(mode)
