"""Which builds of a graph are for the weights that a call has, as they are at that moment.

dynamo guards only the shapes of weights, so one graph serves every instance of a class, and each
instance however it has been trained or edited since.
"""

import weakref
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from compiler.dynamo.builds import Build
from compiler.dynamo.weight_watch import Stamp, stamp_of
from compiler.program.live_tensors import digest_of

RESTLESS = 3
"""A weight that has changed before this many calls in a row is state, and becomes an input."""


class WeightSet(NamedTuple):
    digests: dict[int, str]
    """By the weight's position among the graph's arguments."""
    stamp: Stamp
    """Far quicker to take again than the digests are."""
    builds: list[Build]
    watchers: list[weakref.ref[Any]]


class WeightSets:
    """A set lasts as long as its parameters' memory does, so a deleted model frees its engines."""

    def __init__(self, positions: Sequence[int], watch: str) -> None:
        self.positions = list(positions)
        """Of the arguments that are built in."""
        self._watch = watch
        self._sets: dict[Hashable, WeightSet] = {}
        self._outdated: Mapping[int, str] = {}
        self._changes = Counter[int]()

    def builds_for(self, values: Sequence[Any]) -> list[Build]:
        """The caller adds to the list."""
        # The parameters tell one model from another. A buffer may be a new tensor at each call.
        own = [values[n] for n in self.positions if isinstance(values[n], torch.nn.Parameter)]
        memories = [parameter.untyped_storage() for parameter in own]
        key = (*map(id, memories), *(parameter.storage_offset() for parameter in own))
        stamp = stamp_of((values[n] for n in self.positions), self._watch)
        if (known := self._sets.get(key)) and stamp.matches(known.stamp):
            digests = known.digests
        else:
            digests = {position: digest_of(values[position]) for position in self.positions}
        if known and known.digests == digests:
            self._sets[key] = known._replace(stamp=stamp.after(known.stamp))
            self._changes.clear()
            return known.builds
        self._retire(key)
        if restless := self._restless(digests):
            self.make_inputs(restless)
            return self.builds_for(values)
        same = (other.builds for other in list(self._sets.values()) if other.digests == digests)
        watchers = [weakref.ref(memory, lambda _: self._retire(key)) for memory in memories]
        self._sets[key] = found = WeightSet(digests, stamp, next(same, []), watchers)
        return found.builds

    def make_inputs(self, positions: set[int]) -> None:
        self.positions = [position for position in self.positions if position not in positions]
        self._sets.clear()

    def _retire(self, key: Hashable) -> None:
        if gone := self._sets.pop(key, None):
            self._outdated = gone.digests

    def _restless(self, digests: Mapping[int, str]) -> set[int]:
        before, self._outdated = self._outdated, {}
        changed = (n for n, digest in digests.items() if before.get(n, digest) != digest)
        self._changes = Counter({position: self._changes[position] + 1 for position in changed})
        return {position for position, count in self._changes.items() if count >= RESTLESS}
