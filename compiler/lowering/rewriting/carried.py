"""Which nodes in a body autocast must leave as they are, and why.

What a loop hands from trip to trip gathers rounding errors, and in fp16 a sum stops growing at
2048 times its term. If the loop's test reads such a value, the loop might never end.
"""

import math
from collections.abc import Iterable
from fnmatch import fnmatchcase

from torch import fx

from compiler.base.errors import TrtvizError
from compiler.graph.bodies import SCAN, WHILE_LOOP, inner_ops
from compiler.graph.snapshot import Snapshot, short_op
from compiler.partition.costs import MULTIPLY_ADDS
from compiler.partition.matching import OpMatcher
from compiler.program.bodies import OpenBody, holders_in
from compiler.program.capture import describe
from compiler.program.ops import op_name
from compiler.program.program import Program, is_op

DECIDES = "rounding could change when its loop ends"
CARRIED = "its loop would gather rounding errors from trip to trip"


def kept_in_body(program: Program) -> dict[fx.Node, str]:
    if not isinstance(program, OpenBody):
        return {}
    kept = _kept(program, measures=True)
    # A product rounds its operands and sums in fp32, and is what low precision is asked for.
    return {node: why for node, why in kept.items() if why != CARRIED or not _is_product(node)}


def is_elsewhere(program: Program, pattern: str) -> bool:
    """Whether a name that matches no node of this graph is for another graph to answer."""
    if isinstance(program, OpenBody):
        return True
    inner = (node for holder in holders_in(program) for node in inner_ops(describe(holder)))
    return any(fnmatchcase(name, pattern) for x in inner for name in (x.name, *x.origin.nodes))


def _kept(body: Program | None, measures: bool = False) -> dict[fx.Node, str]:
    if not isinstance(body, OpenBody):
        return {}
    inherited = _kept(body.outer).get(body.holder, "")
    if whole := _by_setting(body) or (inherited if inherited != CARRIED else ""):
        return dict.fromkeys(body.ops, whole)
    if is_op(body.holder, WHILE_LOOP) and body.role == "test":
        return dict.fromkeys(body.ops, DECIDES)
    if measures and not _has_inputs(body):
        return dict.fromkeys(body.ops, "calibration never runs it, so its values are unknown")
    carried = body.sources if inherited else body.sources[: _carried_count(body.holder)]
    return dict.fromkeys(_after(body, carried), CARRIED) | dict.fromkeys(_deciding(body), DECIDES)


def _by_setting(body: OpenBody) -> str:
    names = [body.holder.name, *(user.name for user in body.holder.users)]
    for pattern in body.settings.fp32_nodes:
        if any(fnmatchcase(name, pattern) for name in names):
            return f"{body.holder.name} matches fp32_nodes {pattern}"
    ops = OpMatcher(body.settings.fp32_ops).matches(describe(body.holder))
    return f"{body.holder.name} is in fp32_ops as {ops[0]}" if ops else ""


def _has_inputs(body: OpenBody) -> bool:
    if math.isinf(body.settings.max_output_threshold):
        return True  # nothing is to be measured
    try:
        return next(body.calibration(), None) is not None
    except TrtvizError:
        return True  # the model cannot run at all, which the top graph reports


def _carried_count(holder: fx.Node) -> int:
    place = {WHILE_LOOP: 2, SCAN: 1}.get(op_name(holder.target))
    return 0 if place is None else len(holder.args[place])  # type: ignore[arg-type]


def _after(body: OpenBody, sources: Iterable[fx.Node]) -> list[fx.Node]:
    found = dict.fromkeys(x for x in sources if x.op == "placeholder")
    for node in body.ops:
        if any(source in found for source in node.all_input_nodes):
            found[node] = None
    return list(found)


def _deciding(body: OpenBody) -> list[fx.Node]:
    """The nodes that a later test of the loop depends on."""
    if not is_op(body.holder, WHILE_LOOP):
        return []
    test: Snapshot = describe(body.holder).bodies[0]
    places = {source: place for place, source in enumerate(body.sources[: len(body.output.args)])}
    pending = [x for x, tested in zip(places, test.nodes) if test.users[tested.name]]
    found: dict[fx.Node, None] = {}
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            earlier = [body.output.args[places[node]]] if node in places else node.all_input_nodes
            pending += [source for source in earlier if isinstance(source, fx.Node)]
    return list(found)


def _is_product(node: fx.Node) -> bool:
    return short_op(op_name(node.target)) in MULTIPLY_ADDS
