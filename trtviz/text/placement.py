"""Sentences about a partition that more than one inspector shows."""

from compiler.partition.result import Block, Partition


def splitting_effect(partition: Partition, block: Block) -> str:
    """Names the engines on both sides of a PyTorch block. Empty unless there are two."""
    index = partition.blocks.index(block)
    around = [b for b in partition.blocks[max(index - 1, 0) : index + 2] if b.kind == "tensorrt"]
    if len(around) < 2:
        return ""
    return (
        f"Its block, {block.short_name}, splits {around[0].short_name} from {around[1].short_name}."
    )
