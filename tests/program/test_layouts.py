"""A graph must run on a device whose kernels lay their results out otherwise than export saw."""

import pytest
import torch
from torch import nn, randn

from tests.support import session_of


@torch.library.custom_op("layouts::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    """Stands for a kernel on another device: export expects rows, and it gives columns."""
    return (x * 2).T.contiguous().T


@doubled.register_fake
def _(x):
    return torch.empty_like(x)


def flattened(x):
    return doubled(x).view(-1).sin()


def written_through_a_view(x):
    y = doubled(x)
    y.view(-1)[:5].add_(1)
    return y.sin()


def strided(x):
    return doubled(x).as_strided((3, 2), (4, 1)).sin()


@pytest.mark.parametrize("model", [flattened, written_through_a_view, strided])
def test_the_reference_gets_the_layout_that_export_saw(model):
    with session_of(model, randn(4, 6), min_block_size=1) as session:
        assert session.verify().passed


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(64, 4, batch_first=True)

    def forward(self, x):
        return self.attention(x, x, x, need_weights=False)[0]


@pytest.mark.gpu
def test_attention_exported_on_the_cpu_verifies_on_a_gpu():
    with session_of(SelfAttention().eval(), randn(2, 10, 64)) as session:
        assert session.verify().passed
