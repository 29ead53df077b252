"""``max_norm`` writes to the table, by an op whose ``indices`` is one tensor and not a list."""

import torch
from torch.nn import functional

from tests.lowering.lowering_support import lowered


def test_an_embedding_that_renormalises_its_table():
    def function(ids, table):
        return functional.embedding(ids, table, max_norm=1.0)

    lowered(function, torch.tensor([0, 2]), torch.randn(4, 3) * 3)
