"""The job behind ``trtviz scaffold``."""

import io
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx

from compiler.base.errors import InputError
from compiler.convert.support.judge import unfit_reason
from compiler.device.gpus import device_of, pick_runner
from compiler.graph.bodies import every_graph
from compiler.graph.breaks import GRAPH_BREAK
from compiler.graph.size_names import SizeNames
from compiler.graph.snapshot import Snapshot, short_op
from compiler.lowering.rewriting.body_inputs import Recording
from compiler.program.bodies import bodies_of, holders_in
from compiler.program.fakes import value_of
from compiler.program.interpret import Interpreter
from compiler.program.ops import OnCopies, draws_numbers, mutates, op_name
from compiler.program.private import parameters
from compiler.program.program import Body, Program, fake_of, signature, weight_of
from compiler.protocol.progress import Progress, Step
from compiler.protocol.requests import Skeleton
from compiler.settings.options import Settings
from compiler.worker.jobs.scaffold.converter_file import converter_text
from compiler.worker.jobs.scaffold.source_text import identifier
from compiler.worker.jobs.scaffold.testing_file import Case, text_of_test
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.cases import is_zeros
from compiler.worker.verifying.runs import watched_run

MOST_CASES = 8


def scaffold(
    model: LoadedModel, progress: Progress, settings: Settings, names: tuple[str, ...], folder: Path
) -> Skeleton:
    lowered = model.lowered(settings, progress)
    programs = [lowered.program, *(body.program for body in _bodies_in(lowered.program))]
    known = {node.name: node for program in programs for node in program.ops}
    convertible = _convertible([known[name] for name in names], lowered.lowering.lowered)
    distinct = list({_likeness(node): node for node in reversed(convertible)}.values())
    nodes = sorted(distinct, key=convertible.index)[:MOST_CASES]
    progress(Step("Running the model, for the op's real arguments"))
    values, ranges = _real_values(model, settings, lowered.program, nodes), model.ranges(settings)
    cases: list[Case] = []
    calls: dict[Any, list[fx.Node]] = {}
    for node in nodes:
        name = identifier(f"test_{node.name}", [case.name for case in cases])
        cases.append(Case(name, node, values[node], ranges))
        calls.setdefault(node.target, []).append(node)
    module = identifier(f"{short_op(op_name(nodes[0].target)).strip('_')}_converter")
    stored, content = f"test_{module}.pt", io.BytesIO()
    torch.save({key: x for case in cases for key, x in case.tensors.items()}, content)
    sizes = SizeNames(model.exported.symbols, settings.size_names)
    files = {
        f"{module}.py": converter_text(calls, sizes).encode(),
        f"test_{module}.py": text_of_test(cases, module, stored, settings.imports, folder).encode(),
        stored: content.getvalue(),
    }
    return Skeleton(files, tuple(node.name for node in nodes), len(distinct) - len(nodes))


def _convertible(nodes: Sequence[fx.Node], graph: Snapshot) -> list[fx.Node]:
    """Raises if no converter could take any of them."""
    obstacles = {node: _obstacle(node, graph) for node in nodes}
    if found := [node for node, obstacle in obstacles.items() if not obstacle]:
        return found
    first = nodes[0]
    raise InputError(
        f"No converter can take {first.name} ({op_name(first.target)}). {obstacles[first]}"
    )


def _obstacle(node: fx.Node, graph: Snapshot) -> str:
    if op_name(node.target) == GRAPH_BREAK:
        return "It is a graph break, and no op. `trtviz advise` says what to do about it."
    if isinstance(node.target, OnCopies) or mutates(node.target):
        return "It writes to its arguments. Make the op return new tensors instead."
    if parameters(node.target) is None:
        return "It is no operator with a schema. `trtviz advise` says what to do about it."
    if draws_numbers(node):
        return "It draws random numbers. Pass those in as an input."
    if fake_of(node) is None or not node.users:
        return "It has no result that the model reads. Take it out of the model."
    holding = next(p for p in every_graph(graph) if node.name in p and p[node.name].kind == "op")
    reason = unfit_reason(holding[node.name], holding)
    return f"{reason.message} {reason.remedy}" if reason else ""


def _likeness(node: fx.Node) -> Hashable:
    """Calls that a converter cannot tell apart need only one test."""
    given = node.args, tuple(node.kwargs.items())
    typed = signature(given, lambda source: (value_of(fake_of(source)), bool(weight_of(source))))
    is_tuple = isinstance(fake_of(node), tuple | list)
    return node.target, typed, is_tuple and frozenset(user.args[1] for user in node.users)


def _real_values(
    model: LoadedModel, settings: Settings, program: Program, nodes: Sequence[fx.Node]
) -> dict[fx.Node, dict[str, Any]]:
    """Made-up values could be outside the op's domain: indices, sorted rows, definite matrices."""
    inputs = model.tested_batch(settings).values
    if not settings.inputs and is_zeros(inputs):  # on which many wrong converters would be right
        sets = model.input_sets(settings)
        inputs = next(sets.batches([sets.typical(model.ranges(settings))])).values
    recording = Recording(device_of(pick_runner(settings)))
    found = _arguments(recording, program, inputs, nodes)
    for body in _bodies_in(program):
        operands = next(iter(recording.calls[body]), recording.offered.get(body))
        if operands is not None and any(node.graph is body.program.graph for node in nodes):
            found |= _arguments(recording, body.program, list(operands), nodes)
    if missed := [node.name for node in nodes if node not in found]:
        raise InputError(f"The inputs never reach {missed[0]}. Give some that do, with --inputs.")
    return found


def _arguments(
    interpreter: Interpreter, program: Program, inputs: list[Any], nodes: Sequence[fx.Node]
) -> dict[fx.Node, dict[str, Any]]:
    """What those of the nodes that are in this graph read. Names hold only within a graph."""
    own = [node for node in nodes if node.graph is program.graph]
    sources = {source for node in own for source in node.all_input_nodes}
    _, values = watched_run(interpreter, program, inputs, {source.name for source in sources})
    weights = {source.name: weight_of(source) for source in sources}
    values |= {name: weight.tensor() for name, weight in weights.items() if weight}
    return dict.fromkeys(own, values)


def _bodies_in(program: Program) -> Iterator[Body]:
    """Those of its branches and loops, each before the ones within it."""
    for holder in holders_in(program):
        for body in bodies_of(holder):
            yield body
            yield from _bodies_in(body.program)
