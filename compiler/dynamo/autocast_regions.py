"""Entering a graph's ``autocast`` regions for real while it is exported.

Export records the nodes that dynamo has for such a region, but does not act on them. Every op
within would be traced in float32.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def regions() -> Iterator[tuple[Any, Any]]:
    """The functions that enter and leave a region. A failed export leaves none entered."""
    entered: list[torch.autocast] = []

    def enter_autocast(*arguments: Any) -> None:
        entered.append(torch.autocast(*arguments))
        entered[-1].__enter__()

    def leave_autocast(_: object) -> None:
        entered.pop().__exit__(None, None, None)

    try:
        yield enter_autocast, leave_autocast
    finally:
        while entered:
            leave_autocast(None)
