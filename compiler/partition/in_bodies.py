"""Applying the rules that keep a node in PyTorch to the nodes within branches and loops."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from compiler.graph.bodies import bodies_within, held_back_by
from compiler.graph.lowered import LoweredModel, Reason, Stage
from compiler.graph.snapshot import Node
from compiler.settings.options import Settings

Findings = Iterator[tuple[Node, Reason]]
Rule = Callable[[LoweredModel, Settings], Findings]


def with_bodies(rule: Rule) -> Rule:
    """What the rule finds in a body, it finds of the node that holds it. It may read no verdict."""

    def deep(lowering: LoweredModel, settings: Settings) -> Findings:
        yield from rule(lowering, settings)
        for holder in lowering.lowered.holders:
            for body in bodies_within(holder):
                within = replace(lowering, stages=(lowering.stages[0], Stage(body.name, body)))
                for node, reason in rule(within, settings):
                    yield holder, held_back_by(holder, node, reason)

    return deep
