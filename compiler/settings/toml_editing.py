"""Changing the values in a TOML text, and keeping its order, its spelling and every comment."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import Array

STRING_OR_COMMENT = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|(?P<comment>#.*)""")


def edited(text: str, changes: Mapping[str, Any]) -> str:
    """``text`` with each of these keys set, or removed if its value is None."""
    document = tomlkit.parse(text)
    for key, value in changes.items():
        old = document.get(key)
        if value is None:
            del document[key]
        elif isinstance(old, Array):
            _edit_array(old, value)
        else:
            document[key] = value
    return _with_lost_comments(document.as_string(), text)


def _edit_array(array: Array, wanted: Sequence[str]) -> None:
    """Entry by entry, since each may have a comment beside it."""
    for index in reversed(range(len(array))):
        if array[index] not in wanted:
            del array[index]
    for index, entry in enumerate(wanted):
        if index == len(array) or array[index] != entry:
            array.insert(index, entry)
    while len(array) > len(wanted):
        del array[len(array) - 1]


def _with_lost_comments(new: str, old: str) -> str:
    """A removed line that had a comment is kept at the end, commented out."""
    kept = {comment for comment, _ in _comments(new)}
    lost = [f"# {line}\n" for comment, line in _comments(old) if comment not in kept]
    return new.removesuffix("\n") + "\n" + "".join(lost)


def _comments(text: str) -> Iterator[tuple[str, str]]:
    """Each comment, with its whole line."""
    for line in text.split("\n"):
        for match in STRING_OR_COMMENT.finditer(line):
            if match["comment"]:
                yield match["comment"].rstrip(), line.strip()
