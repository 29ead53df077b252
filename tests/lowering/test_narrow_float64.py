import torch

from compiler.settings.options import Settings
from tests.lowering.lowering_support import Lowering, lowered
from tests.support import check_converts, compiled, export


def time_embedding(steps):
    frequencies = 10000 ** -(torch.arange(8, dtype=torch.float64) / 8)
    angles = torch.outer(steps.double(), frequencies)
    mask = torch.full_like(angles, torch.finfo(torch.float64).min).triu(3)
    mixed = (angles.sin() + mask).softmax(-1).max(-1).values.float_power(2)
    return angles.cos().float(), mixed.float(), steps.cumsum(0, dtype=torch.float64).float()


def test_an_island_joins_the_engine_only_on_request():
    steps = torch.rand(4)
    check_converts(time_embedding, steps, narrow_float64=True)
    partition, _ = compiled(export(time_embedding, steps), Settings())
    assert "dtype" in {reason.code for reason in partition.reasons.values()}


def test_constants_are_computed_in_float64_and_rounded_once():
    def function(x):
        return (x.double() * ((torch.arange(3, dtype=torch.float64) + 1e10) - 1e10)).float()

    assert lowered(function, torch.randn(3), narrow_float64=True).ops == ["mul"]


def test_inputs_results_and_bits_keep_their_dtypes():
    def function(x, state):
        state.add_(x)
        return x * 2, (x + 1).view(torch.int64)

    x = torch.tensor([1.0, 2.5], dtype=torch.float64)
    lowering = lowered(function, x, x.clone(), narrow_float64=True)
    assert lowering.graph["mul"].value.dtype == "float32"
    reasons = lowering.loaded.partition(Settings(narrow_float64=True)).reasons
    assert any("inputs and results" in reason.remedy for reason in reasons.values())


def test_queries_of_dtypes_go():
    def function(x, y):
        wide = torch.promote_types(x.dtype, torch.result_type(x, y))
        return x.to(wide) * torch.can_cast(wide, y.dtype)

    assert Lowering(export(function, torch.randn(3).half(), torch.randn(3))).ops == ["to", "mul"]
