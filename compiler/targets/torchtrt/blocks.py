"""Reading the blocks out of the module that Torch-TensorRT's partitioner made."""

from collections.abc import Iterator, Mapping
from itertools import groupby

from torch import fx

from compiler.base.text import listed
from compiler.graph.lowered import Reason
from compiler.graph.snapshot import Snapshot
from compiler.partition.result import ENGINE_PREFIX, Block, block_name
from compiler.targets.torchtrt.package import NAME


def read_blocks(split: fx.GraphModule, lowered: Snapshot) -> tuple[Block, ...]:
    """Engines keep their names. Its global partitioner leaves the PyTorch nodes between them."""
    engine_of = dict(_placements(split))
    engine_of |= {node.name: "" for node in lowered.ops if node.name not in engine_of}  # dead ones
    position = {node.name: index for index, node in enumerate(lowered.ops)}
    blocks = []
    for index, (engine, run) in enumerate(groupby(engine_of, engine_of.__getitem__)):
        names = tuple(sorted(run, key=position.__getitem__))
        blocks.append(
            Block(engine, "tensorrt", names)
            if engine
            else Block(block_name("torch", index), "torch", names)
        )
    return tuple(blocks)


def with_stranded(
    blocks: tuple[Block, ...], blocked: Mapping[str, Reason], lowered: Snapshot, minimum: int
) -> dict[str, Reason]:
    """A reason for each node in PyTorch, also for those that it supports."""
    reasons: dict[str, Reason] = {}
    for block in (block for block in blocks if block.kind == "torch"):
        supported = [name for name in block.nodes if name not in blocked]
        around = {
            other: None
            for name in supported
            for other in (*lowered[name].inputs, *lowered.users[name])
        }
        cutters = listed(name for name in around if name in blocked)
        message = (
            f"Torch-TensorRT supports it, but by its count the block is under {minimum} nodes, or "
            "is tied to an unsupported node by a value that is no tensor."
            + (f" It is cut off by {cutters}." if cutters else "")
        )
        stranded = Reason("small_block", message, "Lower min_block_size, or mend what cuts it off.")
        reasons |= {name: blocked.get(name, stranded) for name in block.nodes}
    return reasons


def _placements(split: fx.GraphModule) -> Iterator[tuple[str, str]]:
    """Each lowered node in execution order, with its engine's name or an empty one."""
    seen = set()
    for outer in split.graph.nodes:
        inner = split.get_submodule(outer.target) if outer.op == "call_module" else None
        members = inner.graph.nodes if isinstance(inner, fx.GraphModule) else [outer]
        engine = outer.target if inner and outer.target.startswith(ENGINE_PREFIX) else ""
        for node in members:
            # The getitem that unpacks a block's result carries the meta of the node that made it.
            if node.op == "call_function" and (name := node.meta.get(NAME)) and name not in seen:
                seen.add(name)
                yield name, engine
