"""Which of the graph's inputs a guard means by a path such as ``L['batch']['ids']``."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from compiler.graph.snapshot import Node, Snapshot
from compiler.pt2.tree_specs import fields_of, leaf_count, parsed

Path = Sequence[Any]
"""An argument's name, then the keys, indices and attributes that lead into it."""
FLAT = "flat_args"
"""What a strict export calls the list of all inputs."""


class InputPaths:
    """Finds inputs by position. Their names do not tell: export alters any that would clash."""

    def __init__(
        self,
        snapshot: Snapshot,
        call: str,
        names: Sequence[str],
        tuples: Mapping[str, Sequence[str]],
    ) -> None:
        """``call`` is the arguments' tree spec, and ``tuples`` has its named tuples' fields."""
        self._inputs = [node for node in snapshot.nodes if node.kind == "input"]
        self._call, self._tuples = parsed(call), tuples
        positional, keyword = self._call["children_spec"]
        self._positional = list(names[: len(positional["children_spec"])])
        self._keywords = fields_of(keyword)

    def find(self, path: Path) -> Node:
        """Raises LookupError or ValueError if the path leads to no input."""
        if len(path) == 2 and path[0] == FLAT and FLAT not in self._positional:
            return self._inputs[path[1]]
        spec, position = self._call, 0
        for key in self._from_the_call(path):
            if spec["type"] is None:
                raise LookupError(f"{path} leads into an input")
            if isinstance(key, str) and not self._fields(spec):
                return self._named_after(path)
            index = self._index(spec, key)
            position += sum(map(leaf_count, spec["children_spec"][:index]))
            spec = spec["children_spec"][index]
        if spec["type"] is not None:
            raise LookupError(f"{path} leads to several inputs")
        return self._inputs[position]

    def _from_the_call(self, path: Path) -> Path:
        """The same path from the pair ``(args, kwargs)``."""
        name, *keys = path
        if name in self._positional:
            return 0, self._positional.index(name), *keys
        if name in self._keywords:
            return 1, name, *keys
        if isinstance(keys[0], int):  # export names the items of *rest rest_0, rest_1 and so on
            return 0, self._positional.index(f"{name}_{keys[0]}"), *keys[1:]
        return 1, *keys  # an item of **options

    def _index(self, spec: Any, key: Any) -> int:
        fields = self._fields(spec)
        is_position = isinstance(key, int) and key not in fields
        return key if is_position else fields.index(key)

    def _fields(self, spec: Any) -> list[Any]:
        if spec["type"] == "collections.namedtuple":
            return list(self._tuples.get(spec["context"], ()))
        return fields_of(spec)

    def _named_after(self, path: Path) -> Node:
        """A registered type need not store its fields. Export names ``L['a'].b`` ``a_b``."""
        name = re.sub(r"\W", "_", "_".join(map(str, path))).lower()
        return {node.name: node for node in self._inputs}[name]
