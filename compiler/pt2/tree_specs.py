"""Reading torch's tree specs, which say in JSON how a model's arguments and results nest."""

import json
from functools import lru_cache
from typing import Any

parsed = lru_cache(maxsize=64)(json.loads)


def context_of(spec: Any) -> Any:
    context = spec["context"]
    try:
        return parsed(context) if isinstance(context, str) else context
    except ValueError:
        return context


def fields_of(spec: Any) -> list[Any]:
    """The keys of a mapping, or the fields of a dataclass, whose context lists them first."""
    context = context_of(spec)
    if isinstance(context, dict):
        return list(context.get("dict_context", ()))
    if isinstance(context, list) and context and isinstance(context[0], list):
        return context[0]
    return context if isinstance(context, list) else []


def leaf_count(spec: Any) -> int:
    """Raises ValueError for anything but a tree spec."""
    is_spec = spec.keys() == {"type", "context", "children_spec"}
    if not is_spec or not isinstance(spec["type"], str | None):
        raise ValueError("not a tree spec")
    return 1 if spec["type"] is None else sum(map(leaf_count, spec["children_spec"]))
