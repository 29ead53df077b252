import math

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn

from compiler.settings.options import Settings
from tests.lowering.lowering_support import ROWS, Holder, lowered, lowered_core
from tests.support import assert_matches, compiled, export

VIEWS = {
    "slice": lambda x: x[1:],
    "step": lambda x: x[..., -3::2],
    "select": lambda x: x[-1],
    "narrow": lambda x: x.narrow(0, -2, 1),
    "narrow_front": lambda x: x.narrow(0, 1, 2),
    "permute": lambda x: x.permute(*range(1, x.dim()), 0),
    "transpose": lambda x: x.transpose(0, -1),
    "movedim": lambda x: x.movedim(0, -1),
    "reshape": lambda x: x.reshape(2, -1),
    "flatten": lambda x: x.flatten(),
    "contiguous": lambda x: x.contiguous(),
    "unsqueeze": lambda x: x[None],
    "expand": lambda x: x.expand(2, *x.shape)[1],
    "split": lambda x: x.split([1, x.shape[-1] - 1], -1)[1],
    "chunk": lambda x: x.chunk(2, -1)[1],
    "tensor_split": lambda x: x.tensor_split(2, -1)[1],
    "unbind": lambda x: x.unbind(-1)[1],
    "diagonal": lambda x: x.diagonal(1, -2, -1),
    "unfold": lambda x: x.unfold(-1, 2, 2),
    "detach": lambda x: x.detach(),
    "same_dtype": lambda x: x.to(x.dtype),
    "other_dtype": lambda x: x.double(),
    "dropout": lambda x: nn.functional.dropout(x, 0.5, training=False),
    "einsum": lambda x: torch.einsum("i...->...i", x),
    "broadcast": lambda x: torch.broadcast_tensors(torch.ones(1), x)[1],
    "as_strided": lambda x: x.as_strided((2, 2), (1, 3)),
    "clone": lambda x: x.clone(),
}
WRITES = {
    "add": lambda x: x.add_(2, alpha=3),
    "mul": lambda x: x.mul_(x.max().tanh()),
    "relu": lambda x: x.relu_(),
    "fill": lambda x: x.fill_(7),
    "fill_tensor": lambda x: x.fill_(x.max() + 1),
    "zero": lambda x: x.zero_(),
    "copy": lambda x: x.copy_(torch.arange(x.shape[-1])),
    "masked_fill": lambda x: x.masked_fill_(x > 0, -1),
    "index_put": lambda x: x.index_put_((torch.tensor([0, 0]),), x[-1] * 2, accumulate=True),
    "compare": lambda x: x.lt_(0.1),
    "wider": lambda x: x.add_(torch.ones(x.shape, dtype=torch.float64)),
    "out": lambda x: torch.cos(x * 2, out=x),
    "diagonal": lambda x: x[0].fill_diagonal_(5),
    "cumsum": lambda x: x.cumsum_(0),
}


def written_through(views, write):
    def model(x):
        results = []
        for view in views:
            base = x * 1
            earlier, before = base[:, 1:], base.sum(0)
            results += [write(view(base)) + 1, before, earlier, base]
        return results

    return model


def test_a_write_through_each_view_reaches_its_base_and_other_views():
    lowering = lowered(written_through(VIEWS.values(), WRITES["add"]), torch.randn(4, 3, 6))
    assert lowering.fired("remove_mutation")


def test_writes_through_views_with_dynamic_sizes():
    model = written_through(VIEWS.values(), lambda x: x.add_(2)[:1].fill_(3))
    also = [(torch.randn(9, 4, 6),)]
    lowered(model, torch.randn(5, 4, 6), dynamic=[{0: torch.export.Dim.DYNAMIC}], also=also)


@pytest.mark.parametrize("name", WRITES)
def test_each_write(name):
    lowered(written_through([lambda x: x[1:].mT], WRITES[name]), torch.randn(4, 3, 6))


STEPS = st.tuples(st.integers(0, 9), st.lists(st.sampled_from(list(VIEWS)), max_size=3))


@settings(max_examples=40)
@given(st.lists(st.tuples(STEPS, st.sampled_from(list(WRITES))), min_size=2, max_size=6))
def test_random_programs_of_views_and_writes(steps):
    def run(x, steps):
        tensors = [x, x.mT + 1]
        for (index, views), write in steps:
            tensor = tensors[index % len(tensors)]
            for view in views:
                tensors.append(tensor := VIEWS[view](tensor))
            tensors += [tensor.max(), WRITES[write](tensor)]
        return tensors

    x, valid = torch.randn(4, 4, 6, generator=torch.Generator().manual_seed(0)), []
    for step in steps:
        try:
            tensors = run(x.clone(), [*valid, step])
        except (RuntimeError, IndexError, TypeError):
            continue
        valid += [] if any(map(_overlaps, tensors)) else [step]
    assume(valid)
    lowered(lambda x: run(x, valid), x)


def _overlaps(x):
    """What eager writes to such a tensor is undefined."""
    positions = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
    return positions.unique().numel() < x.numel()


@pytest.mark.parametrize("write", ["fill", "zero", "copy"])
def test_filling_forgets_nan_and_inf(write):
    x = torch.tensor([math.nan, math.inf, -math.inf])
    assert lowered(lambda x: WRITES[write](x * 2), x).run(x).results[0].isfinite().all()


@pytest.mark.parametrize("write", ["fill", "wider", "copy"])
def test_a_written_tensor_keeps_the_strides_that_tell_a_view_from_a_copy(write):
    def model(x):
        y = WRITES[write](x.t() + 1)
        y.contiguous().add_(1)
        y.flatten().add_(2)
        y.t().flatten().add_(4)
        return y

    lowered(model, torch.randn(3, 4))


def test_writes_keep_their_dtypes():
    def model(counts, flags, x):
        total, values, places = torch.empty(0), torch.empty(4), torch.empty(4, dtype=torch.int64)
        counts.add_(flags).bitwise_and_(6)
        counts <<= 1
        flags |= counts > 2
        torch.sum(counts, 0, out=total)
        torch.max(x, 0, out=(values, places))
        return x.half().mul_(x), x.clone().logical_not_(), total, values.add_(1), places

    lowered(model, torch.arange(4, dtype=torch.int32), torch.rand(4) > 0.5, torch.randn(3, 4))


def test_writes_to_metadata_bits_and_lists():
    def model(x):
        y, z, pairs = x * 2, x + 1, x.clone()
        flat = y.view(-1)
        y.t_().unsqueeze_(0)[0, 1].zero_()
        z.view(torch.int32)[0].bitwise_and_(0x7FFFFFFF)
        torch._foreach_mul_([y, z[1]], 3)
        torch.view_as_complex(pairs).imag.neg_()
        return y, flat, z, pairs

    lowered(model, torch.randn(3, 2))


def test_views_do_not_depend_on_the_strides_that_an_engine_gives():
    def model(x):
        y = x.t() + 1  # laid out by columns
        return y.t().view(-1), y.as_strided((3, 2), (1, 3), 1), y[1:].as_strided((2,), (2,))

    assert not {"view", "as_strided"} & set(lowered(model, torch.randn(3, 4)).ops)


def counter(self, x):
    before = self.total * x
    self.total[1:] += x[1:]
    self.table.t().reshape(-1).zero_()  # a copy
    return before, self.total + self.table.sum()


def test_inputs_and_buffers_are_written_once_at_the_end():
    model = Holder(counter, total=torch.ones(3), table=torch.randn(2, 2))
    assert dict(lowered(model, torch.randn(3)).graph.output.kwargs).keys() == {"b_total"}
    assert dict(lowered(lambda x: x.add_(1).mul_(2) + 1, torch.randn(3)).graph.output.kwargs)


def test_a_functionalised_export_keeps_its_writes():
    lowered_core(Holder(counter, total=torch.ones(3), table=torch.randn(2, 2)), torch.randn(3))
    views = [VIEWS[name] for name in ("step", "as_strided", "diagonal", "unfold")]
    lowered_core(written_through(views, WRITES["copy"]), torch.randn(4, 3, 6))


def test_replacements_keep_names_and_provenance():
    node = lowered(nn.Sequential(nn.Linear(2, 2), nn.ReLU(True)), torch.randn(2)).graph["relu_"]
    assert (node.op, node.origin.ops) == ("aten.relu.default", ("aten.relu_.default",))
    assert (node.origin.module, node.origin.made_by) == ("1", "remove_mutation")


@pytest.mark.parametrize("norm", [nn.BatchNorm1d, nn.InstanceNorm1d])
def test_training_norms_update_their_statistics(norm):
    lowering = lowered(norm(3, track_running_stats=True).train(), torch.randn(4, 3, 5))
    assert {"b_running_mean", "b_running_var"} <= dict(lowering.graph.output.kwargs).keys()


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 3, 0)])
def test_a_training_norm_of_nothing_leaves_its_statistics(shape):
    def model(x, mean, variance):
        return nn.functional.batch_norm(x, mean, variance, training=True), mean + variance

    channels = shape[1] if shape[1:] else 0
    inputs = torch.ones(shape), torch.rand(channels), torch.rand(channels)
    partition, module = compiled(export(model, *inputs), Settings(min_block_size=1))
    assert_matches(module, partition, model, *inputs)


def test_random_writes_draw_what_eager_draws():
    def model(x):
        torch.rand(3)
        return x.clone().normal_(), x.clone().bernoulli_(0.3), nn.Dropout(inplace=True)(x + 1)

    lowered(model, torch.randn(8))


@torch.library.custom_op("lowering_tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor, by: float) -> None:
    x.add_(by)


@pytest.mark.parametrize("partitioner", ["adjacency", "global"])
def test_a_custom_write_stays_between_its_readers(partitioner):
    def model(x):
        y = x.sin()
        before = y.cos().lgamma().exp() + y
        bump(y[1:], 2.0)
        return before, y * 2

    x = torch.rand(5, 2)
    assert "bump_on_copies" in lowered(model, x, dynamic=[{0: ROWS}]).ops
    partition, module = compiled(
        export(model, x), Settings(min_block_size=1, partitioner=partitioner)
    )
    assert partition.engines
    assert_matches(module, partition, model, x)


@pytest.mark.skipif(
    torch.__version__ < (2, 13), reason="tried only on the versions known to export it"
)
def test_a_write_in_a_branch_becomes_a_result_of_the_branch():
    def model(x):
        y = x + 1
        with torch.no_grad():
            z = torch.cond(x.sum() > 0, lambda y: y.add_(1) * 2, lambda y: y * 3, (y,))
        return z, y * 2

    graph = lowered(model, torch.ones(3), also=[(-torch.ones(3),)]).graph
    assert "add" not in graph[graph.output.inputs[1]].inputs
    partition, module = compiled(export(model, torch.ones(3)), Settings(min_block_size=1))
    assert_matches(module, partition, model, torch.ones(3))


def test_a_size_that_only_a_derived_size_shows():
    def model(x):
        y = x * 2
        y.view(2, -1).chunk(2, 0)[1].unfold(1, 1, 2).fill_(1)
        return y

    lowered(model, torch.randn(10), dynamic=[{0: 2 * ROWS}], also=[(torch.randn(16),)])


def test_a_write_to_a_size_that_depends_on_data():
    def model(x):
        y = x[x[:, 0] > 0]
        y[:, 1].fill_(3)
        return y.reshape(-1).mul_(2), y

    lowered(model, torch.randn(6, 3), also=[(torch.randn(6, 3),)])


def test_an_offset_into_an_inputs_storage_is_left_to_pytorch():
    def model(x):
        return x.as_strided((2, 2), (1, 2), 0)

    assert "as_strided" in lowered(model, torch.arange(20.0)[:10]).ops
