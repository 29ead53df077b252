"""A comparison of two versions in words, for the command line, the TUI and the maps."""

from collections.abc import Iterator
from itertools import groupby

from compiler.base.text import listed, plural
from compiler.graph.edits.edit import INLINED, NodeEdit
from compiler.graph.edits.traits import blanked, path_of
from compiler.graph.size_names import brief
from compiler.graph.snapshot import Node, argument_text
from compiler.partition.result import Partition
from compiler.protocol.results import Comparison
from trtviz.compare.blockers import BlockerChange
from trtviz.compare.models import ModelComparison, Unknown

NAMED_BLOCKERS = 3


def headline(found: ModelComparison) -> str:
    """Such as ``lgamma is gone: 2 → 1 engines``."""
    gone, new = found.blockers
    causes = [*map(gone_words, gone), *map(new_words, new)]
    cause = listed(causes, NAMED_BLOCKERS) or tally(found)
    if not found.partitions:
        return cause
    before, after = (len(partition.engines) for partition in found.partitions)
    if before == after:
        return f"{cause}: still {plural(after, 'engine')}"
    return f"{cause}: {before:,} → {after:,} engines"


def gone_words(change: BlockerChange) -> str:
    several = 1 < len(change.nodes) < change.total
    if change.is_in_both:
        return f"{change.subject} no longer {'block' if several else 'blocks'}"
    return f"{change.subject} {'are' if several else 'is'} gone"


def new_words(change: BlockerChange) -> str:
    several = 1 < len(change.nodes) < change.total
    if change.is_in_both:
        return f"{change.subject} now {'block' if several else 'blocks'}"
    return f"{change.subject} {'are' if several else 'is'} new, in PyTorch"


def tally(found: ModelComparison) -> str:
    """Such as ``2 nodes added, 1 changed``."""
    edit = found.edit
    counts = {"added": edit.added, "removed": edit.removed, "changed": edit.changed}
    parts: list[str] = []
    for word, nodes in counts.items():
        if nodes:
            parts.append(f"{f'{len(nodes):,}' if parts else plural(len(nodes), 'node')} {word}")
    weights = [f"{plural(len(edit.weights), 'weight')} changed"] if edit.weights else []
    return ", ".join([*(parts or ["No node changed"]), *weights])


def summary(found: ModelComparison) -> Iterator[str]:
    """The findings, a sentence or two each."""
    yield f"{headline(found)}." + (f" {tally(found)}." if any(found.blockers) else "")
    versions = found.old, found.new
    if unread := max(len(v.exported.weights.keys() - v.marks.keys()) for v in versions):
        yield f"The values of {plural(unread, 'weight')} could not be read, and were not compared."
    unknowns = (v.partition for v in versions if isinstance(v.partition, Unknown))
    if whys := list(dict.fromkeys(unknown.why for unknown in unknowns)):
        yield f"Blockers were not compared. {' '.join(whys)}"
    if isinstance(found.new.partition, Partition):
        yield _rebuilding(found, len(found.new.partition.engines))
    yield agreement(found)
    if found.dropped:
        yield f"Not applied to the new model, which has no such part: {listed(found.dropped)}."


def _rebuilding(found: ModelComparison, total: int) -> str:
    stale = found.rebuild
    if isinstance(stale, Unknown):
        return f"Which engines must be rebuilt is not known. {stale.why}"
    if not stale:
        return "No engine must be rebuilt."
    kept = total - len(stale)
    rest = f"; {kept:,} {'is' if kept == 1 else 'are'} the same as before" if kept else ""
    names = listed((block.short_name for block in stale), 6)
    return f"{plural(len(stale), 'engine')} must be rebuilt ({names}){rest}."


def agreement(found: ModelComparison) -> str:
    outputs = found.outputs
    if isinstance(outputs, Unknown):
        return f"The outputs were not compared. {outputs.why}"
    count, failed = len(outputs.cases), sum(not case.passed for case in outputs.cases)
    batches = "1 batch" if count == 1 else f"{count:,} batches"
    if outputs.passed:
        error = max((case.max_abs_error for case in outputs.cases), default=0)
        closeness = f"max error {error:.3g}" if error else "equal"
        caveat = " But the edit is in a branch or loop, which those may not enter."
        text = f"The outputs agree in PyTorch: {closeness} on {batches}."
        return text + caveat if _is_in_control_flow(found) else text
    differing = listed(dict.fromkeys(o.label for o in outputs.outputs if not o.passed))
    share = f"{failed:,} of {batches}" if failed < count else batches
    return f"The outputs DIFFER in PyTorch, on {share}: {differing}."


def _is_in_control_flow(found: ModelComparison) -> bool:
    holders = (change.node for change in found.edit.changed if "body" in change.aspects)
    return any(not node.op.startswith(INLINED) for node in holders)


def differing_outputs(found: ModelComparison) -> Iterator[str]:
    for output in () if isinstance(found.outputs, Unknown) else found.outputs.outputs:
        if not output.passed:
            yield f"{output.label}: {_against_old(output)}"


def _against_old(output: Comparison) -> str:
    return str(output._replace(problem=output.problem.replace("eager", "the old model")))


def warnings(found: ModelComparison) -> tuple[str, ...]:
    return () if isinstance(found.outputs, Unknown) else found.outputs.warnings


def whereabouts(node: Node) -> str:
    frame = node.origin.source
    return "  ".join(filter(None, [node.origin.module, frame.short if frame else ""]))


def details(found: ModelComparison, change: NodeEdit) -> str:
    """What differs in a node that both versions have; of any other, its type."""
    before, after = (
        node and sizes.node(node) for node, sizes in zip((change.before, change.after), found.sizes)
    )
    if before is None or after is None:
        return brief(NodeEdit(before, after).node.value)
    calls = _differing_arguments(before, after, "inputs" in change.aspects)
    words = {
        "arguments": calls,
        "inputs": calls or "it reads other nodes, which have the same names",
        "type": f"{brief(before.value)} → {brief(after.value)}",
        "range": "its dynamic sizes have another range",
        "body": "its body",
    }
    return "; ".join(dict.fromkeys(words[aspect] for aspect in change.aspects))


def _differing_arguments(before: Node, after: Node, with_inputs: bool) -> str:
    """Both calls, with an ellipsis for each run of arguments that they share."""

    def words(node: Node) -> list[str]:
        keywords = (f"{key}={argument_text(value)}" for key, value in node.kwargs)
        return [*map(argument_text, node.args), *keywords]

    sides = [(words(node), (*node.args, *node.kwargs)) for node in (before, after)]
    keys = [texts if with_inputs else list(map(blanked, given)) for texts, given in sides]
    shared = {at for at, (a, b) in enumerate(zip(*keys)) if a == b}
    calls = []
    for texts, _ in sides:
        runs = groupby(enumerate(texts), lambda item: item[0] in shared)
        parts = ("…" if is_shared else ", ".join(t for _, t in run) for is_shared, run in runs)
        calls.append(f"({', '.join(parts)})")
    return "" if calls[0] == calls[1] else " → ".join(calls)


def weight_words(before: Node, after: Node) -> str:
    name = " → ".join(dict.fromkeys(map(path_of, (before, after))))
    is_retyped = before.value.type != after.value.type
    return f"{name} ({before.value} → {after.value})" if is_retyped else name
