"""Lower a real export, and hold the lowered program against the eager model."""

import copy
from operator import attrgetter

import torch
from torch.utils._pytree import tree_leaves

from compiler.lowering.driver import lower
from compiler.program.fakes import value_of
from compiler.program.interpret import Interpreter
from compiler.program.ops import written_by
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from tests.support import Function, export, save

ROWS = torch.export.Dim("rows", min=4, max=64)


class Lowering:
    def __init__(self, path, **settings):
        self.loaded = LoadedModel(path, Settings(**settings))
        self.program = self.loaded.exported_program(Settings(**settings))
        stages = lower(self.program, self.loaded.exported.snapshot)
        self.stages = {stage.name: stage for stage in stages}
        self.graph = stages[-1].snapshot

    @property
    def ops(self):
        return [node.short_op for node in self.graph.ops]

    def fired(self, name):
        return self.stages[name].changed

    def run(self, *inputs, interpreter=Interpreter):
        torch.manual_seed(0)
        return interpreter().run(self.program, inputs, _check_metadata)

    def assert_matches(self, model, *inputs):
        is_module = isinstance(model, torch.nn.Module)
        model, theirs = copy.deepcopy(model) if is_module else model, copy.deepcopy(inputs)
        torch.manual_seed(0)
        with torch.no_grad():
            expected = tree_leaves(model(*theirs))
        for interpreter in (Interpreter, _Contiguous):
            outcome = self.run(*inputs, interpreter=interpreter)
            torch.testing.assert_close(outcome.results, expected, equal_nan=True)
            self._assert_same_writes(outcome, model, theirs)

    def _assert_same_writes(self, outcome, model, theirs):
        given = iter(theirs)
        for node in self.graph.nodes:
            if node.kind in ("input", "state"):
                after = next(given) if node.kind == "input" else attrgetter(node.args[0])(model)
                torch.testing.assert_close(outcome.placeholders[node.name], after, equal_nan=True)


class _Contiguous(Interpreter):
    """Makes each value contiguous, as it would be if it had left an engine."""

    def evaluate(self, node, values):
        value = super().evaluate(node, values)
        return value.contiguous() if isinstance(value, torch.Tensor) else value


def _check_metadata(node, value):
    if isinstance(value, torch.Tensor):
        claimed, real = value_of(node.meta["val"]), value_of(value)
        fixed = [b if isinstance(a, str) else a for a, b in zip(claimed.shape, real.shape)]
        assert (claimed.dtype, len(claimed.shape)) == (real.dtype, value.dim()), node.name
        assert tuple(fixed) == real.shape, node.name


def lowered(model, *inputs, dynamic=None, also=(), **settings):
    """The lowering, once it has matched eager on ``inputs`` and on each of ``also``."""
    original = copy.deepcopy(model) if isinstance(model, torch.nn.Module) else model
    lowering = Lowering(export(model, *inputs, dynamic=dynamic), **settings)
    assert not any(map(written_by, lowering.program.ops))
    assert len(lowering.graph.by_name) == len(lowering.graph.nodes)
    lowering.program.graph.lint()
    for given in (inputs, *also):
        lowering.assert_matches(original, *given)
    return lowering


def lowered_core(model, *inputs):
    """The same for a program that its owner has put through ``run_decompositions``."""
    module = model if isinstance(model, torch.nn.Module) else Function(model)
    program = torch.export.export(copy.deepcopy(module), copy.deepcopy(inputs))
    lowering = Lowering(save(program.run_decompositions()))
    lowering.assert_matches(model, *inputs)
    return lowering


class Holder(torch.nn.Module):
    """``function(self, *inputs)``, with the tensors as buffers."""

    def __init__(self, function, **tensors):
        super().__init__()
        self.function = function
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    def forward(self, x):
        return self.function(self, x)
