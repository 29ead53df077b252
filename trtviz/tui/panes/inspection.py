"""What the inspector says of a node or a fold."""

from collections import Counter
from collections.abc import Iterator, Sequence

from compiler.base.text import listed, plural, scaled
from compiler.graph.diff import node_line
from compiler.graph.size_names import UNKNOWN, NamedSize, brief
from compiler.graph.snapshot import GETITEM, Node
from compiler.graph.values import Value
from compiler.partition.advice import Blocker
from compiler.partition.result import Block, Partition
from trtviz.text.placement import splitting_effect
from trtviz.text.quantization import quantization_facts
from trtviz.tui.kit.key_bar import hints_line
from trtviz.tui.kit.lines import Line, Styled, fit_end
from trtviz.tui.model.listing import Edit, Fold, Listing
from trtviz.tui.model.node_matching import counterpart
from trtviz.tui.model.placement import ENGINE_STATES, REASONS, look_of
from trtviz.tui.model.workspace import Workspace
from trtviz.tui.panes.graph_view import NUMBERED

MAX_LISTED = 12
MAX_CALL = 600
WEIGHT_CELLS = 20


def field(label: str, text: str, role: str = "", action: str = "") -> Line:
    return [Styled(f"{label:<7}  ", "muted"), Styled(text, role, action)]


def heading(text: str) -> list[Line]:
    return [[], [Styled(text, "bold")]]


def node_lines(workspace: Workspace, listing: Listing, node: Node, in_body: bool) -> Iterator[Line]:
    """A body has names of its own, which say nothing of the partition."""
    partition = None if in_body else workspace.partition
    if partition and node.kind == "op":
        yield from (*_placement(workspace, partition, node), [])
    yield from _facts(node)
    inputs, users = listing.neighbours(node)
    yield from _neighbours("Inputs", inputs, 1, "upstream", listing, partition)
    yield from _neighbours("Users", users, 1 + len(inputs), "downstream", listing, partition)
    if partition and node.kind == "input":
        yield from _blockers(workspace.blockers or ())
    yield from _stack(node)


def edit_lines(edit: Edit) -> Iterator[Line]:
    """Both sides in full, since the diff cuts long lines short."""
    if edit.status != "same":
        for sign, role, node in (("-  ", "bad", edit.before), ("+  ", "good", edit.after)):
            if node:
                yield [Styled(sign, f"bold {role}"), Styled(node_line(node)[:MAX_CALL])]
        yield []


def fold_lines(workspace: Workspace, fold: Fold) -> Iterator[Line]:
    reasons = workspace.partition.reasons if workspace.partition else {}
    times = f", in {fold.group.times} alike layers" if fold.group.times > 1 else ""
    yield [Styled(plural(len(fold.nodes), "node") + times)]
    yield hints_line([("space", "open"), ("z", "fold another way")])
    outside = Counter((n.short_op, reasons[n.name].code) for n in fold.nodes if n.name in reasons)
    if outside:
        yield from heading("In PyTorch")
    for (op, code), count in outside.most_common(MAX_LISTED):
        yield [Styled(f"{count:>5,}  "), Styled(f"{op}: {REASONS[code].word}", REASONS[code].role)]
    yield from heading("Ops")
    for op, count in Counter(node.short_op for node in fold.nodes).most_common(MAX_LISTED):
        yield [Styled(f"{count:>5,}  "), Styled(op)]


def _placement(workspace: Workspace, partition: Partition, node: Node) -> Iterator[Line]:
    if node.op.startswith("block.") and (block := workspace.block(node.name)):
        yield from _block(workspace, block)
        yield hints_line([("enter", "open the block"), ("E", "engines")])
    elif (lowered := counterpart(node, partition.snapshot)) and lowered.kind == "op":
        if lowered.name in partition.reasons:
            yield from _fallback(workspace, partition, lowered)
        else:
            yield from _block(workspace, partition.block_of[lowered.name])
        if lowered.op != node.op and not node.op.startswith("block."):
            yield [Styled(f"As {lowered.name} ({lowered.op}) in the lowered graph.", "muted")]
        engine = workspace.engine(partition.block_of[lowered.name].name)
        for fact in quantization_facts(partition.snapshot, lowered, engine):
            if fact.text != node.note:
                yield field(fact.label, fact.text, "warn" if fact.is_warning else "")
    else:
        yield [Styled("It has no operator in the lowered graph. t shows where it goes.", "muted")]


def _block(workspace: Workspace, block: Block) -> Iterator[Line]:
    title = "● TensorRT" if block.kind == "tensorrt" else "◆ PyTorch"
    state, result = ENGINE_STATES[workspace.engine_state(block.name)], workspace.engine(block.name)
    line = [
        Styled(f"{title}: ", f"bold {block.kind}"),
        Styled(block.short_name, f"bold {block.kind}", f"screen.stage({block.name!r})"),
        Styled(f", {plural(len(block.nodes), 'node')}", "muted"),
    ]
    if block.kind == "tensorrt":
        size = f" ({scaled(result.bytes, 'B')})" if result and not result.fault else ""
        line += [Styled(", ", "muted"), Styled(state.word + size, state.role, "screen.engines")]
    yield line
    if result and result.fault:
        yield [Styled(result.message[:MAX_CALL], "bad")]
        yield hints_line([("B", "find the node at fault"), ("E", "log")])


def _fallback(workspace: Workspace, partition: Partition, node: Node) -> Iterator[Line]:
    reason, look = partition.reasons[node.name], look_of(node, partition)
    yield [Styled(f"{look.glyph} PyTorch: {look.word}", f"bold {look.role}")]
    yield [Styled(reason.message)]
    yield [
        Styled("Try  ", "bold key"),
        Styled(reason.remedy + _shortcut(reason.code, reason.message)),
    ]
    if effect := splitting_effect(partition, partition.block_of[node.name]):
        yield [Styled(effect, "muted")]
    for blocker in workspace.blockers or ():
        if node.op != GETITEM and node.name in blocker.nodes:
            yield [Styled(blocker.payoff, "muted")]


def _shortcut(code: str, message: str) -> str:
    if code == "small_block":
        return " The key - lowers it."
    keys = {"The op ": "x", "The node ": "X", "The module ": "m"} if code == "excluded" else {}
    return next(
        (f" The key {key} does that." for start, key in keys.items() if message.startswith(start)),
        "",
    )


def _facts(node: Node) -> Iterator[Line]:
    origin = node.origin
    if node.kind in ("op", "output"):
        call = node.call
        yield field("call", call[:MAX_CALL] + "…" * (len(call) > MAX_CALL))
    else:
        yield field(node.kind, node.op if node.op != node.kind else node.name)
    if value := brief(node.value):
        yield field("value", value[:MAX_CALL])
    yield from _sizes(node.value)
    if node.note:
        yield field("note", node.note, "warn")
    for index, body in enumerate(node.bodies):
        title = f"{body.name}, {plural(len(body.ops), 'node')} (enter)"
        yield field("body", title, "key", f"screen.body({index})")
    if origin.module:
        yield [
            *field("module", origin.module),
            Styled(f" {origin.modules[-1][1].rpartition('.')[2]}", "muted"),
        ]
    if frame := origin.source:
        yield field("source", frame.short, "key", "screen.trace")
        if frame.code:
            yield field("", frame.code)
    if origin.made_by:
        made_from = f", from {listed(origin.nodes)}" if origin.nodes else ""
        yield field("made by", origin.made_by + made_from)


def _sizes(value: Value) -> Iterator[Line]:
    """What each ``~128`` stands for. A row too narrow for a name shows that in the same way."""
    sizes = [size for size in dict.fromkeys(value.expressions()) if isinstance(size, NamedSize)]
    told = [size for size in sizes if size.is_long or size.example != UNKNOWN]
    for index, size in enumerate(told[:MAX_LISTED]):
        yield [
            *field("" if index else "sizes", size.example),
            Styled(f" = {size}"[:MAX_CALL], "muted"),
        ]


def _neighbours(
    title: str,
    names: Sequence[str],
    first: int,
    role: str,
    listing: Listing,
    partition: Partition | None,
) -> Iterator[Line]:
    if names:
        yield from heading(title)
    for number, name in enumerate(names[:MAX_LISTED], first):
        other = listing.snapshot[name]
        look = look_of(other, partition)
        label = fit_end(name, WEIGHT_CELLS).rstrip() if other.kind == "weight" else name
        yield [
            Styled(f"{number if number <= NUMBERED else ' '}  ", "bold key"),
            Styled(f"{look.glyph} ", look.role),
            Styled(label, "muted" if other.kind == "weight" else role, f"screen.node({name!r})"),
            Styled(f" {brief(other.value)}"[:MAX_CALL], "muted"),
        ]
    if len(names) > MAX_LISTED:
        yield [Styled(f"   and {len(names) - MAX_LISTED:,} more", "muted")]


def _blockers(blockers: Sequence[Blocker]) -> Iterator[Line]:
    if blockers:
        yield from heading("What splits the model, worst first")
    for blocker in blockers[:MAX_LISTED]:
        look = REASONS[blocker.reason.code]
        yield [
            Styled(f"{look.glyph}  ", look.role),
            Styled(blocker.subject, f"bold {look.role}", f"screen.fallback({blocker.nodes[0]!r})"),
            Styled(f" ×{len(blocker.nodes):,}, {look.word}. "),
            Styled(blocker.payoff, "muted"),
        ]


def _stack(node: Node) -> Iterator[Line]:
    if node.origin.frames:
        yield from heading("Stack, innermost first")
    for frame in reversed(node.origin.frames):
        yield [Styled(f"{frame.short} "), Styled(f"in {frame.function}", "muted")]
        if frame.code:
            yield [Styled("  "), Styled(frame.code, "muted")]
