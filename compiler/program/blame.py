"""Finding the node that a pass was working on when it raised an error.

Nobody writes a pass with this in mind, so the node is read from the variables of the traceback's
frames. Not just any variable will do: after a loop has ended, its variable still holds a node.
"""

import ast
import inspect
import linecache
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from types import FrameType
from typing import NamedTuple

from torch import fx

from compiler.base.errors import CheckFailed, InputError, TrtvizError, first_line
from compiler.graph.bodies import inner_ops
from compiler.graph.lowered import FailedPass
from compiler.graph.snapshot import Node

GENERATED = "<eval_with_key>"
"""How the file name of a graph module's ``forward`` starts."""
Loop = ast.For | ast.While


class _Place(NamedTuple):
    frame: FrameType
    line: int


def blame(
    name: str, error: BaseException, locate: Callable[[fx.Node], Node | None]
) -> FailedPass | None:
    """``locate`` describes a node of the pass's graph, or gives None for one of another graph.

    There is no failed pass if the work was cancelled, or if bad input is not about a node.
    """
    node = _likeliest(filter(None, map(locate, _suspects(error))))
    is_refusal = isinstance(error, InputError)
    if isinstance(error, TrtvizError) and not (
        isinstance(error, CheckFailed) or (is_refusal and node)
    ):
        return None
    frame, line = _places(error)[-1]
    raised_at = "" if isinstance(error, TrtvizError) else f"{frame.f_code.co_filename}:{line}"
    return FailedPass(name, node, None, first_line(error), raised_at, is_refusal=is_refusal)


def points_to_no_node(error: BaseException, graph: fx.Graph) -> bool:
    """Whether a pass on ``graph`` broke over something else than one of its nodes."""
    is_verdict = isinstance(error, TrtvizError)
    return not (is_verdict or any(node.graph is graph for node in _suspects(error)))


def naming_inner_node(failure: FailedPass, error: BaseException, holder: Node | None) -> FailedPass:
    """For a failure in a body, ``holder`` is the node at fault, and the message names the inner."""
    inner = {node.name: node for node in inner_ops(holder)} if holder else {}
    suspects = [inner[node.name] for node in _suspects(error) if node.name in inner]
    if not suspects:
        return failure
    node = min(suspects, key=lambda n: n.holds_bodies)  # a holder is only on the way to the node
    place = f"at {node.name}, {node.op}, within {failure.node}"
    return failure._replace(message=f"{failure.message} ({place})")


def _likeliest(suspects: Iterable[Node]) -> str | None:
    """Arithmetic on sizes that export itself added has no line in the model, so it comes last."""
    first = None
    for node in suspects:
        if node.origin.source or node.kind != "op" or node.value.kind in ("tensor", "tuple"):
            return node.name
        first = first or node.name
    return first


def _suspects(error: BaseException) -> Iterator[fx.Node]:
    """The likeliest first. Outer frames lead, since inner ones work on that node's arguments."""
    places = [(place, held) for place in _places(error) if (held := _nodes_held(place))]
    found = [
        held[name]
        for variables in (_looped_over, _in_use)
        for place, held in places
        for name in variables(place)
        if name in held
    ]
    # But a pass that goes through that node's neighbours has choked on the one that it had reached.
    for place, held in reversed(places):
        named = {name for name in _in_statement(place) if name in held}
        if len(named) == 1 and named <= set(_looped_over(place)):
            node = held[named.pop()]
            if node.op == "call_function" and node.graph is found[0].graph:
                yield node
    yield from found


def _places(error: BaseException) -> list[_Place]:
    """From the outermost frame inwards, and on into the error that caused this one."""
    places: list[_Place] = []
    seen, link = set(), error
    while id(link) not in seen:
        seen.add(id(link))
        places += map(_Place._make, traceback.walk_tb(link.__traceback__))
        link = link.__cause__ or link
    return places


def _nodes_held(place: _Place) -> dict[str, fx.Node]:
    variables = place.frame.f_locals
    if place.frame.f_code.co_filename.startswith(GENERATED):
        # Each line of that code assigns one node's value to the node's name.
        graph = getattr(variables.get("self"), "graph", None)
        return {node.name: node for node in graph.nodes} if graph else {}
    # Not isinstance, which runs the __class__ property of whatever lazy object is lying about.
    return {name: value for name, value in variables.items() if type(value) is fx.Node}


def _looped_over(place: _Place) -> Iterator[str]:
    """The variables that the loops around the line have set, in their present round."""
    loops = [s for s in _statements_around(place) if isinstance(s, Loop)]
    loops = [loop for loop in loops if loop.body[0].lineno <= place.line <= _end(loop.body[-1])]
    for loop in loops:
        if isinstance(loop, ast.For):
            yield from _names(loop.target)
    for loop in loops:
        for statement in loop.body:
            if isinstance(statement, ast.Assign | ast.AnnAssign) and _end(statement) < place.line:
                yield from _names(statement, ast.Store)


def _in_use(place: _Place) -> Iterator[str]:
    """The function's parameters, and the variables that the failing statement names."""
    yield from inspect.getargs(place.frame.f_code).args
    has_source = bool(_statements_around(place))
    yield from _in_statement(place) if has_source else place.frame.f_locals


def _in_statement(place: _Place) -> Iterator[str]:
    for statement in _statements_around(place)[-1:]:
        for part in ast.iter_child_nodes(statement):
            if not isinstance(part, ast.stmt):  # of an ``if`` or a loop, only the head
                yield from _names(part)


def _statements_around(place: _Place) -> list[ast.stmt]:
    """From the outermost to the one that failed."""
    source = "".join(linecache.getlines(place.frame.f_code.co_filename, place.frame.f_globals))
    return [found for found in _statements(source) if found.lineno <= place.line <= _end(found)]


@lru_cache(maxsize=16)
def _statements(source: str) -> list[ast.stmt]:
    try:
        return [found for found in ast.walk(ast.parse(source)) if isinstance(found, ast.stmt)]
    except (SyntaxError, ValueError):  # the file was edited after it was imported
        return []


def _names(tree: ast.AST, use: type[ast.expr_context] = ast.expr_context) -> list[str]:
    names = (found for found in ast.walk(tree) if isinstance(found, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, use)]


def _end(statement: ast.stmt) -> int:
    return statement.end_lineno or statement.lineno
