"""Timing what the compiled model is held against: eager PyTorch, and ``torch.compile``."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from compiler.base.errors import CheckFailed, first_line
from compiler.program.interpret import Interpreter
from compiler.program.rehearsal import Rehearsing
from compiler.protocol.timings import Timing
from compiler.runtime.stopwatch import Work, measure
from compiler.settings.options import Settings
from compiler.targets.torch_program import load_with_torch
from compiler.worker.loaded_model import LoadedModel


def rehearse(
    model: LoadedModel, settings: Settings, device: torch.device, inputs: Sequence[Any]
) -> None:
    """Inputs that the model refuses must fail here, while the GPU can still be used."""
    Rehearsing(device).run(model.exported_program(settings), inputs)


def time_eager(
    model: LoadedModel, settings: Settings, device: torch.device, inputs: Sequence[Any]
) -> Timing:
    """The graph as exported, op by op, with its weights already on the GPU."""
    program, interpreter = model.exported_program(settings), Interpreter(device, keep_weights=True)
    start = interpreter.placeholders(program, inputs)
    rewind = rewinding(start.values())
    return measure(lambda: interpreter.run_from(program, dict(start)), prepare=rewind)


def time_torch_compile(
    model: LoadedModel, settings: Settings, device: torch.device, inputs: Sequence[Any]
) -> Timing:
    """The graph as exported, with CUDA graphs if we have them, and under autocast if we are."""
    inputs = list(map(Interpreter(device).copy, inputs))
    loaded = load_with_torch(
        model.archive, model.exported, inputs, device, settings.trust, "torch.compile"
    )
    module = loaded.module(check_guards=False)
    compiled = torch.compile(module, mode="reduce-overhead" if settings.cuda_graphs else "default")
    low = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(settings.precision)
    attributes = (x for part in module.modules() for x in vars(part).values())
    rewind = rewinding([*inputs, *module.buffers(), *attributes])
    try:
        with torch.autocast(device.type, low, enabled=low is not None):
            return measure(lambda: compiled(*inputs), prepare=rewind)
    except Exception as error:
        raise CheckFailed(
            f"torch.compile could not run the model: {first_line(error)}. Profile it without "
            "--torch-compile."
        ) from error


def rewinding(values: Iterable[Any]) -> Work:
    """Puts the integers back as they are now. A model that counts its steps would overrun."""
    tensors = (x for x in values if isinstance(x, torch.Tensor))
    saved = [(x, x.clone()) for x in tensors if x.dtype in (torch.int32, torch.int64)]
    return lambda: [x.copy_(start) for x, start in saved]
