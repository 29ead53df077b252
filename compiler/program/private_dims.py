"""The names of the ``Dim``s that a program was exported with. torch keeps them only in memory."""

from contextlib import suppress
from typing import Any

import torch
from torch.export import ExportedProgram


def dim_names(program: ExportedProgram) -> list[str]:
    """As entries of the setting ``size_names``. With none, sizes go by their axes."""
    values = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    axes = (size for value in values for size in getattr(value, "shape", [value]))
    names = {}
    with suppress(AttributeError, LookupError):  # they are only for show, so a change is no error
        for size in (size for size in axes if isinstance(size, torch.SymInt)):
            for symbol in size.node.expr.free_symbols:
                names[str(symbol)] = _name_of(symbol, size.node.shape_env)
    return [f"{name}={symbol}" for symbol, name in names.items() if name and name != symbol]


def _name_of(symbol: Any, shapes: Any) -> str:
    """A ``Dim`` that appears only in multiples has its name as its source."""
    sources = (str(source.name) for source in shapes.var_to_sources.get(symbol, ()))
    names = (shapes.source_name_to_debug_name.get(source, source) for source in sources)
    return next((name for name in names if name.isidentifier()), "")
