"""Names and values as Python source. All that comes from a model file passes through here."""

import keyword
import math
import re
import textwrap
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import fx

from compiler.base.errors import InputError
from compiler.base.text import printable

COMMENT_WIDTH = 94


def identifier(name: str, taken: Collection[str] = ()) -> str:
    word = re.sub(r"\W", "_", name, flags=re.ASCII)[:60]
    word = word if word.isidentifier() else f"_{word}"
    while word in taken or keyword.iskeyword(word):
        word += "_"
    return word


def is_plain_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def comments(text: str) -> list[str]:
    """Indented lines. None may be among a file's first two, where it could name an encoding."""
    lines = textwrap.wrap(printable(text), COMMENT_WIDTH, subsequent_indent="    ", max_lines=8)
    return [f"    # {line}" for line in lines] or ["    #"]


def string(text: str) -> str:
    quoted = ascii(text)
    return quoted if "'" in text or '"' in text else f'"{quoted[1:-1]}"'


def op_expression(name: str) -> str:
    expression = "torch.ops"
    for part in name.split("."):
        is_plain = is_plain_name(part)
        expression = (
            f"{expression}.{part}" if is_plain else f"getattr({expression}, {string(part)})"
        )
    return expression


def tuple_of(items: Iterable[str]) -> str:
    words = list(items)
    return f"({words[0]},)" if len(words) == 1 else f"({', '.join(words)})"


def literal(value: Any, read: Callable[[fx.Node], str]) -> str:
    """``read`` gives the expression for another node's result."""
    match value:
        case fx.Node():
            return read(value)
        case list() | tuple():
            return f"[{', '.join(literal(item, read) for item in value)}]"
        case str():
            return string(value)
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case complex():
            return f"complex({literal(value.real, read)}, {literal(value.imag, read)})"
        case torch.device():
            return 'torch.device("cpu")'
        case (
            None | bool() | int() | float() | torch.dtype() | torch.layout() | torch.memory_format()
        ):
            return repr(value)
    raise InputError(f"The op is given a {type(value).__name__}, which a test cannot spell out.")
