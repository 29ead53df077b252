import pytest
import torch
from torch import nn
from torch.nn import functional

from compiler.program import private
from tests.lowering.lowering_support import ROWS, Holder, lowered, lowered_core
from tests.support import check_converts

aten = torch.ops.aten


class Regions(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.norm = nn.Linear(4, 4), nn.LayerNorm(4)

    def forward(self, x):
        with torch.no_grad():
            x = x.cos().add_(1)
        with torch.autocast("cpu", torch.bfloat16):
            low = self.inner(x)
            mixed = torch.einsum("ij,kj->ik", low, x), self.norm(low), low + x
            with torch.autocast("cpu", enabled=False):
                exact = self.inner(x)
            loss = functional.mse_loss(low, x)
        return low, mixed, exact, loss


def test_wrappers_join_the_graph_with_their_dtypes_and_provenance():
    lowering = lowered(Regions(), torch.randn(3, 4))
    assert not any(node.bodies for node in lowering.graph.ops)
    linears = [node for node in lowering.graph.ops if node.short_op == "linear"]
    assert [node.value.dtype for node in linears] == ["bfloat16", "float32"]
    assert [node.origin.module for node in linears] == ["inner", "inner"]
    assert "x.cos()" in lowering.graph["cos"].origin.source.code


def test_a_write_inside_a_wrapper_reaches_its_buffer():
    def count(self, x):
        with torch.no_grad():
            self.calls += 1
        return x * self.calls

    lowered(Holder(count, calls=torch.ones(1)), torch.randn(3))


def test_the_bodies_of_cond_stay():
    def model(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

    lowering = lowered(model, torch.ones(3), also=[(-torch.ones(3),)])
    assert [len(node.bodies) for node in lowering.graph.ops if node.bodies] == [2]


def assigning(where):
    def model(x, value):
        y = x + 1
        y[where] = value
        return y

    return model


@pytest.mark.parametrize(
    ("where", "shape", "scatters"),
    [
        ((slice(1, 3), 2), (2, 6), False),
        ((slice(-3, -1), -1, slice(None, 99)), (6,), False),
        ((..., slice(4, None)), (1, 1, 5, 1), False),
        ((slice(None), slice(3, 2)), (), False),
        ((0, None, -5), (), False),
        ((slice(None), slice(1, None, 2)), (2, 1), True),
    ],
)
def test_slice_assignment(where, shape, scatters):
    lowering = lowered(assigning(where), torch.randn(4, 5, 6), torch.randn(shape))
    assert lowering.fired("slice_assignment") or scatters
    assert any("scatter" in op for op in lowering.ops) == scatters


def test_slice_assignment_along_a_dynamic_axis_stays_a_scatter():
    model, value = assigning((slice(-3, -1), 1)), torch.randn(1)
    also = [(torch.randn(9, 3), value)]
    ops = lowered(model, torch.randn(6, 3), value, dynamic=[{0: ROWS}, None], also=also).ops
    assert {"cat", "slice_scatter"} <= set(ops)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_unused_indices_go_and_used_ones_stay(rank):
    def pool(x):
        return getattr(functional, f"max_pool{rank}d")(x, 2, padding=1, return_indices=True)

    x = torch.randn(1, 2, *[5] * rank)
    assert lowered(lambda x: pool(x)[0], x).ops == [f"max_pool{rank}d"]
    assert not lowered(pool, x).fired("drop_unused_indices")


def test_batch_norm_loses_its_unread_results():
    norm = nn.BatchNorm2d(2, eps=0.1).eval()
    norm.running_mean.normal_()
    assert lowered_core(norm, torch.randn(2, 2, 3, 3)).ops == ["batch_norm"]


@pytest.mark.parametrize(
    ("function", "fuses"),
    [
        (lambda m, x: x @ m.w + m.b, True),
        (lambda m, x: m.b + x[0, 0] @ m.w, True),
        (lambda m, x: torch.add(x[0].mm(m.w), m.b, alpha=3), True),
        (lambda m, x: torch.add(m.b, x @ m.w, alpha=3), False),
        (lambda m, x: ((y := x @ m.w) + m.b, y), False),
        (lambda m, x: x @ m.w + m.b[:, None], False),
        (lambda m, x: x @ m.w + m.b.double(), False),
        (lambda m, x: m.w @ x + m.b[0], False),
        (lambda m, x: x @ m.w + x[0, 0, :3], False),
    ],
)
def test_matmul_and_bias(function, fuses):
    model = Holder(function, w=torch.randn(4, 3), b=torch.randn(3))
    lowering = lowered(model, torch.randn(2, 3, 4))
    assert ("linear" in lowering.ops, "add" not in lowering.ops) == (fuses, fuses)


@pytest.mark.parametrize("bias", [True, False])
def test_permute_moves_into_linear(bias):
    layer = nn.Linear(3, 5, bias)
    model = Holder(lambda m, x: m.layer(x.permute(0, -1, 1)))
    model.layer, x = layer, torch.randn(2, 3, 4)
    assert [node.op for node in lowered(model, x).graph.ops] == ["trtviz.linear.default"]
    check_converts(model, x)


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (lambda x, y: x.transpose(-1, -2) @ y, ["matmul"]),
        (lambda x, y: x @ y.permute(0, 2, 1), ["matmul"]),
        (lambda x, y: x.mT.bmm(y.swapaxes(1, 2)), ["matmul"]),
        (lambda x, y: x @ y[0].t(), ["select", "matmul"]),
        (lambda x, y: functional.linear(x, y[0].T), ["select", "linear"]),
        (lambda x, y: (t := x.mT) @ y + t, ["mT", "matmul", "add"]),
        (lambda x, y: x.transpose(0, 2) @ y, ["transpose", "matmul"]),
        (lambda x, y: x.mT @ y[0, 0].t(), ["mT", "select", "select", "matmul"]),
    ],
)
def test_permute_moves_into_matmul(function, ops):
    inputs = torch.randn(3, 3, 3), torch.randn(3, 3, 3)
    assert lowered(function, *inputs).ops == ops
    check_converts(function, *inputs)


def reshaping(x, y):
    return x.sin().reshape(y.size(0), -1)


def test_reshape_takes_an_equal_batch_size_from_its_input():
    inputs, also = (torch.randn(4, 2, 3), torch.randn(4)), [(torch.randn(6, 2, 3), torch.randn(6))]
    graph = lowered(reshaping, *inputs, dynamic=[{0: ROWS}, {0: ROWS}], also=also).graph
    assert [node.inputs for node in graph.ops if node.short_op == "sym_size"] == [("sin",)]


def test_reshape_keeps_a_batch_size_that_is_equal_only_in_the_example(monkeypatch):
    # Export would merge two symbols with equal examples here, so make them equal on loading.
    new_symbol = private.new_symbol
    monkeypatch.setattr(private, "new_symbol", lambda *args: new_symbol(*args[:-1], 4))
    dynamic = [{0: torch.export.Dim.DYNAMIC}, {0: torch.export.Dim.DYNAMIC}]
    lowering = lowered(reshaping, torch.randn(4, 2, 3), torch.randn(8), dynamic=dynamic)
    assert not lowering.fired("reshape_batch_size")


def test_only_casts_that_change_nothing_go():
    def model(x):
        return x.float().type_as(x).to("cpu", copy=True).half().float().sin()

    lowering = lowered(model, torch.randn(3))
    assert lowering.fired("remove_casts")
    assert [node.value.dtype for node in lowering.graph.ops] == ["float16", "float32", "float32"]


def test_clean_up_drops_what_does_nothing():
    def model(x):
        torch._assert_async(torch.ones(()))
        x.exp()
        y = functional.dropout(x.detach().clone(), 0.5, training=False)
        return y.view(3, 4).expand(3, -1)[:, 0:].permute(0, 1).t().contiguous().sin()

    assert lowered(model, torch.randn(3, 4)).ops == ["t", "sin"]


def test_training_dropout_stays():
    assert lowered(nn.Dropout().train(), torch.randn(30)).ops == ["dropout"]


def test_a_slice_that_is_whole_only_in_the_example_stays():
    dynamic, also = [{0: torch.export.Dim.DYNAMIC}], [(torch.randn(9),)]
    assert lowered(lambda x: x[:6], torch.randn(6), dynamic=dynamic, also=also).ops == ["slice"]


def test_results_that_eager_gives_fresh_share_no_memory():
    def model(x):
        y, whole = x.sin(), torch.empty(2, 3)
        whole[:] = x
        copies = y.clone(), y.clone().clone(), x.to(x.dtype, copy=True), x.clone().t()
        return x, y, *copies, whole, x.cos().clone()

    lowering = lowered(model, torch.randn(2, 3))
    assert lowering.ops.count("clone") == 5
    results = lowering.run(torch.randn(2, 3)).results
    assert len({result.untyped_storage().data_ptr() for result in results}) == len(results)


@torch.library.custom_op("lowering_tests::raw", mutates_args=())
def raw(x: torch.Tensor) -> torch.Tensor:
    return x.view(-1).clone()


raw.register_fake(lambda x: x.new_empty(x.numel()))


def test_a_custom_op_keeps_its_contiguous_input():
    assert "contiguous" in lowered(lambda x: raw(x.t().contiguous()), torch.randn(2, 3)).ops
