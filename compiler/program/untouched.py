"""Undoing what tracing does to the caller's objects.

Export runs ``forward`` on fake tensors. It puts parameters and buffers back, but a counter that
``forward`` raised stays raised, a cache that it filled keeps the fake tensors, and a tensor that is
a plain attribute is really written.
"""

import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch

from compiler.program.live_tensors import digest_of, has_no_data, is_plain

CONTAINERS = (dict, list, set, deque)


@contextmanager
def untouched(*roots: object) -> Iterator[None]:
    """Afterwards, each container and object within ``roots`` holds what it held before."""
    before = [(container, _items(container)) for container in _containers(list(roots))]
    tensors = [(x, x.detach().clone(), digest_of(x)) for x in _exposed_tensors(before)]
    try:
        yield
    finally:
        for container, items in before:
            now = _items(container)
            if len(now) != len(items) or any(a is not b for a, b in zip(now, items)):
                _refill(container, items)
        for tensor, content, digest in tensors:
            if digest_of(tensor) != digest:
                tensor.data.copy_(content)


def _exposed_tensors(contents: list[tuple[Any, list[Any]]]) -> list[torch.Tensor]:
    """Those that tracing does not swap for fakes. A buffer is one, if it is also held otherwise."""
    found = [item for _, items in contents for item in _through_tuples(items)]
    modules = {id(item): item for item in found if isinstance(item, torch.nn.Module)}.values()
    holders = Counter(id(item) for item in found if type(item) is torch.Tensor)
    for module in modules:
        holders.subtract(map(id, module.buffers(recurse=False)))
    tensors = {id(item): item for item in found if holders[id(item)] > 0}.values()
    return [tensor for tensor in tensors if is_plain(tensor) and not has_no_data(tensor)]


def _through_tuples(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        yield from _through_tuples(item) if isinstance(item, tuple) else [item]


def _containers(root: object) -> Iterator[Any]:
    pending, seen = [root], set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, CONTAINERS):
            yield value
        if isinstance(value, (*CONTAINERS, tuple)):
            pending += _items(value)
        if _is_state(value):
            pending.append(vars(value))


def _is_state(value: object) -> bool:
    """Python's own objects, such as loggers and queues, may be in use by other threads."""
    if isinstance(value, torch.Tensor | type) or not hasattr(value, "__dict__"):
        return False
    package = type(value).__module__.partition(".")[0]
    return isinstance(value, SimpleNamespace) or package not in sys.stdlib_module_names


def _items(container: Any) -> list[Any]:
    """A dict's keys and values, in turn."""
    if isinstance(container, dict):
        return [part for pair in dict.items(container) for part in pair]
    return list(container)


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2]):
            container[key] = value
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)
