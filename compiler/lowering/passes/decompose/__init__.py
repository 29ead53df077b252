"""Break each op that has no converter into ops that have one. Any other node stays whole."""

from __future__ import annotations

import logging
import operator
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import fx

from compiler.convert import families  # noqa: F401  (registers the converters)
from compiler.convert.registry import converter_for
from compiler.convert.tensor import MAX_RANK
from compiler.device.dtypes import TRT_DTYPES
from compiler.graph.expressions import symbols_in
from compiler.lowering.passes.decompose.decompositions import Decomposition, decompositions_for
from compiler.lowering.passes.decompose.tracing import Untraceable, depends_on_data, trace
from compiler.lowering.passes.remove_mutation import make_pure
from compiler.lowering.rewriting.building import cast, clone, same_shape
from compiler.lowering.rewriting.constants import constant_nodes
from compiler.lowering.rewriting.inlining import inline
from compiler.lowering.rewriting.noops import is_assert, is_identity, is_idle_cast
from compiler.lowering.rewriting.sizes import SYMBOLIC, compute_sizes, has_symbolic_argument
from compiler.program.fakes import value_of
from compiler.program.ops import as_list, draws_numbers, may_alias, owner_of
from compiler.program.private_lowering import has_assumptions
from compiler.program.program import Program, Replacement, fake_of, is_erased, signature

MAX_DEPTH = 12
MAX_NODES = 2000
"""A decomposition that unrolls into more would cost more to build than it saves."""


def decompose(program: Program) -> None:
    if _Decomposer(program).apply(program):
        compute_sizes(program)


class _Decomposer:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._fixed_fakes = program.fakes.fresh()
        self._recipes: dict[Hashable, Program | None] = {}
        self._depth = 0
        self._has_converter = cache(lambda op: op is operator.getitem or bool(converter_for(op)))

    def apply(self, program: Program) -> bool:
        """Returns whether anything changed."""
        changed = False
        for node in self._unconverted(program):
            if not is_erased(node) and _can_decompose(node) and (recipe := self._recipe(node)):
                with program.rewriting(node):
                    program.replace(node, _follow(program, recipe, node))
                changed = True
        return changed

    def _unconverted(self, program: Program) -> list[fx.Node]:
        """The nodes that have no converter, and that no later pass removes."""
        nodes = [node for node in program.ops if not self._has_converter(node.target)]
        nodes = [x for x in nodes if not (is_assert(x) or is_identity(x) or is_idle_cast(x))]
        constants = constant_nodes(program) if nodes else {}
        return [node for node in nodes if node not in constants]

    def _recipe(self, node: fx.Node) -> Program | None:
        places = {source: index for index, source in enumerate(node.all_input_nodes)}
        given = node.args, tuple(node.kwargs.items())
        described = signature(given, lambda source: (places[source], value_of(fake_of(source))))
        key = node.target, described, _used(node)
        if key not in self._recipes and self._depth < MAX_DEPTH:
            self._recipes[key] = None  # which ends a cycle of decompositions
            found = (self._attempt(node, way) for way in decompositions_for(node.target))
            self._recipes[key] = next(filter(None, found), None)
        return self._recipes.get(key)

    def _attempt(self, node: fx.Node, way: Decomposition) -> Program | None:
        # What a failed attempt assumed of a symbol must reach no other, so each has its own.
        fakes = self._program.fakes.fresh() if _is_dynamic(node) else self._fixed_fakes
        self._depth += 1
        try:
            with _quietly():
                recipe = trace(way, node, fakes)
                _match_results(recipe, node)
                make_pure(recipe)
            is_general = not has_assumptions(fakes.mode) and not recipe.output.kwargs
            return recipe if is_general and self._complete(recipe) else None
        except Exception:  # torch's decompositions refuse arguments with errors of every kind
            return None
        finally:
            self._depth -= 1

    def _complete(self, recipe: Program) -> bool:
        """Decompose the recipe's own nodes. Returns whether TensorRT can take all that are left."""
        recipe.sweep()
        if len(recipe.ops) > MAX_NODES or any(map(draws_numbers, recipe.ops)):
            return False
        self.apply(recipe)
        constants = constant_nodes(recipe)
        computed = [node for node in recipe.ops if node not in constants]
        return not self._unconverted(recipe) and all(map(_fits, computed))


def _can_decompose(node: fx.Node) -> bool:
    gives_tensors = any(map(torch.is_tensor, as_list(fake_of(node))))
    return gives_tensors and not draws_numbers(node) and _fits(node)


def _fits(node: fx.Node) -> bool:
    """Whether TensorRT can hold what the node reads and gives."""
    fakes = [fake for x in (node, *node.all_input_nodes) for fake in as_list(fake_of(x))]
    tensors = [fake for fake in fakes if isinstance(fake, torch.Tensor)]
    fit = all(x.dtype in TRT_DTYPES and x.dim() <= MAX_RANK for x in tensors)
    return fit and not depends_on_data(fakes)


def _is_dynamic(node: fx.Node) -> bool:
    values = value_of([fake_of(x) for x in (node, *node.all_input_nodes)])
    return has_symbolic_argument(node) or any(map(symbols_in, values.expressions()))


def _used(node: fx.Node) -> frozenset[Any] | None:
    is_tuple = isinstance(fake_of(node), list | tuple)
    return frozenset(user.args[1] for user in node.users) if is_tuple else None


def _match_results(recipe: Program, node: fx.Node) -> None:
    """Keep the results that are read, and make each what the op gives."""
    used, fake = _used(node), fake_of(node)
    wanted = [fake] if used is None else [x if i in used else None for i, x in enumerate(fake)]
    results: Any = recipe.output.args
    with recipe.graph.inserting_before(recipe.output):
        recipe.output.args = tuple(
            None if like is None else _matched(recipe, result, like, may_alias(node.target))
            for result, like in zip(results, wanted, strict=True)
        )


def _matched(recipe: Program, result: fx.Node, like: Any, is_view: bool) -> fx.Node:
    if not same_shape(fake_of(result).shape, recipe.fakes.fake(value_of(like)).shape):
        raise Untraceable("it gives another shape")
    result = cast(recipe, result, like.dtype)
    return result if is_view or owner_of(result).op != "placeholder" else clone(recipe, result)


def _follow(program: Program, recipe: Program, node: fx.Node) -> Replacement:
    def own(fake: Any) -> Any:
        return program.fakes.fake(value_of(fake))

    def copy(step: fx.Node, args: Any, kwargs: Any) -> fx.Node:
        args, kwargs = fx.node.map_aggregate(
            (args, kwargs), lambda x: own(x) if isinstance(x, SYMBOLIC) else x
        )
        return program.add(step.target, args, dict(kwargs), own(fake_of(step)))  # type: ignore[arg-type]

    results = inline(program, recipe, node.all_input_nodes, copy)
    return results[0] if _used(node) is None else results


@contextmanager
def _quietly() -> Iterator[None]:
    """torch warns of deprecations in its own decompositions, and logs each error that it raises."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
