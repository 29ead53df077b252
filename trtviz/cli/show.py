"""``trtviz show``."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from compiler.base.errors import InputError
from compiler.base.files import safe_filename, write_atomically
from compiler.base.outputs import FileKind, FolderKind, head, is_of_kind
from compiler.base.text import plural, printable
from compiler.graph.diff import diff, node_line, tally
from compiler.graph.size_names import long_sizes, shortened
from compiler.graph.snapshot import Node, Snapshot
from compiler.graph.stopped import failure_sentence
from compiler.partition.result import TORCH_PREFIX, Partition
from compiler.partition.stages import PARTITIONED
from trtviz.cli.call import Call, Parser
from trtviz.cli.report_data import node_data
from trtviz.cli.show_trace import show_trace

HEADING = re.compile(rb"# .+: [\d,]+ (nodes?|added, [\d,]+ removed, [\d,]+ changed)\n")
STAGE_FILE = FileKind("a stage as text", lambda path: HEADING.match(head(path)))
FIRST_FILE = "00_exported.txt"
"""The only name that is known before the model is lowered."""


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    parser.add_view_only()
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "--stage", metavar="NAME", help="a stage that --list names (default partitioned)"
    )
    which.add_argument(
        "--block", metavar="NAME", help="a block's subgraph; add .network for its layers"
    )
    which.add_argument("--all", action="store_true", help="every stage, one file each, in -o DIR")
    which.add_argument("--list", action="store_true", help="name the stages")
    which.add_argument(
        "--trace", metavar="NODE", help="what each pass made of a node, or why it left it alone"
    )
    parser.add_argument("--diff", action="store_true", help="what changed since the stage before")
    parser.add_argument("-o", "--output", type=Path, metavar="PATH", help="write here")
    parser.add_outputs(
        lambda call: {"output": _stage_folder([FIRST_FILE]) if call.arguments.all else STAGE_FILE}
    )


def run(call: Call) -> int:
    arguments = call.arguments
    if arguments.list:
        names = _stage_names(call)
        call.answer({"stages": names}, names)
    elif arguments.trace is not None:
        show_trace(call, arguments.trace)
    elif arguments.all:
        _write_all(call)
    elif arguments.output:
        _write(call, _chosen(call), arguments.output)
        call.answer({"files": [str(arguments.output)]}, [f"Wrote {arguments.output}."])
    else:
        name = _chosen(call)
        call.answer(_data(call, name) if arguments.json else {}, _lines(call, name))
    if call.session.is_lowered():
        call.warn(*call.session.partition().warnings)
    elif (stopped := call.session.stopped()) and stopped.failure:
        call.warn(f"{failure_sentence(stopped.failure)} The stages end there.")
        # What was asked for is there, unless that was the partition.
        asked = arguments.stage or arguments.list or arguments.all or arguments.trace
        return 0 if asked else 1
    return 0


def _stage_names(call: Call) -> list[str]:
    return ["exported"] if call.arguments.view_only else call.session.stage_names(call.progress)


def _chosen(call: Call) -> str:
    asked = call.arguments.stage or call.arguments.block
    if call.arguments.view_only:
        if asked not in (None, "exported"):
            raise InputError(f"--view-only has only the exported stage. Drop it to see {asked}.")
        return "exported"
    if call.arguments.block:
        call.session.partition(progress=call.progress).block(asked.partition(".")[0])
    if asked:
        return asked
    failure = call.session.lowering_so_far(call.progress).failure
    return failure.name if failure else PARTITIONED


def _write_all(call: Call) -> None:
    if not (folder := call.arguments.output):
        raise InputError("--all writes one file for each stage. Name a folder with -o DIR.")
    names = _stage_names(call)
    digits = max(len(str(len(names))), 2)
    paths = [folder / f"{i:0{digits}}_{safe_filename(name)}.txt" for i, name in enumerate(names)]
    call.check_output(folder, _stage_folder({path.name for path in paths}))
    for name, path in zip(names, paths):
        _write(call, name, path)
    call.answer(
        {"files": list(map(str, paths))}, [f"Wrote {plural(len(paths), 'stage')} to {folder}."]
    )


def _stage_folder(names: Collection[str]) -> FolderKind:
    def own_files(folder: Path) -> list[str]:
        return [name for name in names if is_of_kind(folder / name, STAGE_FILE)]

    return FolderKind("a stage", lambda name: name in names, own_files)


def _write(call: Call, name: str, path: Path) -> None:
    write_atomically(path, "".join(f"{printable(line)}\n" for line in _lines(call, name)))


def _data(call: Call, name: str) -> dict[str, Any]:
    snapshot = call.session.snapshot(name, call.progress)
    sizes = call.session.sizes()
    snapshot = sizes.graph(snapshot)
    data: dict[str, Any] = {"stage": snapshot.name}
    data["nodes"] = [
        {**node_data(node), "kind": node.kind, "call": node.call} for node in snapshot.nodes
    ]
    data["left_alone"] = _left_alone(call, snapshot)
    if call.arguments.diff:
        changes = diff(sizes.graph(call.session.snapshot_before(name)), snapshot)
        data["diff"] = [
            {"name": c.node.name, "status": c.status} for c in changes if c.status != "same"
        ]
    return data


def _lines(call: Call, name: str) -> Iterator[str]:
    session = call.session
    snapshot = session.snapshot(name, call.progress)
    sizes = session.sizes()
    snapshot = sizes.graph(snapshot)
    if call.arguments.diff:
        yield from _diff_lines(sizes.graph(session.snapshot_before(name)), snapshot)
    else:
        yield f"# {snapshot.name}: {plural(len(snapshot.ops), 'node')}"
        is_placed = name == PARTITIONED or snapshot.name.startswith(TORCH_PREFIX)
        yield from _graph_lines(snapshot, session.partition() if is_placed else None)
        yield from _formula_lines(snapshot)
    for node, why in _left_alone(call, snapshot).items():
        yield f"# Left {node} alone: {why}"


def _left_alone(call: Call, snapshot: Snapshot) -> Mapping[str, str]:
    """What the pass that made this graph said of the nodes that it did not rewrite."""
    stages = () if snapshot.name == "exported" else call.session.lowering_so_far().stages
    return next((stage.left_alone for stage in stages if stage.name == snapshot.name), {})


def _formula_lines(snapshot: Snapshot) -> Iterator[str]:
    if formulas := dict.fromkeys(s for node in snapshot.nodes for s in long_sizes(node.value)):
        yield from ("", "# Sizes that are shown by their value in the example")
        yield from (f"# {size.example:>7} = {size}" for size in formulas)


def _graph_lines(
    snapshot: Snapshot, partition: Partition | None, indent: str = ""
) -> Iterator[str]:
    block = None
    for node in snapshot.nodes:
        if partition and partition.block_of.get(node.name, block) is not block:
            block = partition.block_of[node.name]
            yield from ("", f"# {block.name}: {plural(len(block.nodes), 'node')}")
        line = node_line(node._replace(value=shortened(node.value)))
        yield indent + line + _remarks(node, partition)
        for body in node.bodies:
            yield f"{indent}    # {body.name}"
            yield from _graph_lines(body, None, indent + "    ")


def _remarks(node: Node, partition: Partition | None) -> str:
    reason, source = partition and partition.reasons.get(node.name), node.origin.source
    remarks = [
        source and source.short,
        node.origin.module,
        node.note,
        reason and f"{reason.code}: {reason.message}",
    ]
    text = "  ".join(remark for remark in remarks if remark)
    return f"  # {text}" if text and node.kind == "op" else ""


def _diff_lines(before: Snapshot, after: Snapshot) -> Iterator[str]:
    changes = diff(before, after)
    counts = tally(changes)
    summary = ", ".join(
        f"{counts[status]:,} {status}" for status in ("added", "removed", "changed")
    )
    yield f"# {before.name} -> {after.name}: {summary}"
    for change in (change for change in changes if change.status != "same"):
        if change.before:
            yield f"- {node_line(change.before)}"
        if change.after:
            yield f"+ {node_line(change.after)}"
        if change.before and change.after:
            for old, new in zip(change.before.bodies, change.after.bodies):
                yield from (f"    {line}" for line in _diff_lines(old, new) if old != new)
