"""The words on a box, and in its tooltip."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from compiler.base.text import listed, percent, plural, scaled
from compiler.graph.diff import node_line
from compiler.graph.lowered import Reason
from compiler.graph.size_names import brief
from compiler.graph.snapshot import Node
from compiler.partition.rules import producer_of
from trtviz.maps.attendants import is_attendant
from trtviz.maps.drawing import LOOKS, TEXT, Box, BoxLine, Cluster
from trtviz.maps.groups import BoxGroup
from trtviz.maps.subject import Subject

WIDTH = 44
"""Characters in a line of a box. The tooltip has what is cut."""
REASONS_SHOWN = 3
REASON_LINES = 10
TOOLTIP_NODES = 12
PRODUCTS = re.compile(r"attention|^conv|linear|matmul|mm$|einsum")
SIGNS = {"added": "+ ", "removed": "− ", "changed": "~ "}
KINDS = {"tensorrt": "TensorRT engine", "torch": "PyTorch"}


def box_of(subject: Subject, group: BoxGroup) -> Box:
    if group.kind == "block":
        box = _block_box(subject, group)
    elif len(group.nodes) == 1 and not group.label:
        box = _node_box(subject, group.nodes[0])
    else:
        box = _module_box(subject, group)
    title = SIGNS.get(box.look, "") + box.title
    marked = any(node.name in subject.centre for node in group.nodes)
    return box._replace(title=title, frames=group.frames, marked=marked)


def block_frame(subject: Subject, first: BoxGroup) -> Cluster:
    """A block that is one box has its name on the box."""
    block = subject.block_of(first.key)
    assert block is not None
    title = () if first.kind == "block" else (block.short_name, KINDS[block.kind].split()[0])
    summary = f"{block.name}: {KINDS[block.kind]}, {plural(len(block.nodes), 'node')}"
    return Cluster(block.name, block.kind, title, (summary,))


def clipped(text: str, width: int = WIDTH) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def wrapped(text: str) -> list[str]:
    """A reason, whole. Only one as long as a traceback is left to the tooltip."""
    return textwrap.wrap(text, WIDTH, max_lines=REASON_LINES, placeholder=" …")


def tail(path: str, width: int = WIDTH) -> str:
    """The end of a module's path, which says the most."""
    if len(path) <= width:
        return path
    return "…" + (path[1 - width :].partition(".")[2] or path.rpartition(".")[2][-WIDTH:])


def shared_path(nodes: Iterable[Node]) -> list[str]:
    """The parts of the path of the innermost module that holds all the nodes."""
    levels = zip(*(path.split(".") for path in {node.origin.module for node in nodes}))
    return [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, levels)]


def typed(node: Node) -> str:
    return f"{clipped(node.name)} {clipped(brief(node.value, 32), 32)}".rstrip()


def _node_box(subject: Subject, node: Node) -> Box:
    look = subject.look(node)
    lines = [
        BoxLine(clipped(brief(node.value, WIDTH)), TEXT),
        BoxLine(tail(node.origin.module, 30)),
    ]
    lines += [*_reason_lines(subject, [node]), *_change_lines(subject, node)]
    named_for_op = node.name.rstrip("0123456789").rstrip("_") == node.short_op.rstrip("0123456789_")
    subtitle = "" if named_for_op else clipped(node.short_op, 24)
    tooltip = tuple(_node_tooltip(subject, node))
    return Box(node.name, look, clipped(node.name, 32), subtitle, tuple(lines), tooltip)


def _module_box(subject: Subject, group: BoxGroup) -> Box:
    nodes, (path, kind) = group.nodes, group.module
    working = [node for node in nodes if not is_attendant(node)] or list(nodes)
    count, value = plural(len(nodes), "node"), brief(working[-1].value, 32)
    if group.kind == "nodes":
        title, texts = count, [f"→ {value}", _op_mix(nodes)]
    elif path:
        title, texts = tail(group.label, 32), [f"{count} → {value}", _op_mix(working)]
    else:
        title, texts = _chief_ops(working), [f"{count} → {value}", _ends(working)]
    lines = [BoxLine(clipped(texts[0]), TEXT)]
    lines += [BoxLine(texts[1])] if len(working) > 1 else []
    lines += _reason_lines(subject, nodes)
    look = min(map(subject.look, nodes))  # a blocker comes before a stranded node
    tooltip = (f"{path} ({kind})" if path else count, *_members_tooltip(subject, nodes))
    return Box(group.key, look, title, clipped(kind), tuple(lines), tooltip)


def _chief_ops(nodes: Sequence[Node]) -> str:
    """A name for nodes that are no module: their products if they have any, else all their ops."""
    products = [node for node in nodes if PRODUCTS.search(node.short_op)]
    if not products or len(products) == len(nodes):
        return _op_mix(nodes, 32)
    return _op_mix(products, 32).removesuffix(", …") + ", …"


def _ends(nodes: Sequence[Node]) -> str:
    """The first and last modules of a stretch, if it has several."""
    return _module_span(nodes) if len({node.origin.module for node in nodes}) > 1 else ""


def _block_box(subject: Subject, group: BoxGroup) -> Box:
    block, nodes = subject.block_of(group.key), group.nodes
    assert block is not None and subject.cost_model is not None and subject.partition is not None
    cost = subject.cost_model.block(subject.partition, block)
    total, figures = subject.cost_model.total_flops, [plural(cost.nodes, "node")]
    figures += [f"{percent(cost.flops, total)} of FLOPs"] if cost.flops * 1000 > total else []
    figures += [f"{scaled(cost.weight_bytes, 'B')} weights"] if cost.weight_bytes else []
    lines = [BoxLine(" · ".join(figures), TEXT), BoxLine(_module_span(nodes))]
    lines += (
        [BoxLine(_op_mix(nodes))] if block.kind == "tensorrt" else _reason_lines(subject, nodes)
    )
    look = min(map(subject.look, nodes))  # a blocker comes before a stranded node
    look = "engine" if look == "tensorrt" else look
    tooltip = (f"{block.name}: {scaled(cost.flops, 'FLOP')}", *_members_tooltip(subject, nodes))
    return Box(group.key, look, block.short_name, KINDS[block.kind], tuple(lines), tooltip)


def _op_mix(nodes: Iterable[Node], width: int = WIDTH) -> str:
    counts = Counter(node.short_op for node in nodes).most_common()
    names = [clipped(op, 28) + (f" ×{count}" if count > 1 else "") for op, count in counts]
    shown = len(names)
    while shown > 1 and len(", ".join(names[:shown])) > width - 6:
        shown -= 1
    return ", ".join(names[:shown]) + (", …" if shown < len(names) else "")


def _module_span(nodes: Sequence[Node]) -> str:
    """The module that holds the nodes or, if that is most of the model, the first and the last."""
    inside = [node for node in nodes if node.origin.module]
    shared = shared_path(inside)
    paths = [path for node in inside if len(path := node.origin.module.split(".")) > len(shared)]
    if not paths or any(part.isdecimal() for part in shared):
        return tail(".".join(shared))
    start = max(len(shared) - paths[0][len(shared)].isdecimal(), 0)  # a bare number says nothing
    ends = (_to_first_number(path[start:]) for path in (paths[0], paths[-1]))
    return " → ".join(tail(end, 24) for end in dict.fromkeys(ends))


def _to_first_number(path: list[str]) -> str:
    return ".".join(path[: next((at + 1 for at, p in enumerate(path) if p.isdecimal()), 1)])


def _causes(subject: Subject, nodes: Iterable[Node]) -> list[tuple[Reason, list[Node]]]:
    """The nodes in PyTorch, by op and reason. The stranded ones are one entry, and the last."""
    causes: dict[tuple[str, str], tuple[Reason, list[Node]]] = {}
    for node in nodes:
        if reason := subject.reason(node):
            by_op = reason.code not in ("small_block", "excluded")
            op = producer_of(subject.snapshot, node).op if by_op else ""
            key = op, reason.message if reason.code == "excluded" else reason.code
            causes.setdefault(key, (reason, []))[1].append(node)
    return sorted(causes.values(), key=lambda cause: cause[0].code == "small_block")


def _reason_lines(subject: Subject, nodes: Sequence[Node]) -> Iterator[BoxLine]:
    causes = _causes(subject, nodes)
    for reason, members in causes[:REASONS_SHOWN]:
        ink, code = LOOKS[subject.look(members[0])].ink, reason.code.replace("_", " ")
        who = f": {_op_mix(members)}" if len(causes) > 1 or len(nodes) > 1 else ""
        if who or reason.code != "excluded":  # its message says as much
            yield BoxLine(clipped(code + who, WIDTH + 8), ink, bold=True)
        if reason.code != "small_block":
            texts = wrapped(reason.message)
            yield from (BoxLine(text, ink, reason.code == "excluded" and not who) for text in texts)
    if len(causes) > REASONS_SHOWN:
        yield BoxLine(f"and {plural(len(causes) - REASONS_SHOWN, 'more reason')}")


def _change_lines(subject: Subject, node: Node) -> Iterator[BoxLine]:
    status, before, after = subject.changes.get(node.name, ("same", None, None))
    if status != "changed" or before is None or after is None:
        return
    if before.op != after.op or before.kind != after.kind:
        was = before.op if after.kind == "op" else f"{before.short_op}; now a {after.kind}"
    elif str(before.value) != str(after.value):
        was = str(before.value)
    else:
        was = before.call.removeprefix(before.op)
    yield BoxLine(clipped(f"was {was}"), LOOKS["changed"].ink)


def _node_tooltip(subject: Subject, node: Node) -> Iterator[str]:
    change = subject.changes.get(node.name)
    if change and change.status == "changed" and change.before:
        yield f"Before: {node_line(change.before)}"
    yield node_line(node)
    if node.inputs:
        read = (f"{name} {subject.snapshot[name].value}" for name in node.inputs)
        yield f"Reads: {listed(read, 8)}"
    if node.origin.module:
        yield "Module: {} ({})".format(*node.origin.modules[-1])
    if block := subject.block_of(node.name):
        yield f"Block: {block.name}"
    if node.note:
        yield f"Note: {node.note}"
    yield from _reason_tooltip(subject.reason(node))
    yield from _source_tooltip(node)


def _members_tooltip(subject: Subject, nodes: Sequence[Node]) -> Iterator[str]:
    for reason, members in _causes(subject, nodes)[:TOOLTIP_NODES]:
        yield from ("", listed(node.name for node in members))
        yield from (*_reason_tooltip(reason), *_source_tooltip(members[0]))
    yield ""
    for node in nodes[:TOOLTIP_NODES]:
        source = f"  ({node.origin.source.short})" if node.origin.source else ""
        yield f"{node.name}: {node.value} = {node.op}{source}"
    if len(nodes) > TOOLTIP_NODES:
        yield f"and {len(nodes) - TOOLTIP_NODES:,} more, up to {nodes[-1].name}"


def _reason_tooltip(reason: Reason | None) -> tuple[str, ...]:
    if reason is None:
        return ()
    return f"In PyTorch ({reason.code}): {reason.message}", f"Remedy: {reason.remedy}"


def _source_tooltip(node: Node) -> Iterator[str]:
    if source := node.origin.source:
        yield f"{source}: {source.code}" if source.code else str(source)
