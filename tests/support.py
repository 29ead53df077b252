"""What most tests need: export a model, open it, and check it against eager PyTorch."""

import copy
import os
import shutil

import pytest
import torch
from torch.utils._pytree import tree_flatten

from compiler.device.gpus import pick_runner
from compiler.device.layers import layer_kind
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.runs import exact_eager
from tools.exporting import Function, export, save
from tools.tolerances import allowance_for, difference
from trtviz.session.session import Session

__all__ = [
    "Function",
    "assert_matches",
    "build_messages",
    "check_converts",
    "compiled",
    "export",
    "layer_kinds",
    "needs_dot",
    "save",
    "session_of",
    "sole_source",
    "unless_torch_is_old",
]

needs_dot = pytest.mark.skipif(
    not shutil.which("dot") and os.environ.get("CI") != "true", reason="needs Graphviz"
)


def unless_torch_is_old(fault):
    """For what torch 2.11 itself cannot do, and 2.13 can."""
    return pytest.mark.skipif(torch.__version__ < "2.13", reason=f"this torch {fault}")


def session_of(model, *inputs, dynamic=None, **settings):
    """A session that works in this process, which spares each test the start of a worker."""
    return Session(export(model, *inputs, dynamic=dynamic), Settings(**settings), in_process=True)


def compiled(path, settings):
    """The partition, and the module that runs it: on the GPU if there is one, else emulated."""
    loaded = LoadedModel(path, settings)
    partition = loaded.partition(settings)
    return partition, assemble(loaded, partition, pick_runner(settings))


def assert_matches(module, partition, model, *args, **kwargs):
    """The same results as ``model`` gives, nested alike, and the same writes to the inputs."""
    ours, theirs = copy.deepcopy((args, kwargs)), copy.deepcopy((args, kwargs))
    with torch.no_grad(), exact_eager():
        expected, expected_tree = tree_flatten((model(*theirs[0], **theirs[1]), theirs))
    with exact_eager():
        actual, actual_tree = tree_flatten((module(*ours[0], **ours[1]), ours))
    assert len(actual) == len(expected), f"{actual_tree} is not {expected_tree}"
    fault = difference(expected, actual, allowance_for(partition.snapshot, module.runner))
    assert not fault, fault


def build_messages(session, *settings):
    """What went wrong with each engine. On a GPU, one may also just have no known-answer test."""
    results = session.build(*settings)
    return ["" if result.check == "untested" else result.message for result in results]


def sole_source(model, *inputs, dynamic=None):
    """What the one engine of a model is built from."""
    settings = Settings(require_full_compilation=True)
    loaded = LoadedModel(export(model, *inputs, dynamic=dynamic), settings)
    (block,) = loaded.partition(settings).engines
    return loaded.engine_spec(settings, block.nodes, block.name)


def layer_kinds(model, *inputs):
    built = sole_source(model, *inputs).network()
    return [layer_kind(built.definition.get_layer(i)) for i in range(built.definition.num_layers)]


def check_converts(model, *inputs, dynamic=None, also=(), **settings):
    """One engine, which builds and matches eager on ``inputs`` and on each of ``also``."""
    path = export(model, *inputs, dynamic=dynamic)
    chosen = Settings(require_full_compilation=True, **settings)
    with Session(path, chosen, in_process=True) as session:
        partition = session.partition()
        assert not partition.reasons, dict(partition.reasons)
        assert build_messages(session) == [""]
    partition, module = compiled(path, chosen)
    for given in (inputs, *also):
        assert_matches(module, partition, model, *given)
