"""Nested arguments and results, by the archive's tree specs, which never make us import."""

import json
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from compiler.errors import InputError
from compiler.graph.exported import Signature
from compiler.program.private import registered_tree_types, tree_functions

SEQUENCES = {"builtins.tuple": tuple, "builtins.list": list, "collections.namedtuple": tuple}
MAPPINGS = {"builtins.dict": dict, "collections.OrderedDict": OrderedDict}
_parsed = lru_cache(maxsize=64)(json.loads)


def flatten_call(signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The model's flat inputs. As in Python, an argument may be given by position or by name."""
    positional, keyword = _parsed(signature.inputs)["children_spec"]
    count, keys = len(positional["children_spec"]), list(map(str, _context(keyword)))
    names = [*signature.names, *(f"arg{index}" for index in range(count))][:count] + keys
    given = {**dict(zip(names, args)), **kwargs}
    if len(args) + len(kwargs) != len(names) or set(given) != set(names):
        got = f"{len(args)} by position" + (
            f" and {', '.join(map(str, kwargs))} by name" if kwargs else ""
        )
        raise InputError(f"The model takes ({', '.join(names)}), but was given {got}.")
    specs = [*positional["children_spec"], *keyword["children_spec"]]
    return [leaf for name, spec in zip(names, specs) for leaf in _leaves(spec, given[name], name)]


def flat_arity(signature: Signature) -> int | None:
    """How many arguments the model takes, if they are all positional and none is nested."""
    positional, keyword = _parsed(signature.inputs)["children_spec"]
    specs = positional["children_spec"]
    is_flat = not keyword["children_spec"] and all(spec["type"] is None for spec in specs)
    return len(specs) if is_flat else None


def nest_results(signature: Signature, results: Sequence[Any]) -> Any:
    """The results as the model returned them; flat, if they were in a type unknown here."""
    try:
        return _nested(_parsed(signature.outputs), iter(results))
    except Exception:  # also from a registered type that does not take the file's fields
        return tuple(results)


def nest_call(
    signature: Signature, inputs: Sequence[Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The ``args`` and ``kwargs`` that flatten to ``inputs``. Unknown types become dicts."""
    return _nested(_parsed(signature.inputs), iter(inputs), lenient=True)


def _context(spec: Any) -> Any:
    context = spec["context"]
    try:
        return _parsed(context) if isinstance(context, str) else context
    except ValueError:
        return context


def _fields(spec: Any) -> list[Any]:
    """The keys of a mapping, or the fields of a dataclass, whose context lists them first."""
    context = _context(spec)
    if isinstance(context, dict):
        return list(context.get("dict_context", ()))
    if isinstance(context, list) and context and isinstance(context[0], list):
        return context[0]
    return context if isinstance(context, list) else []


def _leaves(spec: Any, value: Any, path: str) -> Iterator[Any]:
    if spec["type"] is None:
        yield value
        return
    children = spec["children_spec"]
    try:
        items = _children(spec, value)
    except (KeyError, AttributeError, TypeError):
        items = None
    if items is None or len(items) != len(children):
        wanted = f"{spec['type'].rpartition('.')[2]} of {_fields(spec) or len(children)}"
        raise InputError(f"The argument {path} must be a {wanted}, as it was when exported.")
    for index, (child, item) in enumerate(zip(children, items)):
        yield from _leaves(child, item, f"{path}[{index}]")


def _children(spec: Any, value: Any) -> list[Any] | None:
    if spec["type"] in SEQUENCES or isinstance(value, list | tuple):
        return list(value) if isinstance(value, list | tuple) else None
    if isinstance(value, Mapping):
        has_more = spec["type"] in MAPPINGS and len(value) > len(_fields(spec))
        return None if has_more else [value[key] for key in _fields(spec)]
    if functions := tree_functions(type(value)):
        return list(functions.flatten_fn(value)[0])
    return [getattr(value, field) for field in _fields(spec)]


def _nested(spec: Any, leaves: Iterator[Any], lenient: bool = False) -> Any:
    kind = spec["type"]
    if kind is None:
        return next(leaves)
    items = [_nested(child, leaves, lenient) for child in spec["children_spec"]]
    if kind == "collections.namedtuple" and (own := registered_tree_types().get(spec["context"])):
        return own(*items)
    if kind in SEQUENCES:
        return SEQUENCES[kind](items)
    if kind in MAPPINGS or kind == "collections.defaultdict":
        return MAPPINGS.get(kind, dict)(zip(_fields(spec), items))
    if lenient and kind not in registered_tree_types():
        return dict(zip(_fields(spec), items)) if _fields(spec) else items
    return tree_functions(registered_tree_types()[kind]).unflatten_fn(items, _context(spec))
