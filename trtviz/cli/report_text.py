"""The report as text."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from compiler.base.text import percent, plural, scaled
from compiler.graph.lowered import LoweredModel, Reason
from compiler.graph.snapshot import Node
from compiler.partition.copies import copies_of
from compiler.partition.costs import CostModel
from compiler.partition.model_precision import precision_name
from compiler.partition.op_counts import op_counts
from compiler.partition.precision_use import precision_use
from compiler.partition.result import Partition
from trtviz.session.session import Session
from trtviz.text.copies import copies_sentence, state_lines
from trtviz.text.precision import kept_lines, shares_sentence
from trtviz.text.sizes import dynamic_size_lines
from trtviz.text.tables import table

PLACES = {"tensorrt": "TensorRT", "torch": "PyTorch"}


def report_lines(session: Session) -> Iterator[str]:
    lowering, partition = session.lowering(), session.partition()
    cost_model = CostModel(lowering, session.ranges())
    yield _heading(session)
    yield from _headline(partition, cost_model)
    precision = precision_use(cost_model, session.settings.precision)
    if not precision.is_plain:
        yield shares_sentence(precision)
    copies = copies_of(partition, cost_model)
    if copies.bytes_per_call:
        yield copies_sentence(copies)
    sections = {
        "Stages": stage_lines(lowering),
        "Dynamic sizes": dynamic_size_lines(session.sizes().symbols, session.ranges()),
        "Blocks": _blocks(partition, cost_model),
        "State": state_lines(copies),
        "Kept in fp32": kept_lines(precision),
        "Ops": _ops(partition),
        "In PyTorch": _fallbacks(partition),
    }
    for title, section in sections.items():
        if lines := list(section):
            yield from ("", title, *lines)
    if partition.blockers:
        yield from ("", "`trtviz advise` ranks these by what fixing each would gain.")


def exported_lines(session: Session) -> Iterator[str]:
    exported = session.exported
    yield f"{session.path.name}   exported by torch {exported.torch_version}   view only"
    yield f"{plural(len(exported.snapshot.ops), 'node')}. Drop --view-only to see the partition."
    yield from ("", "Ops")
    yield from table(Counter(node.op for node in exported.snapshot.ops).most_common(), "<>")


def _heading(session: Session) -> str:
    settings, lowering = session.settings, session.lowering()
    precision = precision_name(lowering.stages[0].snapshot, settings.precision)
    parts = [settings.partitioner, f"min block {settings.min_block_size}", precision]
    library = lowering.library or "no TensorRT: support unchecked"
    return "   ".join([session.path.name, *parts, library])


def _are(count: int) -> str:
    return "1 is" if count == 1 else f"{count:,} are"


def _headline(partition: Partition, cost_model: CostModel) -> Iterator[str]:
    nodes, supported, placed, engines = partition.summary
    if not nodes:
        yield "The lowered graph has no operators: there is nothing to compile."
        return
    cost = cost_model.split(partition)
    yield (
        f"{plural(engines, 'engine')}. Of {plural(nodes, 'node')}, {_are(supported)} supported "
        f"({percent(supported, nodes)}) and {_are(placed)} in TensorRT ({percent(placed, nodes)})."
    )
    crossing = f"{plural(cost.crossing_tensors, 'tensor')}, {scaled(cost.crossing_bytes, 'B')}"
    yield (
        f"TensorRT has {percent(cost.flops_in_tensorrt, cost.flops)} of "
        f"{scaled(cost.flops, 'FLOPs')}. Crossing between blocks: {crossing}."
    )


def stage_lines(lowering: LoweredModel) -> Iterator[str]:
    count = len(lowering.stages[0].snapshot.ops)
    rows: list[tuple[object, ...]] = [("exported", count, "", "")]
    for before, stage in pairwise(lowering.stages):
        is_same = stage.snapshot.nodes is before.snapshot.nodes
        growth = 0 if is_same else len(stage.snapshot.ops) - count
        count += growth
        change = f"{growth:+,}" if growth else "rewrote" if stage.changed else "."
        change = "" if lowering.failure and stage is lowering.stages[-1] and not growth else change
        left = f"{plural(len(stage.left_alone), 'node')} left alone" if stage.left_alone else ""
        rows.append((stage.name, count, change, "; ".join(filter(None, [stage.note, left]))))
    return table(rows, "<>><")


def _blocks(partition: Partition, cost_model: CostModel) -> Iterator[str]:
    rows: list[tuple[object, ...]] = [("", "runs in", "nodes", "FLOPs", "weights", "in", "out")]
    for block in partition.blocks:
        cost = cost_model.block(partition, block)
        sizes = scaled(cost.flops, "").rstrip(), scaled(cost.weight_bytes, "B")
        entering = f"{cost.tensors_in} / {scaled(cost.bytes_in, 'B')}"
        leaving = f"{cost.tensors_out} / {scaled(cost.bytes_out, 'B')}"
        rows.append((block.name, PLACES[block.kind], cost.nodes, *sizes, entering, leaving))
    return table(rows if partition.blocks else [], "<<>>>>>")


def _ops(partition: Partition) -> Iterator[str]:
    rows = [
        (
            count.op,
            count.nodes,
            count.supported,
            count.in_tensorrt,
            ", ".join(sorted(count.reasons)),
        )
        for count in op_counts(partition)
    ]
    return table([("", "nodes", "supported", "in TensorRT", ""), *rows] if rows else [], "<>>><")


def _fallbacks(partition: Partition) -> Iterator[str]:
    """Each node under its reason; the blockers first, then the nodes that they strand."""
    groups: dict[Reason, list[Node]] = defaultdict(list)
    for name in dict.fromkeys([*partition.blockers, *partition.fallbacks]):
        groups[partition.reasons[name]].append(partition.snapshot[name])
    for reason, nodes in groups.items():
        yield f"  {reason.code}: {reason.message}"
        yield f"    Try: {reason.remedy}"
        rows = (
            (n.name, n.op, n.origin.source.short if n.origin.source else "", n.origin.module)
            for n in nodes
        )
        yield from ("    " + line for line in table(rows, "<<<<"))
