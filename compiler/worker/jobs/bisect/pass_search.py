"""Finding the lowering pass that changed the model's results, and the nodes that it got wrong."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import fx

from compiler.base.errors import CheckFailed
from compiler.device.gpus import device_of
from compiler.graph.snapshot import GETITEM, Node
from compiler.lowering.driver import Observer, lower
from compiler.lowering.pipeline import PASSES, position
from compiler.program.capture import describe
from compiler.program.compare import Tolerance, compare
from compiler.program.fakes import value_of
from compiler.program.interpret import Outcome
from compiler.program.layouts import laid_out
from compiler.program.program import Program, weight_of
from compiler.program.rehearsal import Rehearsing
from compiler.program.tipped_levels import SteadyLevels, rounds_to_levels
from compiler.protocol.bisecting import Finding
from compiler.protocol.progress import Progress, Step
from compiler.runtime.tolerance import tolerance_for
from compiler.settings.options import Settings
from compiler.worker.jobs.bisect.eager import eager_run
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.judge import Judge
from compiler.worker.verifying.runs import exact_eager, watched_run


class _Found(Exception):
    """Ends a lowering that has nothing more to tell."""


class _Form(NamedTuple):
    """All that decides a node's result. A snapshot would miss a weight whose content changed."""

    call: str
    weights: tuple[object, ...]
    record: Node

    def computes_as(self, other: "_Form | None") -> bool:
        return other is not None and (self.call, self.weights) == (other.call, other.weights)


def failing_pass(model: LoadedModel, settings: Settings) -> Finding | None:
    """The pass that raises an error, if that is why lowering fails."""
    begun: list[str] = []
    try:
        _lower(model, settings, lambda when, name, program: begun.append(name))
    except CheckFailed as error:
        if begun:
            return _blame(begun[-1], Finding("convert", str(error), "build"))
    return None


def wrong_pass(model: LoadedModel, progress: Progress, settings: Settings, runner: str) -> Finding:
    search = _PassSearch(model, progress, settings, runner)
    _lower(model, settings, search.check)
    if not search.culprit:
        return Finding(runner=runner)
    _lower(model, settings, search.examine)
    finding = Finding("accuracy", search.message, runner=runner, named=search.wrong)
    return _blame(search.culprit, finding)


def _blame(name: str, finding: Finding) -> Finding:
    return finding._replace(pass_name=name, skippable=not PASSES[position(name)].required)


def _lower(model: LoadedModel, settings: Settings, observer: Observer) -> None:
    if not settings.abilities.has_observable_passes:
        return
    program = model.exported_program(settings.replace(validate_passes=False))
    with suppress(_Found):
        lower(program, model.exported.snapshot, observers=[observer])


class _PassSearch:
    """Two observers, for two lowerings: the first finds the pass, and the second its nodes."""

    def __init__(
        self, model: LoadedModel, progress: Progress, settings: Settings, runner: str
    ) -> None:
        self.progress, self.interpreter = progress, Rehearsing(device_of(runner))
        self.inputs = model.tested_batch(settings).values
        exported, eager = eager_run(model, settings, runner)
        self.tolerance = tolerance_for(model.lowered(settings).lowering.lowered, settings, runner)
        self.steady = SteadyLevels(self.tolerance, device_of(runner))
        if any(map(rounds_to_levels, exported.ops)):
            eager = self._run(exported)  # so that later runs know its levels
        self.judge = Judge(model.exported, exported, settings, self.tolerance)
        self.expected: Outcome | None = eager
        self.before: dict[str, _Form] = {}
        self.after: dict[str, _Form] = {}
        self.values: dict[str, Any] = {}
        self.culprit, self.message, self.wrong = "", "", tuple[str, ...]()

    def check(self, when: str, name: str, program: Program) -> None:
        lossy = PASSES[position(name)].lossy
        if when == "before":
            self.before = self.after or _forms(program)
            if self.expected is None and not lossy:
                self.expected = self._run(program)
            return
        self.after = _forms(program)
        if not self._rewritten():
            return
        if lossy:
            self.expected = None  # it is meant to change the results, so they are taken anew
        elif problem := self._problem(name, program):
            self.culprit, self.message = name, f"The pass {name} changed the results: {problem}"
            raise _Found

    def examine(self, when: str, name: str, program: Program) -> None:
        if name != self.culprit:
            return
        rewritten = self._rewritten()
        if when == "before":
            self.values = watched_run(self.interpreter, program, self.inputs, set(rewritten))[1]
            return
        wrong = list(self._gone_wrong(program)) or rewritten
        self.wrong = tuple({cause: None for node in wrong for cause in self._causes(node)})
        raise _Found

    def _rewritten(self) -> list[str]:
        return [
            name for name, form in self.after.items() if not form.computes_as(self.before.get(name))
        ]

    def _run(self, program: Program) -> Outcome:
        return watched_run(self.steady, program, self.inputs)[0]

    def _problem(self, name: str, program: Program) -> str:
        self.progress(Step(f"Checking the pass {name}"))
        assert self.expected is not None
        try:
            actual = self._run(program)
        except CheckFailed as error:
            return str(error)
        results = self.judge.compare(self.expected, actual)
        return next((f"the output {c.label} has {c}." for c in results if not c.passed), "")

    def _gone_wrong(self, program: Program) -> Iterator[str]:
        """Each rewritten node is put right before the next runs, so that none inherits an error."""
        values, given = dict[fx.Node, Any](), iter(self.inputs)
        for node in program.placeholders:
            first = node.meta["weight"].tensor() if "weight" in node.meta else next(given)
            values[node] = self.interpreter.copy(first)
        with torch.no_grad(), exact_eager():
            for node, order, expired in self.interpreter.schedule(program):
                try:
                    values[node] = laid_out(self.interpreter.evaluate(node, values), order)
                except CheckFailed:
                    yield node.name
                    return
                if _differs(self.values.get(node.name), values[node], self.tolerance):
                    values[node] = self.interpreter.copy(self.values[node.name])
                    yield node.name
                for source in expired:
                    values.pop(source, None)

    def _causes(self, name: str) -> Collection[str]:
        """A node that only got other inputs is not at fault: what came or went before it is."""
        new, old = self.after[name].record, self.before.get(name)
        if old is not None and old.record.op == new.op and old.record.origin == new.origin:
            came = [n for n in new.inputs if n in self.after and n not in self.before]
            went = [n for n in old.record.inputs if n in self.before and n not in self.after]
            if came or went:
                return came or went
        if new.kind == "output":
            return ()
        return new.inputs[:1] if new.op == GETITEM else [name]


def _forms(program: Program) -> dict[str, _Form]:
    forms = {}
    for node in (*program.ops, program.output):
        record, weights = describe(node), tuple(map(weight_of, node.all_input_nodes))
        forms[node.name] = _Form(record.call, weights, record)
    return forms


def _differs(expected: Any, actual: Any, tolerance: Tolerance) -> bool:
    if not isinstance(expected, torch.Tensor) or value_of(expected).type != value_of(actual).type:
        return False
    return not compare("", expected, actual, tolerance).passed
