"""The names that a model gives its own outputs, such as ``logits`` or ``hidden_states.2``."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from compiler.pt2.exported import Exported
from compiler.pt2.tree_specs import fields_of, parsed

UNNAMED = "output"
Path = tuple[str | int, ...]
"""The names, and the positions where there are none, that lead to an output."""


def output_labels(exported: Exported) -> tuple[str, ...]:
    """A different label for each flat output, in order.

    A lone tensor is ``output``, and the items of a plain tuple are ``output_0`` and so on. Dots
    join the steps of a path, because brackets would need escaping in a glob.
    """
    paths = _paths(parsed(exported.signature.outputs), exported.tuple_fields)
    return _distinct(map(_label, paths))


def _paths(spec: Any, tuple_fields: Mapping[str, Sequence[str]]) -> Iterator[Path]:
    if spec["type"] is None:
        yield ()
        return
    for step, child in zip(_steps(spec, tuple_fields), spec["children_spec"]):
        for rest in _paths(child, tuple_fields):
            yield step, *rest


def _steps(spec: Any, tuple_fields: Mapping[str, Sequence[str]]) -> Sequence[str | int]:
    """The children's names. A registered type may store anything else in their place."""
    is_named_tuple = spec["type"] == "collections.namedtuple"
    names = tuple_fields.get(str(spec["context"]), ()) if is_named_tuple else fields_of(spec)
    count = len(spec["children_spec"])
    if len(names) == count and all(isinstance(name, str | int | float) for name in names):
        return [str(name) for name in names]
    return range(count)


def _label(path: Path) -> str:
    text = ".".join(map(str, path))
    if not text:
        return UNNAMED
    return f"{UNNAMED}_{text}" if isinstance(path[0], int) else text


def _distinct(labels: Iterable[str]) -> tuple[str, ...]:
    """Two paths can read the same, as ``{"a.b": x, "a": {"b": y}}`` do."""
    taken: dict[str, None] = {}
    for position, label in enumerate(labels):
        while label in taken:
            label += f"_{position}"
        taken[label] = None
    return tuple(taken)
