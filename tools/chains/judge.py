"""Compiling a chain, and comparing it with eager PyTorch in float64."""

import os
import signal
import tempfile
import warnings

import torch

from compiler.base.errors import first_line
from compiler.device.gpus import pick_runner
from compiler.engine.builder import build_engine
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.loaded_model import LoadedModel
from tools.chains.generator import ALLOWED, chain_for
from tools.exporting import export

SETTINGS = Settings(min_block_size=1)
CHAIN_SECONDS = 40


def fault_of(chain):
    """What is wrong with the compiled chain, on the GPU if there is one. Empty if nothing is."""
    dynamic = [{0: torch.export.Dim.AUTO}] * 2 if chain.is_dynamic else None
    try:
        path = export(chain, *chain.inputs(), dynamic=dynamic)
    except Exception:  # torch itself cannot export every chain with a dynamic size
        path = export(chain, *chain.inputs())
    try:
        loaded, runner = LoadedModel(path, SETTINGS), pick_runner(SETTINGS)
        partition = loaded.partition(SETTINGS)
        for block in partition.engines if runner == "emulator" else ():
            build_engine(loaded.engine_spec(SETTINGS, block.nodes, block.name), keep=False)
        error = chain.error(assemble(loaded, partition, runner)(*chain.inputs()))
    except Exception as failure:
        return first_line(failure)
    finally:
        path.unlink()
    return f"off by {error:.2g} of the result's size" if error > ALLOWED else ""


def judge_seed(seed, kind):
    torch.set_num_threads(1)
    signal.alarm(CHAIN_SECONDS)  # ends a process that hangs
    with (
        tempfile.TemporaryDirectory() as os.environ["TRTVIZ_CACHE_DIR"],
        warnings.catch_warnings(action="ignore"),
    ):
        chain = chain_for(seed, kind)
        return (fault := fault_of(chain)) and f"{chain}: {fault}"
