"""The values of a model's nodes in its own precision, kept from one trial to the next.

A trial compiles a few nodes. Whatever does not follow from those is the same in every trial.
"""

from typing import Any
from weakref import WeakKeyDictionary

import torch

from compiler.program.ops import draws_numbers, mutates
from compiler.protocol.bisecting import in_own_precision
from compiler.settings.options import Settings
from compiler.targets.target import Lowered
from compiler.worker.jobs.bisect.eager import batch_key
from compiler.worker.loaded_model import LoadedModel

BUDGET_BYTES = 1 << 29


class PreciseValues:
    """The earliest values come first, and are the most often spared, so the rest are left out."""

    def __init__(self, room: int) -> None:
        self.room = room
        self.by_name: dict[str, Any] = {}

    def keep(self, name: str, value: Any) -> None:
        if self.room > 0:
            self.room -= _bytes(value)
        if self.room > 0:
            self.by_name[name] = value


_KEPT: WeakKeyDictionary[LoadedModel, tuple[object, PreciseValues]] = WeakKeyDictionary()


def precise_values(model: LoadedModel, settings: Settings, runner: str) -> PreciseValues:
    """Those of the latest batch. None are kept for a model that writes, or draws numbers."""
    precise = in_own_precision(settings)
    lowered = model.lowered(precise)
    key = batch_key(settings, runner), lowered.lowering
    if model not in _KEPT or _KEPT[model][0] != key:
        _KEPT[model] = key, PreciseValues(BUDGET_BYTES if _is_pure(lowered) else 0)
    return _KEPT[model][1]


def _is_pure(lowered: Lowered) -> bool:
    program, graph = lowered.program, lowered.lowering.lowered
    if program.output.kwargs or any(node.bodies for node in graph.ops):
        return False
    return not any(mutates(node.target) or draws_numbers(node) for node in program.ops)


def _bytes(value: Any) -> int:
    if isinstance(value, tuple | list):
        return sum(map(_bytes, value))
    return value.numel() * value.element_size() if isinstance(value, torch.Tensor) else 0
