"""Drop casts to the dtype that a tensor already has."""

import torch
from torch import fx

from compiler.lowering.rewriting.building import clone
from compiler.lowering.rewriting.noops import CASTS, is_idle_cast
from compiler.program.ops import arguments, base_name
from compiler.program.program import Program


def remove_casts(program: Program) -> None:
    program.rewrite(_without_cast, *(f"aten.{name}" for name in CASTS))


def _without_cast(program: Program, node: fx.Node) -> fx.Node | None:
    """One that also copies becomes a clone, which clean_up drops unless the copy matters."""
    if not is_idle_cast(node):
        return None
    named = arguments(node)
    if named.get("memory_format") not in (None, torch.preserve_format):
        return clone(program, named["self"], memory_format=named["memory_format"])
    copies = named.get("copy") or base_name(node.target) == "_to_copy"
    return clone(program, named["self"]) if copies else named["self"]
