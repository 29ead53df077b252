"""The rules that keep a node out of TensorRT, before any blocks are formed."""

from collections.abc import Iterable, Iterator

from compiler.base.errors import nearest
from compiler.graph.bodies import every_op
from compiler.graph.breaks import GRAPH_BREAK, break_reason
from compiler.graph.lowered import LoweredModel, Reason
from compiler.graph.snapshot import GETITEM, Node, Snapshot, short_op
from compiler.partition.barriers import barrier_matches, takes_barrier
from compiler.partition.explaining import explained
from compiler.partition.in_bodies import with_bodies
from compiler.partition.matching import (
    ModuleMatcher,
    OpMatcher,
    PlaceMatcher,
    module_names,
    named_nodes,
    op_key,
    split_place,
)
from compiler.partition.quantized import block_together, leaders
from compiler.partition.selectors import node_names
from compiler.settings.options import OPTIONS, Settings

Findings = Iterator[tuple[Node, Reason]]


def blocked_nodes(lowering: LoweredModel, settings: Settings) -> dict[str, Reason]:
    """Each node that cannot be in an engine. A reason that no setting lifts comes first."""
    snapshot, reasons = lowering.lowered, dict[str, Reason]()
    chosen = map(with_bodies, (_unbuildable, _excluded, _declined_dtype))
    for rule in (_unconvertible, *chosen, _batch_axis):
        for node, reason in rule(lowering, settings):
            reasons.setdefault(producer_of(snapshot, node).name, reason)
    _block_sizes_from_floats(snapshot, reasons)
    block_together(leaders(snapshot), reasons)
    pending = [name for name in reasons if snapshot[name].value.kind == "tuple"]
    while pending:  # no tuple may cross, so a getitem goes where its producer goes
        producer = pending.pop()
        for user in snapshot.users[producer]:
            if snapshot[user].op == GETITEM:
                reasons[user] = reasons[producer]
                pending.append(user)
    return reasons


def unmatched_warnings(lowering: LoweredModel, settings: Settings) -> Iterator[str]:
    """A warning, with the nearest names, for each exclusion or list entry that matches nothing."""
    nodes = tuple(every_op(lowering.lowered))
    for name in ("exclude_ops", "non_compute_ops", "single_node_ops", "fp32_ops"):
        for typed in _unmatched(OpMatcher(getattr(settings, name)), getattr(settings, name), nodes):
            yield _unmatched_op(lowering, name, typed)
    for name in ("exclude_nodes", "unbuildable_nodes"):
        if wanted := node_names(settings, name, lowering.stages[0].snapshot):
            known = {alias for node in nodes for alias in (node.name, *node.origin.nodes)}
            yield from (_warning(name, typed, known) for typed in wanted if typed not in known)
    globs = settings.exclude_modules
    for typed in _unmatched(ModuleMatcher(globs), globs, nodes):
        known = module_names({module for node in nodes for module in node.origin.modules})
        yield _warning("exclude_modules", typed, known)
    for typed in _unmatched(PlaceMatcher(settings.fp32_modules), settings.fp32_modules, nodes):
        yield _unmatched_place(lowering, "fp32_modules", typed)
    yield from _idle_barriers(lowering, settings)


def producer_of(snapshot: Snapshot, node: Node) -> Node:
    """For a ``getitem``, the op whose results it takes apart. Any other node is its own."""
    while node.op == GETITEM and snapshot[node.inputs[0]].kind == "op":
        node = snapshot[node.inputs[0]]
    return node


def _block_sizes_from_floats(snapshot: Snapshot, reasons: dict[str, Reason]) -> None:
    """TensorRT cannot work a size out from a float that enters the engine."""
    floats = {name: name for name in reasons if snapshot[name].value.kind == "float"}
    pending = list(floats)
    for name in pending:
        first = floats[name]
        for user in (snapshot[user] for user in snapshot.users[name]):
            if user.value.kind == "int" and user.kind == "op":
                message = f"An engine cannot make a size from {first}, a float in PyTorch."
                reasons.setdefault(user.name, reasons[first]._replace(message=message))
            elif user.value.kind == "float" and user.name not in floats:
                floats[user.name] = first
                pending.append(user.name)


def _unconvertible(lowering: LoweredModel, settings: Settings) -> Findings:
    for name, reason in explained(lowering, settings).items():
        node = lowering.lowered[name]
        yield node, break_reason(node) if node.op == GRAPH_BREAK else reason


def _unbuildable(lowering: LoweredModel, settings: Settings) -> Findings:
    for node, _ in _named(lowering, settings, "unbuildable_nodes"):
        message = f"Bisecting found that the builder cannot take {node.name} ({node.op})."
        remedy = "Rewrite this layer, or drop it from --unbuildable-node to try it again."
        yield node, Reason("build_failed", message, remedy)


def _excluded(lowering: LoweredModel, settings: Settings) -> Findings:
    snapshot = lowering.lowered
    for node, typed in _named(lowering, settings, "exclude_nodes"):
        yield node, _exclusion("node", typed)
    for kind, entries, matcher in (
        ("op", settings.exclude_ops, OpMatcher(settings.exclude_ops)),
        ("module", settings.exclude_modules, ModuleMatcher(settings.exclude_modules)),
    ):
        reasons = {typed: _exclusion(kind, typed) for typed in entries}
        for node in snapshot.ops if entries else ():
            if found := matcher.matches(node):
                yield node, reasons[found[0]]


def _exclusion(kind: str, typed: str) -> Reason:
    remedy = f"Drop --exclude-{kind} {typed} from the settings."
    return Reason("excluded", f"The {kind} {typed} is excluded.", remedy)


def _named(lowering: LoweredModel, settings: Settings, setting: str) -> Iterator[tuple[Node, str]]:
    return named_nodes(lowering.lowered, node_names(settings, setting, lowering.stages[0].snapshot))


def _declined_dtype(lowering: LoweredModel, settings: Settings) -> Findings:
    snapshot, declined = lowering.lowered, set(settings.decline_dtypes)
    for node in snapshot.ops if declined else ():
        values = [node.value, *(snapshot[name].value for name in node.inputs)]
        if found := declined & {part.dtype for value in values for part in value.parts()}:
            dtype = min(found)
            message = f"It reads or gives {dtype}, which the settings decline."
            yield node, Reason("dtype", message, f"Drop --decline-dtype {dtype} from the settings.")


def _batch_axis(lowering: LoweredModel, settings: Settings) -> Findings:
    for node in lowering.lowered.ops if settings.implicit_batch else ():
        if lowering.verdicts[node.name].touches_batch_axis:
            message = f"{node.op} works along axis 0, which an implicit batch leaves untouched."
            remedy = "Drop --implicit-batch: engines have an explicit batch axis anyway."
            yield node, Reason("batch_axis", message, remedy)


def _unmatched(
    matcher: OpMatcher | ModuleMatcher | PlaceMatcher,
    entries: tuple[str, ...],
    nodes: Iterable[Node],
) -> list[str]:
    missing = {
        op_key(typed) if isinstance(matcher, OpMatcher) else typed: typed for typed in entries
    }
    waiting = set(missing.values())
    for node in nodes:
        if not waiting:
            break
        waiting.difference_update(matcher.matches(node))
    return [typed for typed in missing.values() if typed in waiting]


def _unmatched_op(lowering: LoweredModel, setting: str, typed: str) -> str:
    if any(map(OpMatcher([typed]).matches, every_op(lowering.stages[0].snapshot))):
        return f"{OPTIONS[setting].flag} {typed} matches nothing: lowering removed every such node."
    ops = {op for node in every_op(lowering.lowered) for op in (node.op, *node.origin.ops)}
    word = op_key(typed).removeprefix("aten.").split(".")[0]
    return _warning(setting, typed, set(map(short_op, ops)), word)


def _unmatched_place(lowering: LoweredModel, setting: str, typed: str) -> str:
    """The hint is an op of the module, or if there is no such module, another module."""
    (glob, op), nodes = split_place(typed), tuple(every_op(lowering.lowered))
    if inside := list(filter(PlaceMatcher([glob]).matches, nodes)):
        return _warning(setting, typed, {node.short_op for node in inside}, op)
    known = module_names({module for node in nodes for module in node.origin.modules})
    return _warning(setting, typed, known, glob)


def _idle_barriers(lowering: LoweredModel, settings: Settings) -> Iterator[str]:
    matches = list(barrier_matches(lowering, settings))
    matched = {typed for _, typed in matches}
    working = {typed for node, typed in matches if takes_barrier(node)}
    for typed in node_names(settings, "barriers", lowering.stages[0].snapshot):
        if typed in matched - working:
            yield f"--barrier {typed} does nothing: a barrier follows only floating-point tensors."
        elif typed not in matched and ":" in typed:
            yield _unmatched_place(lowering, "barriers", typed)
        elif typed not in matched:
            yield _warning("barriers", typed, {node.name for node in every_op(lowering.lowered)})


def _warning(setting: str, typed: str, known: set[str], word: str = "") -> str:
    near = nearest(word or typed, known)
    hint = f" The nearest: {', '.join(near)}." if near else ""
    return f"{OPTIONS[setting].flag} {typed} matches nothing in this model.{hint}"
