"""The lines under a map's title: what it shows, and the settings that gave it."""

import shlex
import textwrap
from collections.abc import Iterator

from compiler.base.text import percent, plural, scaled
from compiler.graph.diff import tally
from compiler.graph.lowered import LoweredModel
from compiler.partition.model_precision import precision_name
from compiler.settings.options import Settings
from trtviz.compare import ModelComparison, wording
from trtviz.maps.subject import Subject

ALWAYS_TOLD = ("partitioner", "min_block_size", "precision")
NOTE_WIDTH = 110


def summary_line(subject: Subject) -> str:
    return " · ".join(_figures(subject))


def edit_lines(found: ModelComparison) -> list[str]:
    """Wrapped, since the reason for a missing finding can be long."""
    return [line for text in wording.summary(found) for line in textwrap.wrap(text, NOTE_WIDTH)]


def settings_line(settings: Settings, lowering: LoweredModel) -> str:
    plain = settings.replace(**{name: getattr(Settings(), name) for name in ALWAYS_TOLD})
    parts = [
        f"{settings.partitioner} partitioner",
        f"min_block_size {settings.min_block_size}",
        precision_name(lowering.stages[0].snapshot, settings.precision),
        lowering.library or ("" if lowering.failure else "support unchecked: no TensorRT"),
        shlex.join(plain.flags()),
    ]
    return " · ".join(filter(None, parts))


def _figures(subject: Subject) -> Iterator[str]:
    partition, total = subject.partition, len(subject.snapshot.ops)
    if subject.changes:
        counts = tally(subject.changes[node.name] for node in subject.nodes)
        yield from (f"{counts[status]:,} {status}" for status in ("added", "removed", "changed"))
        yield f"{counts['same']:,} unchanged"
    elif len(subject.nodes) < total:
        yield f"{len(subject.nodes):,} of {plural(total, 'node')}"
    elif partition and subject.cost_model:
        cost = subject.cost_model.split(partition)
        yield plural(len(partition.engines), "engine")
        summary = partition.summary
        yield f"{summary.in_tensorrt:,} of {plural(summary.nodes, 'node')} in TensorRT"
        if cost.flops:
            yield f"{percent(cost.flops_in_tensorrt, cost.flops)} of FLOPs"
        if cost.crossing_tensors:
            crossing = plural(cost.crossing_tensors, "tensor")
            yield f"{crossing} ({scaled(cost.crossing_bytes, 'B')}) between blocks"
    else:
        yield plural(total, "node")
