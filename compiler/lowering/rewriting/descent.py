"""Running a pass on a graph, and then on the bodies of its branches and loops."""

from collections.abc import Callable
from functools import partial

from torch import fx

from compiler.base.errors import first_line
from compiler.graph.bodies import claim_name, every_op, renamed
from compiler.graph.snapshot import Snapshot
from compiler.lowering.rewriting.body_inputs import BodyInputs
from compiler.program.blame import points_to_no_node
from compiler.program.bodies import OpenBody, close_bodies, holders_in, open_bodies
from compiler.program.capture import SnapshotRecorder
from compiler.program.program import Program, is_erased

Apply = Callable[[Program], None]


def in_every_graph(program: Program, before: Snapshot, apply: Apply, is_ours: bool = True) -> None:
    """``before`` describes the program as it is now. What a body sees is measured on that."""
    _Descent(program, apply, is_ours).visit(program, before)


class _NotForBodies(Exception):
    """A user's pass raised in a body, but not at any of its nodes."""


class _Descent:
    def __init__(self, top: Program, apply: Apply, is_ours: bool) -> None:
        self.top, self.apply, self.is_ours = top, apply, is_ours
        self._taken: set[str] = set()

    def visit(self, program: Program, before: Snapshot) -> None:
        """The outer graph goes first, so that what it folds reaches the bodies as weights."""
        inputs = BodyInputs(program, before)
        self._apply(program)
        holders = holders_in(program)
        if holders and program is self.top:
            self._taken = {*program.by_name(), *(node.name for node in every_op(before))}
        for holder in holders:
            try:
                self._visit_bodies(program, holder, inputs)
            except _NotForBodies as error:
                left = f"The pass {program.current_pass} was not applied within {holder.name}"
                self._warn([f"{left}, where it raised {error}"])

    def _apply(self, program: Program) -> None:
        try:
            self.apply(program)
        except Exception as error:
            is_users_in_body = not self.is_ours and program is not self.top
            # Such a pass may look for nodes that only the whole model has.
            if is_users_in_body and points_to_no_node(error, program.graph):
                raise _NotForBodies(first_line(error)) from error
            raise

    def _visit_bodies(self, program: Program, holder: fx.Node, inputs: BodyInputs) -> None:
        bodies, graphs, changed = open_bodies(holder, program), [], False
        for body in bodies:
            body.exported_ops, body.current_pass = program.exported_ops, program.current_pass
            body.calibration = partial(inputs.calls, body)
            body.example_inputs = partial(inputs.example, body)
            recorder, weights = SnapshotRecorder(body), _weights(body)
            before = recorder.capture(body.snapshot.name)
            self.visit(body, before)
            after = recorder.capture(before.name)
            changed |= after.nodes is not before.nodes or _weights(body) != weights
            graphs.append(self._with_own_names(body, after))
            self._warn(body.warnings)
        if changed:
            close_bodies(program, bodies, graphs)
        # A trace follows the nodes of the model's own graph, so the holder speaks for its bodies.
        left = [
            pair for body in bodies for pair in body.left_alone.items() if not is_erased(pair[0])
        ]
        if left:
            program.leave(holder, " ".join(f"Inside it, {node.name}: {why}" for node, why in left))

    def _with_own_names(self, body: OpenBody, graph: Snapshot) -> Snapshot:
        """A pass names its nodes within one graph, and may choose a name that another has."""
        new = [node.name for node in graph.ops if node.name not in body.snapshot]
        held = {node.name for node in every_op(body.snapshot)}
        clashing = [name for name in new if name in self._taken and name not in held]
        self._taken.update(new)
        prefix = f"{body.holder.name}_{body.role}"
        return renamed(graph, {n: claim_name(f"{prefix}_{n}", self._taken) for n in clashing})

    def _warn(self, warnings: list[str]) -> None:
        self.top.warnings += [text for text in warnings if text not in self.top.warnings]


def _weights(program: Program) -> list[object]:
    return [node.meta.get("weight") for node in program.graph.nodes]
