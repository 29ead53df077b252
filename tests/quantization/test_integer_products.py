"""Each form in which torchao exports a product of int8 matrices, whatever machine runs the test."""

import pytest
import torch
from torch import randn
from torch._higher_order_ops.out_dtype import out_dtype

from tests.support import check_converts, session_of, unless_torch_is_old

WIDTH = 1024
MM = torch.ops.aten.mm.default
needs_unsigned = unless_torch_is_old("multiplies no uint8 by int8")


def levels(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def shifted(a, b, by=128, undone=128, summed=None):
    sums = torch._int_mm((a.to(torch.int32) + by).to(torch.uint8), b)
    columns = (b if summed is None else summed).sum(dim=0, keepdim=True, dtype=torch.int32)
    return sums.sub_(columns * undone)


FORMS = [
    pytest.param(lambda a, b, scale: torch._int_mm(a, b).float() * scale, id="cast"),
    pytest.param(lambda a, b, scale: scale * torch._int_mm(a, b), id="promoted"),
    pytest.param(lambda a, b, scale: out_dtype(MM, torch.int32, a, b) * scale, id="for a GPU"),
    pytest.param(
        lambda a, b, scale: out_dtype(MM, torch.int32, a.float(), b.float()) * scale,
        id="through floats",
    ),
    pytest.param(
        lambda a, b, scale: shifted(a, b).float() * scale, id="for VNNI", marks=needs_unsigned
    ),
]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("form", FORMS)
def test_the_weights_stay_bytes_and_the_sums_do_not_overflow(form, precision):
    weight, a = levels(WIDTH, WIDTH), levels(32, WIDTH)
    assert (a.float() @ weight.float()).abs().max() > torch.finfo(torch.float16).max
    inputs = a, randn(32, 1) * 1e-5
    settings = {"precision": precision, "require_full_compilation": True}
    with session_of(lambda a, scale: form(a, weight, scale), *inputs, **settings) as s:
        [engine] = s.build()
        assert engine.bytes < 1.5 * WIDTH**2
        assert len(engine.quantized) == 1
        assert s.verify().passed


@pytest.mark.parametrize(
    "sums",
    [
        pytest.param(lambda a, b: shifted(a, b, by=127), marks=needs_unsigned),
        pytest.param(lambda a, b: shifted(a, b, undone=64), marks=needs_unsigned),
        pytest.param(lambda a, b: shifted(a, b, summed=b.flip(1)), marks=needs_unsigned),
        pytest.param(lambda a, b: shifted(a.int() * 2, b), marks=needs_unsigned),
        lambda a, b: out_dtype(MM, torch.int32, a / 256, b.float()),
    ],
    ids=["other shift", "partly undone", "other matrix", "wider levels", "fractions"],
)
def test_what_only_resembles_one_keeps_its_result(sums):
    weight = levels(16, 8)
    check_converts(lambda a: sums(a, weight) * 0.5, levels(32, 16))
