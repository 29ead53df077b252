"""Testing an updated cache by its new positions alone. The rest is large, and only an input."""

from collections.abc import Sequence
from typing import Any

import numpy

from compiler.base.errors import CheckFailed
from compiler.graph.capturable import UPDATE_CACHE
from compiler.graph.snapshot import Ref, Snapshot, output_node
from compiler.program.cache_update import AXIS
from compiler.runtime.known_answers import Answer


class WrittenParts:
    def __init__(self, block: Snapshot) -> None:
        results: list[Any] = list(block.output.args)
        nodes = {at: block[ref.name] for at, ref in enumerate(results) if isinstance(ref, Ref)}
        self._updates = {at: node for at, node in nodes.items() if node.op == UPDATE_CACHE}
        self.count = len(results)
        for at, update in self._updates.items():
            _, start, results[at] = update.args
            results.append(start)
        output = output_node(results, name=block.output.name)
        read = {name for node in (*block.nodes[:-1], output) for name in node.inputs}
        unread = {update.name for update in self._updates.values()} - read
        needed = (node for node in block.nodes[:-1] if node.name not in unread)
        self.graph = Snapshot(block.name, (*needed, output))
        """It gives the new values in each cache's place. The starts follow ``count`` results."""

    def check_positions(self, results: Sequence[Any], starts: Sequence[Any]) -> None:
        """``graph`` leaves out the updates that it does not read, so they cannot refuse these."""
        for (at, update), start in zip(self._updates.items(), starts, strict=True):
            room = int(update.value.shape[AXIS]) - results[at].shape[AXIS]
            if not 0 <= int(start) <= room:
                raise CheckFailed(f"{update.name} writes outside its cache")

    def placed(self, answers: Sequence[Answer], starts: Sequence[Any]) -> tuple[Answer, ...]:
        """The answers for ``graph``, as answers for the block."""
        placed = list(answers)
        for (at, update), start in zip(self._updates.items(), starts, strict=True):
            part, shape = answers[at], list(answers[at].shape)
            index = list(numpy.unravel_index(numpy.array(part.positions, int), shape))
            index[AXIS] = index[AXIS] + int(start)
            shape[AXIS] = int(update.value.shape[AXIS])
            positions = numpy.ravel_multi_index(index, shape).tolist()
            placed[at] = part._replace(shape=tuple(shape), positions=tuple(positions))
        return tuple(placed)
