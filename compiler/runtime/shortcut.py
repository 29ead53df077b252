"""The quick way through a model that is one engine. At batch 1, Python's own time shows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from compiler.graph.snapshot import GETITEM, Ref, Snapshot
from compiler.program.ops import Op

Shortcut = Callable[[Sequence[Any]], list[Any] | None]
"""Gives None for inputs that need checking or moving, which then go the long way."""


def shortcut_for(
    graph: Snapshot, engines: Mapping[str, Op], device: torch.device
) -> Shortcut | None:
    inputs = [node for node in graph.nodes if node.kind == "input"]
    fixed = all(n.value.kind == "tensor" and not any(n.value.expressions()) for n in inputs)
    if len(engines) != 1 or not fixed or not _only_unpacks_one_engine(graph):
        return None
    call, [engine] = graph.ops[0], engines.values()
    wanted = [(getattr(torch, n.value.dtype), n.value.shape, device) for n in inputs]
    taken = [[node.name for node in inputs].index(name) for name in call.inputs]
    given: list[Any] = [
        graph[ref.name].args[1] for ref in graph.output.args if isinstance(ref, Ref)
    ]

    def run(values: Sequence[Any]) -> list[Any] | None:
        for x, expected in zip(values, wanted):
            if type(x) is not torch.Tensor or (x.dtype, x.shape, x.device) != expected:
                return None
        results = engine(*[values[index] for index in taken])
        return [results[index] for index in given]

    return run


def _only_unpacks_one_engine(graph: Snapshot) -> bool:
    call, *rest = graph.ops
    unpacked = {
        Ref(node.name) for node in rest if node.op == GETITEM and node.inputs == (call.name,)
    }
    is_plain = len(unpacked) == len(rest) and not graph.output.kwargs
    has_state = any(node.kind == "state" for node in graph.nodes)
    return is_plain and not has_state and unpacked.issuperset(graph.output.args)
