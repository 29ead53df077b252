"""The tolerances that the converter tests rely on."""

import pytest
import torch

from compiler.program import compare
from compiler.settings.options import Settings
from tests.support import assert_matches, compiled, export


def test_loosening_the_products_tolerances_hides_no_error(monkeypatch):
    for precision in list(compare.TOLERANCES):
        monkeypatch.setitem(compare.TOLERANCES, precision, compare.Tolerance(1, 1))
    x = torch.randn(8)
    partition, module = compiled(export(torch.sin, x), Settings(min_block_size=1, rtol=1, atol=1))
    assert_matches(module, partition, torch.sin, x)
    with pytest.raises(AssertionError, match="out of tolerance"):
        assert_matches(module, partition, lambda x: x.sin() * 1.01, x)
