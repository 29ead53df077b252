"""Drop casts to the dtype that a tensor already has."""

import torch
from torch import fx

from compiler.lowering.rewriting.building import clone
from compiler.lowering.rewriting.noops import CASTS, is_idle_cast
from compiler.program.fakes import value_of
from compiler.program.ops import arguments, base_name
from compiler.program.program import Program, fake_of


def remove_casts(program: Program) -> None:
    program.rewrite(_without_cast, *(f"aten.{name}" for name in CASTS))


def _without_cast(program: Program, node: fx.Node) -> fx.Node | None:
    """One that also copies becomes a clone, which clean_up drops unless the copy matters."""
    if not is_idle_cast(node):
        return program.leave(node, _effect(node))
    named = arguments(node)
    if named.get("memory_format") not in (None, torch.preserve_format):
        return clone(program, named["self"], memory_format=named["memory_format"])
    copies = named.get("copy") or base_name(node.target) == "_to_copy"
    return clone(program, named["self"]) if copies else named["self"]


def _effect(cast: fx.Node) -> str:
    source = cast.all_input_nodes[0]
    before, after = (value_of(fake_of(node)).dtype for node in (source, cast))
    if before == after:
        return "It changes the tensor's layout."
    follows_cast = source.op == "call_function" and base_name(source.target) in CASTS
    if follows_cast and fake_of(source.all_input_nodes[0]).dtype == fake_of(cast).dtype:
        return f"It undoes {source.name}, but pairs of casts are kept: they may round the values."
    return f"It changes {before} to {after}. Only a cast that changes nothing is dropped."
