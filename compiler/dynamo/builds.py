"""Compiling a captured graph for the weights and the sizes of one call."""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import torch
from torch import fx

from compiler.base.errors import InputError, TrtvizError
from compiler.device.gpus import pick_runner
from compiler.dynamo.aliases import NeedsPyTorch
from compiler.dynamo.captured import CapturedGraph, Export
from compiler.dynamo.options import GraphSettings
from compiler.program.contract import InputContract
from compiler.program.exporting import cause_of
from compiler.program.load import written_sources
from compiler.program.ops import draws_numbers
from compiler.program.private_dynamo import traced_value, upper_bound
from compiler.program.program import Body, Program
from compiler.pt2.graph_folder import graph_file
from compiler.pt2.memory_archive import MemoryArchive
from compiler.runtime.module import CompiledModule
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble, warn_once_of_emulating
from compiler.worker.checking.check import can_check
from compiler.worker.loaded_model import LoadedModel


class Fit(NamedTuple):
    """The calls that one export of a graph is right for."""

    inputs: tuple[int, ...]
    """The position of each of its inputs among the graph's arguments."""
    floats: dict[int, str]
    """The floats that it has built in, by position, as text: NaN is not equal to itself."""
    contract: InputContract

    def named(self) -> dict[str, int]:
        """The positions of ``inputs`` by their names."""
        return {node.name: position for node, position in zip(self.contract.inputs, self.inputs)}

    def takes(self, values: Sequence[Any]) -> bool:
        try:
            self.contract.check([values[position] for position in self.inputs])
        except InputError:
            return False
        return all(repr(values[n].item()) == text for n, text in self.floats.items())


class Prepared(NamedTuple):
    """A graph that is exported and loaded, and not yet lowered."""

    archive: MemoryArchive
    model: LoadedModel
    settings: Settings
    fit: Fit
    written: frozenset[int]
    """The positions of the arguments that it writes."""
    is_random: bool
    notes: list[str]


class Build(NamedTuple):
    module: CompiledModule
    fit: Fit


def prepare(
    graph: CapturedGraph,
    values: Sequence[Any],
    fixed: Collection[int],
    settings: Settings,
    number: int,
) -> Prepared:
    """With dynamic sizes where export can follow them, and otherwise for this call's alone."""
    if any(_has_symbols(traced_value(node)) for node in graph.arguments):
        try:
            prepared = _prepare(graph, values, fixed, settings, number, dynamic=True)
            # The warning is of a guard that cannot be checked, and a call might break it.
            if prepared.fit.takes(values) and not prepared.model.exported.warnings:
                return prepared
        except NeedsPyTorch:
            pass
    return _prepare(graph, values, fixed, settings, number, dynamic=False)


def build(prepared: Prepared, warn: Callable[[str], None]) -> Build:
    model, settings = prepared.model, prepared.settings
    with closing(prepared.archive), model.own_modes():
        partition = model.partition(settings)
        for warning in (*prepared.notes, *(partition.warnings if partition.blocks else ())):
            warn(warning.replace("in this model", "in this graph"))
        runner = pick_runner(settings)
        module = assemble(model, partition, runner, check=can_check(settings))
    if runner == "emulator" and settings.runner != "emulator":
        warn_once_of_emulating()
    return Build(module, prepared.fit)


def _prepare(
    graph: CapturedGraph,
    values: Sequence[Any],
    fixed: Collection[int],
    settings: Settings,
    number: int,
    dynamic: bool,
) -> Prepared:
    try:
        export = graph.export(graph_file(number), values, fixed, dynamic)
        archive = export.program.archive()
    except Exception as error:
        raise NeedsPyTorch(f"torch cannot export it ({cause_of(error)})") from error
    model = LoadedModel(archive, settings)
    narrower = GraphSettings(model, number)
    with model.own_modes():
        settings = narrower.narrow(settings, _limits(graph, export, model))
        try:
            program = model.exported_program(settings)
        except TrtvizError as error:
            raise NeedsPyTorch(f"trtviz cannot load it ({str(error).rstrip('.')})") from error
    floats = {n: repr(values[n].item()) for n in graph.floats if n in fixed}
    contract = InputContract(
        model.exported.snapshot, model.exported.signature, model.ranges(settings)
    )
    fit, written = Fit(export.inputs, floats, contract), _written(export, program)
    return Prepared(archive, model, settings, fit, written, _is_random(program), narrower.notes)


def _has_symbols(fake: Any) -> bool:
    return any(isinstance(size, torch.SymInt) for size in getattr(fake, "shape", [fake]))


def _limits(graph: CapturedGraph, export: Export, model: LoadedModel) -> dict[str, int]:
    names = (node.name for node in model.exported.snapshot.nodes if node.kind == "input")
    return {
        f"{name}.{axis}": limit
        for name, position in zip(names, export.inputs)
        for axis, size in enumerate(getattr(traced_value(graph.arguments[position]), "shape", ()))
        if isinstance(size, torch.SymInt) and (limit := upper_bound(size))
    }


def _written(export: Export, program: Program) -> frozenset[int]:
    inputs = [node for node in program.placeholders if "weight" not in node.meta]

    def position(node: fx.Node) -> int | None:
        if node in inputs:
            return export.inputs[inputs.index(node)]
        return export.weights.get(node.meta["stored"].args[0])  # None for a literal in the code

    return frozenset(n for n in map(position, written_sources(program)) if n is not None)


def _is_random(program: Program) -> bool:
    arguments: list[Any] = [argument for node in program.ops for argument in node.args]
    bodies = (argument.program for argument in arguments if isinstance(argument, Body))
    return any(map(draws_numbers, program.ops)) or any(map(_is_random, bodies))
