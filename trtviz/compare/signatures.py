"""Whether two versions of a model can be called alike, and their results be paired."""

from compiler.base.text import listed, plural
from compiler.graph.edits.edit import GraphEdit
from compiler.graph.snapshot import Node
from compiler.pt2.exported import Exported
from compiler.pt2.output_labels import output_labels


def signature_difference(old: Exported, new: Exported, edit: GraphEdit) -> str:
    """Why their outputs cannot be compared; empty if they can."""
    before, after = ([n for n in e.snapshot.nodes if n.kind == "input"] for e in (old, new))
    if len(before) != len(after):
        was, now = (_counted([node.name for node in nodes], "input") for nodes in (before, after))
        return f"The old model takes {was}, and the new one {now}."
    for node in before:
        if not _takes_like(node, other := new.snapshot[edit.matching.nodes[node.name]]):
            return f"The input {other.name} was {_kind(node)}, and is now {_kind(other)}."
    labels = output_labels(old), output_labels(new)
    if len(labels[0]) != len(labels[1]):
        was, now = (_counted(list(names), "output") for names in labels)
        return f"The old model gives {was}, and the new one {now}."
    return ""


def _takes_like(old: Node, new: Node) -> bool:
    """A float is cast to another float, and a dynamic size may take a fixed one's value."""
    a, b = old.value, new.value
    if a.kind != "tensor" or b.kind != "tensor":
        return "tensor" not in (a.kind, b.kind) and not (
            old.args and new.args and old.args != new.args
        )
    dtypes_fit = a.dtype == b.dtype or all("float" in value.dtype for value in (a, b))
    sizes_fit = all(x == y or str in (type(x), type(y)) for x, y in zip(a.shape, b.shape))
    return dtypes_fit and len(a.shape) == len(b.shape) and sizes_fit


def _kind(node: Node) -> str:
    if node.args:
        return repr(node.args[0])
    shape = tuple(size if isinstance(size, int) else "?" for size in node.value.shape)
    return str(node.value._replace(shape=shape, expression=""))


def _counted(names: list[str], noun: str) -> str:
    return plural(len(names), noun) + (f" ({listed(names)})" if names else "")
