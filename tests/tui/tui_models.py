"""Small models for the TUI's tests, each exported once."""

import shutil
from functools import cache

import torch
from torch import nn

from compiler.settings.options import Settings
from tests.support import export
from trtviz.session.session import Session


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.drop = nn.Linear(4, 4), nn.Dropout()

    def forward(self, x):
        return x + self.drop(self.linear(x)).relu()


class Gate(nn.Module):
    def forward(self, x):
        return torch.lgamma(torch.lgamma(x.exp()).cos())


class Split(nn.Module):
    """Two engines, parted by two unsupported nodes with one stranded between them."""

    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(Layer(), Layer(), Layer())
        self.gate = Gate()
        self.back = nn.Sequential(Layer(), Layer())

    def forward(self, x):
        return self.back(self.gate(self.front(x))).tanh()


@cache
def split_file():
    torch.manual_seed(0)
    return export(Split().eval(), torch.randn(2, 4))


def split_session(folder, in_process=True, **settings):
    """On a copy of the file, so that no test is offered another's settings."""
    path = shutil.copy(split_file(), folder / "split.pt2")
    return Session(path, Settings(**settings), in_process=in_process)
