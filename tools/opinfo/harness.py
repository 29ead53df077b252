"""Puts one sample of PyTorch's OpInfo database through the compiler, and judges the result."""

import copy
import random
import tempfile
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from compiler.base.errors import first_line
from compiler.engine.builder import build_engine
from compiler.program.fakes import value_of
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.runs import exact_eager
from tools.opinfo.gaps import gap_for
from tools.tolerances import allowance_for, difference

DTYPES = {
    "fp32": torch.float32,
    "int64": torch.int64,
    "bool": torch.bool,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}
SETTINGS = Settings()
ANY_BLOCK_SIZE = Settings(require_full_compilation=True)


class Outcome(NamedTuple):
    kind: str
    """tensorrt, trivial (lowering leaves no op to run), declined, unexportable or wrong."""
    detail: str = ""


class Call(torch.nn.Module):
    """An op on one sample. The sample's tensors are the inputs, so that nothing folds them."""

    def __init__(self, entry, sample):
        super().__init__()
        self.op = entry.get_op()
        self.leaves, self.tree = tree_flatten((sample.input, sample.args, sample.kwargs))

    def inputs(self):
        return copy.deepcopy(tuple(x for x in self.leaves if isinstance(x, torch.Tensor)))

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        first, args, kwargs = tree_unflatten(leaves, self.tree)
        return tuple(tree_leaves(self.op(first, *args, **kwargs)))


@cache
def entries():
    # Importing it would freeze the TF32 flags for the whole process, and exact_eager sets them.
    with mock.patch("torch.backends.disable_global_flags"):
        from torch.testing._internal.common_methods_invocations import op_db

    return {entry.full_name: entry for entry in op_db}


def names_for(dtype):
    return [name for name, op in entries().items() if DTYPES[dtype] in op.supported_dtypes("cpu")]


@cache
def samples(name, dtype):
    """In a seeded order, of which any prefix is a fair slice. The first is never degenerate."""
    entry = entries()[name]
    # Both of torch's own walk the stack for each sample, which takes longer than making it.
    with (
        mock.patch("torch.testing._internal.common_utils.extract_test_fn", lambda: None),
        mock.patch("torch.manual_seed", torch.default_generator.manual_seed),
        warnings.catch_warnings(action="ignore"),
    ):
        found = list(entry.sample_inputs("cpu", DTYPES[dtype]))
    random.Random(f"{name} {dtype}").shuffle(found)
    first = next((index for index, sample in enumerate(found) if _has_elements(sample)), 0)
    return found[first:] + found[:first]


def _has_elements(sample):
    return any(isinstance(x, torch.Tensor) and x.numel() > 1 for x in tree_leaves(sample.input))


def describe(sample):
    def show(x):
        if isinstance(x, list | tuple):
            return f"[{', '.join(map(show, x))}]"
        return f"{str(x.dtype)[6:]}{list(x.shape)}" if isinstance(x, torch.Tensor) else repr(x)

    named = (f"{name}={show(x)}" for name, x in sample.kwargs.items())
    return ", ".join([*map(show, (sample.input, *sample.args)), *named])[:200]


def judge(name, dtype, index, runner, build=True):
    call = Call(entries()[name], samples(name, dtype)[index])
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder) / "sample.pt2"
        try:
            expected = _run(call, call)
            torch.export.save(torch.export.export(call, call.inputs()), path)
        except Exception as error:
            return Outcome("unexportable", first_line(error)[:200])
        try:
            outcome = _compiled_outcome(path, call, expected, gap_for(name, dtype), runner, build)
        except Exception as error:
            outcome = Outcome(_kind_of_failure(error), first_line(error))
        if outcome.kind == "wrong" and (fault := _export_fault(path, call, expected)):
            return Outcome("unexportable", fault)
        return outcome


def _kind_of_failure(error):
    # A node that fell back can lack a CUDA kernel, in which case eager cannot run it there either.
    return (
        "declined"
        if isinstance(error.__cause__, NotImplementedError) and "cuda" in str(error)
        else "wrong"
    )


def _run(module, call):
    torch.manual_seed(0)
    with torch.no_grad(), exact_eager():
        return module(*call.inputs())


def _compiled_outcome(path, call, expected, gap, runner, build):
    loaded = LoadedModel(path, SETTINGS)
    partition = replace(loaded.partition(ANY_BLOCK_SIZE), settings=SETTINGS)  # fallback is allowed
    verdicts = loaded.lowered(SETTINGS).lowering.verdicts.values()
    if raised := [verdict.reason.message for verdict in verdicts if verdict.converter_failed]:
        return Outcome("wrong", raised[0])
    runner = runner if partition.engines else "emulator"
    for block in partition.engines if build and runner == "emulator" else ():
        build_engine(loaded.engine_spec(SETTINGS, block.nodes, block.name), keep=False)
    actual = _run(assemble(loaded, partition, runner), call)
    if gap and gap.in_fp32:
        exact = call(*(x.float() if x.is_floating_point() else x for x in call.inputs()))
        expected = [x.to(like.dtype) for x, like in zip(exact, expected)]
    if gap and gap.applies(loaded.lowered(SETTINGS).program):
        expected, actual = gap.comparable(expected), gap.comparable(actual)
    allowance = allowance_for(partition.snapshot, runner)
    if fault := difference(_dense(expected), _dense(actual), allowance):
        return Outcome("wrong", fault)
    if partition.reasons:
        return Outcome("declined", partition.reasons[partition.fallbacks[0]].message)
    return Outcome("tensorrt" if partition.engines else "trivial")


def _dense(results):
    return [x.to_dense() if isinstance(x, torch.Tensor) else x for x in results]


def _export_fault(path, call, expected):
    """Why torch itself cannot give eager's result from the file, which is then no fault of ours."""
    try:
        actual = _run(torch.export.load(path).module(), call)
    except Exception as error:
        return f"torch cannot run its own export: {first_line(error)[:200]}"
    if [value_of(x).type for x in actual] != [value_of(x).type for x in expected]:
        return "torch's export gives other dtypes or shapes than eager"
    return ""
