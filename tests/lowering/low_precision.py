"""Lowering a model in low precision, for the tests of autocast and the clamp."""

import torch

from compiler.lowering import reference
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from tests.support import export


class Lowered:
    """A model after lowering, checked to run in the dtypes that its nodes claim."""

    def __init__(self, model, *inputs, dynamic=None, precision="fp16", run=True, **settings):
        self.settings = Settings(precision=precision, min_block_size=1, **settings)
        self.loaded = LoadedModel(export(model, *inputs, dynamic=dynamic), self.settings)
        self.program, self.lowering, *_ = self.loaded.lowered(self.settings)
        self.graph = self.lowering.lowered
        self.casts = [node for node in self.graph.ops if node.origin.made_by == "autocast"]
        if run:
            self.actual = reference.reference_run(self.program, has_its_dtype)
            self.expected = reference.reference_run(self.loaded.exported_program(self.settings))

    def assert_close(self, tolerance=2e-2):
        for got, wanted in zip(self.actual, self.expected):
            torch.testing.assert_close(got, wanted, atol=tolerance, rtol=tolerance)

    def dtype(self, name):
        return self.graph[name].value.dtype


def has_its_dtype(node, value):
    if isinstance(value, torch.Tensor):
        assert value.dtype == node.meta["val"].dtype, node.name
