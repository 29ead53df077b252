"""The language of search and filter: words, ``field:word`` and ``-word``, which must all hold."""

from collections.abc import Callable, Sequence

from compiler.base.errors import InputError
from compiler.graph.snapshot import Node
from compiler.partition.result import Partition
from compiler.settings.options import DTYPE_ALIASES

Test = Callable[[Node, str, Partition | None], bool]


def _anywhere(node: Node, word: str, partition: Partition | None) -> bool:
    return word in f"{node.name} {node.op} {node.origin.module}".lower()


def _op(node: Node, word: str, partition: Partition | None) -> bool:
    return word in node.op.lower()


def _module(node: Node, word: str, partition: Partition | None) -> bool:
    return any(word in f"{path} {kind}".lower() for path, kind in node.origin.modules)


def _reason(node: Node, word: str, partition: Partition | None) -> bool:
    reason = partition.reasons.get(node.name) if partition else None
    return reason is not None and word.replace("-", "_") in reason.code


def _dtype(node: Node, word: str, partition: Partition | None) -> bool:
    return any(part.dtype.startswith(DTYPE_ALIASES.get(word, word)) for part in node.value.parts())


def _block(node: Node, word: str, partition: Partition | None) -> bool:
    block = partition.block_of.get(node.name) if partition else None
    if block is None or word[-1:].isdigit():  # acc_1 does not mean acc_10
        return block is not None and block.name.endswith("_" + word.lstrip("_"))
    return word in block.name or word in block.kind


def _source(node: Node, word: str, partition: Partition | None) -> bool:
    return (frame := node.origin.source) is not None and word in str(frame).lower()


FIELDS: dict[str, Test] = {
    "op": _op,
    "module": _module,
    "reason": _reason,
    "dtype": _dtype,
    "block": _block,
    "source": _source,
}
SYNTAX = "name, or " + " ".join(f"{field}:" for field in FIELDS) + " -not"


def matching(nodes: Sequence[Node], query: str, partition: Partition | None) -> Sequence[Node]:
    for term in query.lower().split():
        wanted, (test, word) = not term.startswith("-"), _parsed(term.removeprefix("-"))
        if word or wanted:
            nodes = [node for node in nodes if test(node, word, partition) == wanted]
    return nodes


def narrows(old: str, new: str) -> bool:
    """Whether ``new`` surely matches only nodes that ``old`` matches, as when typing a name on."""
    return bool(old) and new.startswith(old) and not {":", "-"} & set(new)


def _parsed(term: str) -> tuple[Test, str]:
    field, colon, word = term.replace("::", ".").partition(":")
    if not colon:
        return _anywhere, field
    if field not in FIELDS:
        raise InputError(f"There is no field {field!r}. The fields are {', '.join(FIELDS)}.")
    return FIELDS[field], word
