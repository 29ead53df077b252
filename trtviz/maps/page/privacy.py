"""Taking paths out of the page's text, where a message or a setting may have put them."""

import re
from typing import Any

WORD = r"""[^\s'"`()\[\],=]"""
ROOTED = rf"(?:[A-Za-z]:\\|~?/|\.\.?/){WORD}+"
FILE = rf"{WORD}+\.(?:py|pth?|npy|npz|safetensors|toml)(?::\d+)?(?!\.?\w)"
PATH = re.compile(rf"(?<!{WORD})(?<![)\]])(?:{ROOTED}|{FILE})")
LEFT_OUT = "<path>"


def without_paths(data: Any, known: list[str]) -> Any:
    """``known`` are paths to take out whatever they look like, the longest first."""
    if isinstance(data, dict):
        return {key: without_paths(value, known) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [without_paths(item, known) for item in data]
    if not isinstance(data, str):
        return data
    for path in known:
        data = data.replace(path, LEFT_OUT)
    return PATH.sub(LEFT_OUT, data)
