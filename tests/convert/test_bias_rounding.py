"""A bf16 product is rounded once, after a bias that is not a constant has been added."""

import pytest
import torch
from torch.nn import functional

from compiler.settings.options import Settings
from tests.support import compiled, export

PRODUCTS = {
    "linear": lambda x, weight, bias: functional.linear(x, weight, bias),
    "transposed_linear": lambda x, weight, bias: functional.linear(x.t(), weight, bias),
    "addmm": lambda x, weight, bias: torch.addmm(bias, x, weight),
    "baddbmm": lambda x, weight, bias: torch.baddbmm(bias, x[None], weight[None]),
    "addmv": lambda x, weight, bias: torch.addmv(bias, x, weight[0]),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_bias_that_cancels_the_product_leaves_its_low_bits(name):
    # Each element of the product is 8 * 17 * 17 = 2312, which bf16 rounds to 2304.
    x, weight = (torch.full((8, 8), 17, dtype=torch.bfloat16) for _ in range(2))
    bias = torch.full((8,), -2304, dtype=torch.bfloat16)
    path = export(PRODUCTS[name], x, weight, bias)
    _, module = compiled(path, Settings(require_full_compilation=True))
    result = module(x, weight, bias)
    assert result.dtype == torch.bfloat16
    assert result.unique().tolist() == [8]
