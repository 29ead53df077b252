"""Exports a module or a plain function to a file that lasts as long as the process."""

import copy
import tempfile
from itertools import count
from pathlib import Path

import torch

_FOLDER = tempfile.TemporaryDirectory(prefix="trtviz-exports-")
_NUMBERS = count()


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def save(program):
    path = Path(_FOLDER.name) / f"model{next(_NUMBERS)}.pt2"
    torch.export.save(program, path)
    return path


def export(model, *inputs, dynamic=None):
    """Save a module or a plain function. ``dynamic`` has one entry per input."""
    if not isinstance(model, torch.nn.Module):
        model, dynamic = Function(model), dynamic and (tuple(dynamic),)
    return save(torch.export.export(model, copy.deepcopy(inputs), dynamic_shapes=dynamic))
