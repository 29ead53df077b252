"""The stages of a compiled model: their names, their order, and the graphs of a partition's own.

After the lowering's stages come ``partitioned`` and ``split``, and then each block. An engine's
block is followed by the views of its layers, ``<block>.network`` and ``<block>.engine``.
"""

from collections.abc import Sequence

from compiler.base.errors import CheckFailed, InputError, did_you_mean
from compiler.graph.lowered import LoweredModel
from compiler.graph.snapshot import Snapshot
from compiler.graph.stopped import failure_sentence
from compiler.partition.result import BLOCK_PREFIX, Partition
from compiler.partition.views import PARTITIONED, SPLIT, block_graph, partitioned_graph, split_graph

EXPORTED = "exported"
PARTITION_STAGES = (PARTITIONED, SPLIT)


def stage_names(
    lowering: LoweredModel, partition: Partition, layer_views: Sequence[str]
) -> list[str]:
    names = [*(stage.name for stage in lowering.stages), *PARTITION_STAGES]
    for block in partition.blocks:
        names.append(block.name)
        if block.kind == "tensorrt":
            names += (f"{block.name}.{view}" for view in layer_views)
    return names


def full_name(typed: str, names: Sequence[str]) -> str:
    """The stage that a user means, who may leave out a block's prefix or write hyphens."""
    if typed == "lowered":
        return names[names.index(PARTITIONED) - 1]
    for candidate in (typed, BLOCK_PREFIX + typed, typed.replace("-", "_")):
        if candidate in names:
            return candidate
    if typed.endswith(".engine") and not any(name.endswith(".engine") for name in names):
        raise InputError(f"{typed} can only be inspected on a GPU. Its .network needs none.")
    hint = did_you_mean(typed, names) or " `trtviz show --list` names them."
    raise InputError(f"There is no stage {typed!r}.{hint}")


def reached_name(typed: str, names: Sequence[str], stopped: LoweredModel | None) -> str:
    """As ``full_name``. If a pass stopped the lowering, that is why a stage is missing."""
    if stopped is None or stopped.failure is None:
        return full_name(typed, names)
    if (name := typed.replace("-", "_")) in names:
        return name
    raise CheckFailed(
        f"{failure_sentence(stopped.failure)} So there is no stage {typed!r}: "
        f"`trtviz show --list` names those that were reached.{did_you_mean(name, names)}"
    )


def previous_stage(stage: str, names: Sequence[str]) -> str:
    """What a stage is compared with: the one before it, or the graph that a block is cut from."""
    if is_block(stage):
        return PARTITIONED
    return names[max(names.index(stage) - 1, 0)]


def is_block(stage: str) -> bool:
    return stage.startswith(BLOCK_PREFIX) and "." not in stage


def is_layers(stage: str) -> bool:
    """Whether the stage is a block's network or engine."""
    return stage.startswith(BLOCK_PREFIX) and "." in stage


def block_and_view(stage: str) -> tuple[str, str]:
    """The block's name, and the view of its layers, which is empty for the block itself."""
    block, _, view = stage.partition(".")
    return block, view


def partition_graph(partition: Partition, stage: str) -> Snapshot:
    """The graph of ``partitioned``, of ``split`` or of a block."""
    if stage == PARTITIONED:
        return partitioned_graph(partition)
    if stage == SPLIT:
        return split_graph(partition)
    return block_graph(partition, partition.block(stage))
