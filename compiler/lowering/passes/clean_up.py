"""Drop what does nothing: idle asserts, eval-mode dropout, aliases, copies and dead nodes."""

from torch import fx

from compiler.lowering.passes.remove_mutation.strides import reinterprets
from compiler.lowering.rewriting.asserts import settle_asserts
from compiler.lowering.rewriting.attention_masks import shrink_masks
from compiler.lowering.rewriting.noops import CANDIDATES, COPIES, is_identity
from compiler.program.ops import (
    arguments,
    base_name,
    draws_numbers,
    may_alias,
    op_name,
    owner_of,
    viewed,
)
from compiler.program.program import Program


def clean_up(program: Program) -> None:
    settle_asserts(program)
    shrink_masks(program)
    _drop_last_draws(program)
    program.rewrite(_unless_copy, *(f"aten.{name}" for name in CANDIDATES - COPIES))
    needed = _fresh_results(program)

    def unless_needed(program: Program, node: fx.Node) -> fx.Node | None:
        if node in needed:
            return program.leave(node, "Without this copy, a result would share its memory.")
        if _layout_matters(node):
            return program.leave(node, "A later node depends on the memory layout that it gives.")
        return node.all_input_nodes[0]

    program.rewrite(unless_needed, *(f"aten.{name}" for name in COPIES))


def _drop_last_draws(program: Program) -> None:
    """An unread random op, as layer drop leaves in eval mode, matters only to later draws."""
    for node in reversed(program.ops):
        if draws_numbers(node) and not node.users:
            program.graph.erase_node(node)
        elif draws_numbers(node) or _is_foreign(node):
            break
    program.sweep()


def _unless_copy(program: Program, node: fx.Node) -> fx.Node | None:
    return node.all_input_nodes[0] if is_identity(node) else None


def _fresh_results(program: Program) -> set[fx.Node]:
    """The copies without which a result would share memory with an input or another result."""
    results: list[fx.Node] = []
    fx.map_arg(program.output.args, results.append)
    owners = dict.fromkeys(map(_owner, results))
    taken, needed = set(owners), set()
    for copy in filter(_is_copy, owners):
        source = copy.all_input_nodes[0]
        while _is_copy(source) and source not in owners:
            source = source.all_input_nodes[0]
        # The caller may count on the layout too, so a copy of a view stays.
        is_shared = source in taken or source.op == "placeholder" or _owner(source) is not source
        if is_shared and source.op != "get_attr":  # running copies a weight that is a result
            needed.add(copy)
        taken.add(source)
    return needed


def _is_copy(node: fx.Node) -> bool:
    return node.op == "call_function" and base_name(node.target) in COPIES


def _owner(node: fx.Node) -> fx.Node:
    return next(filter(_is_copy, viewed(node)), None) or owner_of(node)


def _layout_matters(copy: fx.Node) -> bool:
    """Users' own kernels often rely on ``contiguous()``, and random numbers go in memory order."""
    if arguments(copy).get("memory_format") is None and base_name(copy.target) != "contiguous":
        return False
    readers = list(copy.users)
    for reader in readers:
        if reinterprets(reader) or draws_numbers(reader) or _is_foreign(reader):
            return True
        readers += reader.users if may_alias(reader.target) or _is_copy(reader) else ()
    return False


def _is_foreign(node: fx.Node) -> bool:
    known = ("aten.", "operator.", "trtviz.", "quantized_decomposed.")
    return node.op == "call_function" and not op_name(node.target).startswith(known)
