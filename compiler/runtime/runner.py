"""Running a compiled model's own graph, whose state it may write at once."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any, Self

import torch
from torch import fx

from compiler.program.cache_update import UPDATE_CACHE, is_only_reader, update_in_place
from compiler.program.interpret import Interpreter
from compiler.program.ops import Engine, Op
from compiler.program.private_cuda import ATTENTION, attend_by_cudnn


class Runner(Interpreter):
    """Updates caches where they lie. Any other interpreter leaves an op's inputs as they were."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device, keep_weights=True)
        self._stand_ins: Mapping[Op, Callable[..., Any]] = {}

    def with_stand_ins(self, stand_ins: Mapping[Op, Callable[..., Any]]) -> Self:
        """A runner with the same weights, that calls these functions in the place of engines.

        Each takes an engine's inputs, and ``in_place``.
        """
        other = copy(self)
        other._stand_ins = stand_ins
        return other

    def function_of(self, node: fx.Node) -> Any:
        if node.target is UPDATE_CACHE and _may_write_over(node, 0):
            return update_in_place
        if self.device.type == "cuda" and node.target is ATTENTION and _has_one_fixed_query(node):
            return attend_by_cudnn
        if not isinstance(engine := node.target, Engine):
            return super().function_of(node)
        in_place = all(_may_write_over(node, at) for at in engine.overwritten.values())
        if engine in self._stand_ins:
            return partial(self._stand_ins[engine], in_place=in_place)
        return engine.in_place if in_place else engine


def _has_one_fixed_query(node: fx.Node) -> bool:
    """cuDNN compiles a kernel for each shape, which would be too slow for sizes that vary."""
    values = [source.meta["stored"].value for source in node.all_input_nodes]
    return values[0].shape[-2] == 1 and not any(any(value.expressions()) for value in values)


def _may_write_over(node: fx.Node, position: int) -> bool:
    cache: Any = node.args[position]
    return cache.name in node.graph.output_node().kwargs and is_only_reader(node, cache)
