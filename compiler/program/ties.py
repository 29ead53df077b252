"""Running eager PyTorch so that it breaks ties and near ties as the compiled model did.

All that follows from a tie, such as the boxes that tied scores select, can then be compared as
usual. A choice that is not fair, in the sense of ``choices``, is not followed, and so still shows.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import fx

from compiler.graph.snapshot import GETITEM, Node, Ref, Snapshot
from compiler.program.choices import (
    CASTS,
    POOLINGS,
    QUOTIENTS,
    RANKINGS,
    ROUNDINGS,
    THRESHOLDS,
    Positions,
    base_op,
)
from compiler.program.compare import Tolerance, within_tolerance
from compiler.program.interpret import Outcome, Values
from compiler.program.ops import arguments, op_name
from compiler.program.rehearsal import Rehearsing
from compiler.program.tipped_levels import (
    Rounded,
    chooses_zero_points,
    follow_levels,
    rounding_nodes,
    rounds_to_levels,
)

HALF_A_STEP = 0.5
"""A value that moved further before it was rounded is off, however large it is."""


class Choice(NamedTuple):
    """A lowered node that chooses."""

    node: Node
    result: str
    """The node that holds what it chose."""
    operands: dict[int, Node]
    """Its tensor arguments, by position."""


def choices_in(lowered: Snapshot) -> dict[str, Choice]:
    """By name, which a lowered node shares with the exported one that it stands for."""
    found = {}
    for node in lowered.ops:
        read = {i: lowered[arg.name] for i, arg in enumerate(node.args) if isinstance(arg, Ref)}
        operands = {i: source for i, source in read.items() if source.value.kind == "tensor"}
        if 0 in operands and (result := _result_of(lowered, node, operands[0])):
            found[node.name] = Choice(node, result, operands)
    for node, x in rounding_nodes(lowered):
        found[node.name] = Choice(node, node.name, {0: x} if x else {})
    return found


def names_to_watch(choices: Mapping[str, Choice]) -> list[str]:
    """The lowered nodes whose values in the compiled model ``TieFollower`` needs."""
    names: list[str] = []
    for choice in choices.values():
        names += [node.name for node in choice.operands.values() if node.kind == "op"]
        names.append(choice.result)
    return list(dict.fromkeys(names))


def _result_of(lowered: Snapshot, node: Node, operand: Node) -> str:
    """Empty if the node chooses nothing."""
    op, gives_integers = base_op(node.op), "int" in node.value.dtype
    if op in RANKINGS or op in POOLINGS:
        if node.value.kind == "tensor":
            return node.name if op.startswith("arg") else ""
        items = (lowered[name] for name in lowered.users[node.name])
        return next((item.name for item in items if item.op == GETITEM and item.args[1] == 1), "")
    divides = op == "floor_divide" or (op == "div" and dict(node.kwargs).get("rounding_mode"))
    jumps = op in THRESHOLDS or op in ROUNDINGS or divides or (op in CASTS and gives_integers)
    return node.name if jumps and "float" in operand.value.dtype else ""


class TieFollower(Rehearsing):
    """Runs the exported program. ``seen`` has the compiled model's values of ``names_to_watch``."""

    def __init__(
        self,
        device: torch.device,
        choices: Mapping[str, Choice],
        seen: Mapping[str, Any],
        tolerance: Tolerance,
    ) -> None:
        super().__init__(device)
        self._choices, self._seen, self._tolerance = choices, seen, tolerance
        self.followed: list[str] = []
        """The nodes at which it chose otherwise than eager PyTorch does."""
        self.tipped: list[str] = []
        """Those of them that quantize."""
        self.revealed: Outcome | None = None
        """The compiled model's outcome in the run that ``seen`` is from, if that is known."""

    def evaluate(self, node: fx.Node, values: Values) -> Any:
        if rounds_to_levels(node) or chooses_zero_points(node):
            return self._follow_levels(node, values)
        choice = self._choices.get(node.name)
        if choice is None or choice.result not in self._seen or not _stands_for(choice, node):
            return super().evaluate(node, values)
        eager: Values = {}
        compiled: Values = {}
        for position, operand in choice.operands.items():
            source: Any = node.args[position]
            eager[source] = self.copy(self.read(source, values))  # the op may write to it
            seen = self._seen.get(operand.name, eager[source])
            compiled[source] = self.copy(seen).to(getattr(torch, operand.value.dtype))
        result = super().evaluate(node, values)
        chosen = self.copy(self._seen[choice.result])
        are_alike = all(eager[source].shape == compiled[source].shape for source in eager)
        if are_alike and _differs(_chosen_in(result), chosen):
            right = _chosen_in(self._evaluate_on(node, values, compiled))
            is_step = base_op(choice.node.op) not in {*RANKINGS, *POOLINGS}
            follow = self._follow_step if is_step else self._follow_positions
            if follow(node, _Runs(eager, compiled, result, chosen, right)):
                self.followed.append(node.name)
        return result

    def read(self, node: Any, values: Values) -> Any:
        return values[node] if node in values else super().read(node, values)

    def _evaluate_on(self, node: fx.Node, values: Values, operands: Values) -> Any:
        copies = {source: self.copy(value) for source, value in operands.items()}
        return super().evaluate(node, values | copies)

    def _follow_levels(self, node: fx.Node, values: Values) -> Any:
        result, holder, source = super().evaluate(node, values), node, node.all_input_nodes[0]
        if chooses_zero_points(node):
            holder = next((user for user in node.users if user.args[1] == 1), node)
        if holder.name not in self._choices or holder.name not in self._seen:
            return result

        def quantize(x: torch.Tensor) -> torch.Tensor:
            return _chosen_in(self._evaluate_on(node, values, {source: x}))

        names = (holder.name, *(x.name for x in self._choices[holder.name].operands.values()))
        theirs = Rounded(*(self.copy(self._seen.get(name)) for name in names))
        x = self.read(source, values)
        if follow_levels(quantize, x, _chosen_in(result), theirs, self._tolerance):
            self.followed.append(node.name)
            self.tipped.append(node.name)
        return result

    def _follow_positions(self, node: fx.Node, runs: "_Runs") -> bool:
        positions = Positions(base_op(op_name(node.target)), arguments(node))
        source: Any = node.args[0]
        scores, theirs, own = runs.eager[source], runs.compiled[source], _chosen_in(runs.result)
        if not positions.are_right(theirs, runs.chosen, runs.right):
            return False
        is_close, differs = self._close(scores, theirs), own != runs.chosen
        if not all(positions.pick(is_close, side)[differs].all() for side in (own, runs.chosen)):
            return False
        own.copy_(runs.chosen)
        if own is not runs.result:
            runs.result[0].copy_(positions.pick(scores, runs.chosen))
        return True

    def _follow_step(self, node: fx.Node, runs: "_Runs") -> bool:
        op, differs = base_op(op_name(node.target)), _unequal(runs.result, runs.chosen)
        is_fair = ~_unequal(runs.chosen, runs.right)
        for source, eager in runs.eager.items():
            is_fair &= self._close(eager, runs.compiled[source])
            if op in ROUNDINGS or op in CASTS:
                is_fair &= (eager - runs.compiled[source]).abs() <= HALF_A_STEP
        if op in QUOTIENTS:
            is_fair &= (runs.result - runs.chosen).abs() <= 1
        if not is_fair[differs].all():
            return False
        runs.result.copy_(runs.chosen)
        return True

    def _close(self, eager: torch.Tensor, compiled: torch.Tensor) -> torch.Tensor:
        if not eager.is_floating_point():
            return eager == compiled
        return within_tolerance(eager.cpu(), compiled.cpu(), self._tolerance).to(self.device)


class _Runs(NamedTuple):
    """One node in both models. Following a choice writes it into ``result``."""

    eager: Values
    compiled: Values
    """The operands in each model."""
    result: Any
    """Eager's."""
    chosen: torch.Tensor
    """What the compiled model chose."""
    right: torch.Tensor
    """What PyTorch chooses, given the compiled model's operands."""


def _stands_for(choice: Choice, node: fx.Node) -> bool:
    """A pass may have put another op under the exported node's name."""
    ops = {base_op(choice.node.op), base_op(op_name(node.target))}
    sources = {position for position, arg in enumerate(node.args) if isinstance(arg, fx.Node)}
    return (len(ops) == 1 or ops <= CASTS or ops <= QUOTIENTS) and sources >= choice.operands.keys()


def _chosen_in(result: Any) -> Any:
    return result if isinstance(result, torch.Tensor) else result[1]


def _differs(own: torch.Tensor, chosen: torch.Tensor) -> bool:
    """Results of different shapes have nothing to do with a tie."""
    return own.shape == chosen.shape and bool(_unequal(own, chosen).any())


def _unequal(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (first != second) & ~(first.isnan() & second.isnan())
