"""Renaming the nodes and the dynamic sizes in a graph of torch's export schema."""

from collections.abc import Callable
from typing import Any

from compiler.graph.expressions import SYMBOL

Rename = Callable[[str], str]
NAMING_A_NODE = ("as_tensor", "as_tensors", "as_nested_tensors", "as_custom_obj", "nodes")
"""Under these keys, ``name`` is a node's. Elsewhere it may be an argument's, or a body's."""
BY_NODE = ("tensor_values", "sym_int_values", "sym_bool_values", "sym_float_values")


def renamed(data: Any, node: Rename, symbol: Rename, key: str = "") -> Any:
    """A copy of a graph, or of a part of one. ``key`` is what that part is kept under."""
    if isinstance(data, list):
        return [renamed(item, node, symbol, key) for item in data]
    if not isinstance(data, dict):
        if key == "expr_str":
            return with_symbols(data, symbol)
        return node(data) if key == "as_name" else data
    if key in BY_NODE:
        return {node(name): renamed(value, node, symbol) for name, value in data.items()}
    made = {name: renamed(value, node, symbol, name) for name, value in data.items()}
    if key in NAMING_A_NODE and made.get("name"):
        made["name"] = node(made["name"])
    return made


def with_symbols(expression: str, symbol: Rename) -> str:
    return SYMBOL.sub(lambda found: symbol(found[0]), expression)
