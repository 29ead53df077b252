"""``trtviz scaffold``."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from compiler.base.errors import InputError, did_you_mean
from compiler.base.files import fill, replacing_together
from compiler.base.outputs import FileKind
from compiler.base.text import listed, plural
from compiler.graph.bodies import blames, every_graph, every_op
from compiler.graph.snapshot import GETITEM, Node, Snapshot
from compiler.partition.matching import OpMatcher, op_key, op_spellings
from compiler.partition.result import Partition
from compiler.partition.rules import producer_of
from compiler.protocol.requests import Scaffold, Skeleton
from compiler.settings.options import Settings
from trtviz.cli.call import Call, Parser

DECOMPOSE = "decompose"


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    parser.add_argument("op", help="such as lgamma or mylib::my_op; or the name of one node")
    text = "where to write the converter and its test (default: the current folder)"
    parser.add_argument("-o", "--output", type=Path, default=Path(), metavar="DIR", help=text)
    parser.add_outputs(lambda call: {})  # their names come from the op, so they are checked later


def run(call: Call) -> int:
    if not call.settings.abilities.is_own:
        raise InputError(
            f"A converter is for trtviz's own compiler. Drop --target {call.settings.target}."
        )
    folder, (settings, nodes) = call.arguments.output, _nodes_meant(call)
    job = Scaffold(tuple(node.name for node in nodes), folder)
    skeleton = call.session.run(job, call.progress, settings)
    files = {folder / name: content for name, content in skeleton.files.items()}
    _write(call, files)
    converter, test, values = map(str, files)
    ops = list(dict.fromkeys(node.op for node in nodes if node.name in skeleton.tested))
    data = {"ops": ops, "nodes": skeleton.tested, "converter": converter, "test": test}
    call.answer({**data, "values": values}, _lines(call, skeleton, ops, converter, test, values))
    return 0


def _nodes_meant(call: Call) -> tuple[Settings, list[Node]]:
    """The nodes as a converter would meet them, and the settings that give that graph."""
    session, typed = call.session, call.arguments.op
    partition = session.partition(progress=call.progress)
    graph, nodes = partition.snapshot, _calls_of(typed, partition.snapshot)
    if not nodes and _calls_of(typed, session.snapshot_before(DECOMPOSE)):
        # An op that has a converter is not decomposed.
        whole = call.settings.replace(skip_passes=(*call.settings.skip_passes, DECOMPOSE))
        if nodes := _calls_of(typed, session.lowering(whole, call.progress).lowered):
            call.warn(f"{typed} needs no converter: lowering breaks it into ops that have one.")
            return whole, nodes
    elif not nodes:
        holding = (part for part in every_graph(graph) if typed in part)
        nodes = [producer_of(part, part[typed]) for part in holding if part[typed].kind == "op"]
    if not nodes:
        raise _no_such_op(call, partition)
    held_back = [partition.reasons[name] for name in partition.blockers]
    blockers = {node.name for node in nodes if any(blames(why, node) for why in held_back)}
    blockers.update(partition.blockers)
    # A branch or a loop names only the first node that holds it back.
    is_certain = all(node.name in graph for node in nodes)
    if is_certain and blockers.isdisjoint(node.name for node in nodes):
        call.warn(f"{nodes[0].op} has a converter already. Yours will replace it.")
    return call.settings, sorted(nodes, key=lambda node: node.name not in blockers)


def _calls_of(typed: str, graph: Snapshot) -> list[Node]:
    key = op_key(typed)
    return [node for node in every_op(graph) if key in op_spellings(node.op) and node.op != GETITEM]


def _no_such_op(call: Call, partition: Partition) -> InputError:
    typed, graph = call.arguments.op, partition.snapshot
    matches = OpMatcher([typed]).matches
    if made := {node.op: None for node in every_op(graph) if matches(node) and node.op != GETITEM}:
        return InputError(f"Lowering turns {typed} into {listed(made)}. Name one of those.")
    if any(map(matches, every_op(call.session.exported.snapshot))):
        return InputError(f"Lowering removes every {typed}, so it needs no converter.")
    blockers = {producer_of(graph, graph[name]).short_op: None for name in partition.blockers}
    hint = did_you_mean(typed, {node.short_op for node in every_op(graph)})
    known = f" Those in PyTorch are {listed(blockers, 8)}." if blockers else ""
    return InputError(f"The model has no op or node {typed!r}.{hint}{known}")


def _write(call: Call, files: Mapping[Path, bytes]) -> None:
    """A file that differs in any way may hold the user's work."""
    for path, content in files.items():
        call.check_output(path, _kind(content))
    with replacing_together() as scratch_for:
        for path, content in files.items():
            fill(scratch_for(path), content, path)


def _kind(content: bytes) -> FileKind:
    return FileKind("an untouched skeleton", lambda old: old.read_bytes() == content)


def _lines(
    call: Call, skeleton: Skeleton, ops: list[str], converter: str, test: str, values: str
) -> Iterator[str]:
    yield f"Wrote {converter}, the skeleton of a converter for {listed(ops)}."
    yield f"Wrote {test}, which tests it on {listed(skeleton.tested)}."
    if skeleton.untested:
        yield f"It leaves out {plural(skeleton.untested, 'call')} with other shapes or arguments."
    yield f"Wrote {values}, with the tensors that the model gives the op, weights included."
    yield from ("", "The test fails until the converter is written:")
    yield f"  {shlex.join(['pytest', test])}"
    flags = call.settings.replace(imports=(*call.settings.imports, converter)).flags()
    yield from ("Then use it:", f"  {shlex.join(['trtviz', str(call.arguments.model), *flags])}")
