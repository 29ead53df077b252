"""What a model does besides giving results, and constants that are not equal to themselves."""

import math

import pytest
import torch
from torch._library.effects import EffectType

from compiler.base.errors import InputError
from compiler.settings.options import Settings
from tests.support import Function, compiled, export, save

CALLS = []


def logging_op(name):
    def log(x: torch.Tensor) -> torch.Tensor:
        CALLS.append((name, float(x.sum())))
        return x.sum()

    op = torch.library.custom_op(f"effects_test::{name}", log, mutates_args=())
    op.register_fake(lambda x: x.new_empty(()))
    return op


ordered, marked, pure = map(logging_op, ("ordered", "marked", "pure"))
ordered.register_effect(EffectType.ORDERED)
torch.fx.has_side_effect(torch.ops.effects_test.marked.default)


def logs(x):
    ordered(x.relu() + 1)
    pure(x)
    with torch.no_grad():
        marked(x * 3)
    ordered(x)
    return x * 2


@pytest.mark.parametrize("partitioner", ["adjacency", "global"])
def test_ops_with_effects_run_in_order_though_unread(partitioner):
    x = torch.ones(2)
    _, module = compiled(export(logs, x), Settings(min_block_size=1, partitioner=partitioner))
    CALLS.clear()
    assert torch.equal(module(x).cpu(), x * 2)
    assert CALLS == [("ordered", 4), ("marked", 6), ("ordered", 2)]


def test_a_constant_argument_may_be_nan():
    model, x = Function(lambda x, fill: x.masked_fill(x > 0, fill) + 1), torch.tensor([-1.0, 1.0])
    _, module = compiled(
        save(torch.export.export(model, (x, math.nan))), Settings(min_block_size=1)
    )
    torch.testing.assert_close(module(x, float("nan")).cpu(), model(x, math.nan), equal_nan=True)
    with pytest.raises(InputError, match="was nan when the model was exported"):
        module(x, 1.0)
