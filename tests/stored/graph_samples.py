"""Writes a folder of graphs in the current format: ``python -m tests.stored.graph_samples DIR``."""

import linecache
import sys

import torch

from trtviz.backend import BACKEND

SOURCE = """\
def sample(x, weight):
    y = (x @ weight).relu()
    if y.sum() > 0:
        y = y + x
    return y
"""
"""As text, so that the files hold no path of the machine that wrote them."""

if __name__ == "__main__":
    linecache.cache["sample.py"] = len(SOURCE), None, SOURCE.splitlines(True), "sample.py"
    exec(compile(SOURCE, "sample.py", "exec"), names := {"__name__": "sample"})
    options = {"save": sys.argv[1], "min_block_size": 1, "runner": "emulator"}
    weight = torch.nn.Parameter(torch.tensor([[2.0, 0.0], [0.0, -1.0]]), requires_grad=False)
    torch.compile(names["sample"], backend=BACKEND, options=options)(torch.ones(1, 2), weight)
