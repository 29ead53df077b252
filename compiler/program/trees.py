"""Nested arguments and results, by the archive's tree specs, which never make us import."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from compiler.base.errors import InputError
from compiler.program.private import registered_tree_types, tree_functions
from compiler.pt2.exported import Signature
from compiler.pt2.tree_specs import context_of, fields_of, parsed

SEQUENCES = {"builtins.tuple": tuple, "builtins.list": list, "collections.namedtuple": tuple}
MAPPINGS = {"builtins.dict": dict, "collections.OrderedDict": OrderedDict}


def flatten_call(signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The model's flat inputs. As in Python, an argument may be given by position or by name."""
    positional, keyword = parsed(signature.inputs)["children_spec"]
    count, keys = len(positional["children_spec"]), list(map(str, context_of(keyword)))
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
    positional, keyword = parsed(signature.inputs)["children_spec"]
    specs = positional["children_spec"]
    is_flat = not keyword["children_spec"] and all(spec["type"] is None for spec in specs)
    return len(specs) if is_flat else None


def nest_results(signature: Signature, results: Sequence[Any]) -> Any:
    """The results as the model returned them; flat, if they were in a type unknown here."""
    try:
        return _nested(parsed(signature.outputs), iter(results))
    except Exception:  # also from a registered type that does not take the file's fields
        return tuple(results)


def nest_call(
    signature: Signature, inputs: Sequence[Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The ``args`` and ``kwargs`` that flatten to ``inputs``. Unknown types become dicts."""
    return _nested(parsed(signature.inputs), iter(inputs), lenient=True)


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
        wanted = f"{spec['type'].rpartition('.')[2]} of {fields_of(spec) or len(children)}"
        raise InputError(f"The argument {path} must be a {wanted}, as it was when exported.")
    for index, (child, item) in enumerate(zip(children, items)):
        yield from _leaves(child, item, f"{path}[{index}]")


def _children(spec: Any, value: Any) -> list[Any] | None:
    if spec["type"] in SEQUENCES or isinstance(value, list | tuple):
        return list(value) if isinstance(value, list | tuple) else None
    if isinstance(value, Mapping):
        has_more = spec["type"] in MAPPINGS and len(value) > len(fields_of(spec))
        return None if has_more else [value[key] for key in fields_of(spec)]
    if functions := tree_functions(type(value)):
        return list(functions.flatten_fn(value)[0])
    return [getattr(value, field) for field in fields_of(spec)]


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
        return MAPPINGS.get(kind, dict)(zip(fields_of(spec), items))
    if lenient and kind not in registered_tree_types():
        return dict(zip(fields_of(spec), items)) if fields_of(spec) else items
    return tree_functions(registered_tree_types()[kind]).unflatten_fn(items, context_of(spec))
