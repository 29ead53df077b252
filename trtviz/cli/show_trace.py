"""``trtviz show --trace``: one node's way from its source line, through each pass, to its block."""

from collections.abc import Iterator, Sequence
from typing import Any

from compiler.base.errors import InputError, did_you_mean
from compiler.graph.bodies import inner_ops
from compiler.graph.diff import node_line
from compiler.graph.lowered import LoweredModel
from compiler.graph.snapshot import Node
from compiler.graph.trace import TraceStep, relatives, trace
from compiler.partition.result import Partition
from trtviz.cli.call import Call
from trtviz.cli.report_data import node_data, placed_data


def show_trace(call: Call, name: str) -> None:
    if call.arguments.view_only or call.arguments.diff or call.arguments.output:
        raise InputError("--trace does not go with --view-only, --diff or -o. Drop one.")
    lowering = call.session.lowering_so_far(call.progress)
    partition = None if lowering.failure else call.session.partition(progress=call.progress)
    node = _node_named(lowering, name)
    if node.name != name:
        call.warn(f"{name} is within {node.name}, so this is the trace of {node.name}.")
    named = call.session.sizes().node
    steps = [
        step._replace(nodes=step.nodes and list(map(named, step.nodes)))
        for step in trace(node, lowering.stages)
    ]
    placed = list(map(named, relatives(node, partition.snapshot.ops))) if partition else []
    data = {
        "node": node_data(named(node)),
        "trace": list(map(_step_data, steps)),
        "partitioned": [placed_data(each, partition) for each in placed if partition],
    }
    lines = [*_source_lines(node), *(line for step in steps for line in _step_lines(step))]
    call.answer(data, [*lines, *(_place_lines(placed, partition) if partition else ())])


def _node_named(lowering: LoweredModel, name: str) -> Node:
    """As in the last stage that has it, which is where messages take their names from."""
    graphs = [stage.snapshot for stage in reversed(lowering.stages)]
    for graph in graphs:
        if name in graph:
            return graph[name]
    for holder in (node for graph in graphs for node in graph.ops):
        if any(inner.name == name for inner in inner_ops(holder)):
            return holder
    hint = did_you_mean(name, [*graphs[0].by_name, *graphs[-1].by_name])
    raise InputError(f"No stage has a node {name!r}.{hint or ' `trtviz show` lists them.'}")


def _step_data(step: TraceStep) -> dict[str, Any]:
    described = [{**node_data(node), "call": node.call} for node in step.nodes or ()]
    nodes = None if step.nodes is None else described
    return {"stage": step.stage, "nodes": nodes, "left_alone": step.left_alone}


def _source_lines(node: Node) -> Iterator[str]:
    source = node.origin.source
    yield f"# {node.name}  {source or 'no source line'}  {node.origin.module}".rstrip()
    if source and source.code:
        yield f"#   {source.code}"


def _step_lines(step: TraceStep) -> Iterator[str]:
    yield from ("", step.stage)
    if step.nodes == []:
        yield "  Removed."
    for node in step.nodes or ():
        yield f"  {node_line(node)}" + (f"  # {node.note}" if node.note else "")
    yield from (f"  Left {name} alone: {why}" for name, why in step.left_alone.items())


def _place_lines(nodes: Sequence[Node], partition: Partition) -> Iterator[str]:
    yield from ("", "partitioned") if nodes else ()
    for node in nodes:
        reason = partition.reasons.get(node.name)
        why = f". {reason.message} {reason.remedy}" if reason else ""
        yield f"  {node.name}: {partition.block_of[node.name].name}{why}"
