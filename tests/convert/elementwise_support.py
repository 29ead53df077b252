"""Checks many small functions in one engine, more strictly than a whole model can be."""

import math

import torch
from torch.utils._pytree import tree_leaves

from compiler.device.gpus import pick_runner
from compiler.engine.builder import build_engine
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.loaded_model import LoadedModel
from tests.support import export

WHOLE = Settings(require_full_compilation=True)
RTOL = {torch.float32: 2e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan]


def check_table(table, *inputs, dynamic=None, also=(), atol=1e-6):
    """Each of ``table``'s functions matches eager, element by element. A failure names them all."""

    def model(*given):
        return {name: tree_leaves(function(*given)) for name, function in table.items()}

    loaded = LoadedModel(export(model, *inputs, dynamic=dynamic), WHOLE)
    partition, runner = loaded.partition(WHOLE), pick_runner(WHOLE)
    assert not partition.reasons, dict(partition.reasons)
    (block,) = partition.engines
    build_engine(loaded.engine_spec(WHOLE, block.nodes, block.name))
    module = assemble(loaded, partition, runner)
    faults = []
    for given in (inputs, *also):
        expected, actual = model(*given), module(*given)
        for name in table:
            for wanted, got in zip(expected[name], actual[name], strict=True):
                faults += [f"{name}: {fault}" for fault in _faults(wanted, got, atol)]
    assert not faults, "\n".join(faults)


def _faults(expected, actual, atol):
    if type(expected) is not type(actual):
        return [f"{type(actual)} for {type(expected)}"]
    expected, actual = torch.as_tensor(expected), torch.as_tensor(actual).cpu()
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return [f"{actual.dtype}{list(actual.shape)} for {expected.dtype}{list(expected.shape)}"]
    if expected.is_floating_point():
        rtol = RTOL[expected.dtype]
        wrong = ~torch.isclose(actual.double(), expected.double(), rtol, atol, equal_nan=True)
    else:
        wrong = actual != expected
    places = wrong.nonzero()[:4].tolist()
    found = [f"{actual[*at].item()} for {expected[*at].item()} at {at}" for at in places]
    return [f"{int(wrong.sum())} wrong: {'; '.join(found)}"] if found else []


def reasons_for(function, *inputs, dynamic=None):
    """Why nodes stay in PyTorch."""
    settings = Settings(min_block_size=1)
    partition = LoadedModel(export(function, *inputs, dynamic=dynamic), settings).partition(
        settings
    )
    return [partition.reasons[name].message for name in partition.blockers]


def by_name(names, space=torch):
    return {name: getattr(space, name) for name in names.split()}


def pairs(values, dtype, others=None):
    """A column and a row, which broadcast to every pair."""
    column, row = (torch.tensor(x).to(dtype) for x in (values, others or values))
    return column[:, None].clone(), row
