"""A lowering that a pass has stopped: the stages so far, with the node at fault marked."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePath

from compiler.base.errors import CheckFailed, InputError
from compiler.graph.lowered import FailedPass, LoweredModel, Stage
from compiler.graph.origin import Frame
from compiler.graph.snapshot import Node, Snapshot

FAILED = "failed"
"""What the note of the failed stage starts with, and that of its node."""


class PassFailed(CheckFailed):
    """A pass stopped the lowering. ``lowering`` has the stages up to it."""

    def __init__(self, lowering: LoweredModel) -> None:
        assert lowering.failure is not None
        self.lowering, self.failure = lowering, lowering.failure
        super().__init__(f"{failure_sentence(self.failure)} {self.failure.remedy}".strip())

    def __reduce__(self) -> tuple[type, tuple[LoweredModel]]:
        return type(self), (self.lowering,)


class PassRefused(PassFailed, InputError):
    """The pass did not break: it declared a node of the model to be bad input."""


class PassIsFatal(CheckFailed):
    """Raised by a progress callback, to stop at a pass that is known to kill the process."""


def error_of(lowering: LoweredModel) -> PassFailed:
    is_refusal = lowering.failure and lowering.failure.is_refusal
    return PassRefused(lowering) if is_refusal else PassFailed(lowering)


def failure_sentence(failure: FailedPass) -> str:
    how = f" with {failure.message}" if failure.raised_at else f". {failure.message}"
    line = f" ({PurePath(failure.source).name})" if failure.source else ""
    place = f" It was at the node {failure.node}{line}." if failure.node else ""
    return f"The pass {failure.name} failed{how.rstrip('.')}.{place}"


def stopped(
    stages: Sequence[Stage], failure: FailedPass, half_done: Snapshot | None, seconds: float
) -> LoweredModel:
    """``stages`` and then that of the failed pass, whose node is given its source line here.

    That stage has the graph as the pass left it, if it can be drawn and still has the node.
    """
    before = graph = stages[-1].snapshot
    if half_done and _is_sound(half_done):
        has_lost_node = failure.node and failure.node not in half_done and failure.node in before
        graph = before if has_lost_node else half_done
    node = graph.by_name.get(failure.node or "")
    source = _source_of(node, graph) if node else None
    failure = failure._replace(node=node.name if node else None, source=source and str(source))
    marked = node and node._replace(note=f"{FAILED} here: {failure.message}")
    nodes = tuple(marked if marked and other is node else other for other in graph.nodes)
    note = f"{FAILED} at {node.name}" if node else FAILED
    last = Stage(failure.name, Snapshot(failure.name, nodes), True, seconds, note, valid=False)
    return LoweredModel((*stages, last), {}, "", failure=failure)


def reworded(lowering: LoweredModel, reword: Callable[[str], str]) -> LoweredModel:
    """A stopped lowering with its error's message changed, also on the node that it marks."""
    assert lowering.failure is not None
    failure, (*earlier, last) = lowering.failure, lowering.stages
    nodes = tuple(
        node._replace(note=reword(node.note)) if node.name == failure.node else node
        for node in last.snapshot.nodes
    )
    stages = (*earlier, last._replace(snapshot=Snapshot(last.name, nodes)))
    return replace(
        lowering, stages=stages, failure=failure._replace(message=reword(failure.message))
    )


def _source_of(node: Node, graph: Snapshot) -> Frame | None:
    """A node with no line in the model, such as a weight or a size, has its nearest reader's."""
    pending, seen = deque([node.name]), {node.name}
    while pending:
        name = pending.popleft()
        if source := graph[name].origin.source:
            return source
        pending += (user for user in graph.users[name] if user not in seen)
        seen.update(graph.users[name])
    return None


def _is_sound(graph: Snapshot) -> bool:
    """Whether it keeps the promises that every view relies on."""
    seen: set[str] = set()
    for node in graph.nodes:
        if node.name in seen or not seen.issuperset(node.inputs):
            return False
        seen.add(node.name)
    return bool(seen) and graph.output.kind == "output"
