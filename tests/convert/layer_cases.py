"""What the tests of the neural-network converters share."""

from functools import partial

import torch
from torch import nn
from torch.export import Dim

from tests.support import check_converts, session_of

ANY = Dim.DYNAMIC
check = partial(check_converts, min_block_size=1)


class Each(nn.Module):
    """Several modules or functions on the same inputs, so that one engine tests them all."""

    def __init__(self, *parts):
        super().__init__()
        self.parts = parts
        self.owned = nn.ModuleList(part for part in parts if isinstance(part, nn.Module))
        self.eval()

    def forward(self, *inputs):
        return [part(*inputs) for part in self.parts]


def randomized(module):
    """Norms start as the identity, which would hide a misplaced weight or statistic."""
    for tensor in module.state_dict().values():
        if tensor.is_floating_point() and tensor.dim() <= 2:
            tensor.uniform_(0.5, 1.5)
    return module.eval()


def check_resizable(model, shape, axes, *other_shapes):
    """With a random input that is dynamic in ``axes``."""
    dynamic = ((dict.fromkeys(axes, ANY),),)
    others = [(torch.randn(other),) for other in other_shapes]
    check(model, torch.randn(shape), dynamic=dynamic, also=others)


def reason_for(model, *inputs, dynamic=None):
    """Why the first node that is left to PyTorch is left there."""
    with session_of(model, *inputs, dynamic=dynamic, min_block_size=1) as session:
        return next(iter(session.partition().reasons.values()))
