import pytest
import torch

from compiler.convert import registry
from compiler.lowering.pipeline import PASSES
from tests.support import export
from tools.planted_faults import faults


class Branches(torch.nn.Module):
    """Its nodes: linear, relu, linear_1, tanh, linear_2, sigmoid, mul, add, linear_3."""

    def __init__(self):
        super().__init__()
        self.stem, self.left, self.right, self.head = (torch.nn.Linear(8, 8) for _ in range(4))

    def forward(self, x):
        x = self.stem(x).relu()
        return self.head(self.left(x).tanh() * self.right(x).sigmoid() + x)


@pytest.fixture(scope="session")
def branches():
    torch.manual_seed(0)
    return export(Branches(), torch.randn(4, 8))


@pytest.fixture
def planting(monkeypatch):
    """The functions that plant faults in this process, which are taken out again afterwards."""
    import compiler.convert.families  # noqa: F401

    monkeypatch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))
    passes = list(PASSES)
    yield faults
    PASSES[:] = passes
