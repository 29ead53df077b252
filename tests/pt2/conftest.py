import pytest
import torch

from tests.pt2.archives import Small
from tests.support import export


@pytest.fixture(scope="session")
def small():
    """A model, its input, and its file, which has a dynamic batch size."""
    torch.manual_seed(0)
    model, x = Small(), torch.randn(2, 4)
    return model, x, export(model, x, dynamic=({0: torch.export.Dim("batch", max=8)},))
