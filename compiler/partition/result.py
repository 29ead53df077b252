"""A partition: the blocks in execution order, and why each PyTorch node is where it is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from compiler.base.errors import CheckFailed, InputError, did_you_mean
from compiler.graph.lowered import Code, Reason
from compiler.graph.snapshot import Snapshot
from compiler.graph.subgraph import Boundary, boundary_of
from compiler.settings.options import Settings

Placement = Literal["tensorrt", "torch"]
BLOCK_PREFIX = "_run_on_"
"""Blocks are named as Torch-TensorRT names them."""
ENGINE_PREFIX = f"{BLOCK_PREFIX}acc"
TORCH_PREFIX = f"{BLOCK_PREFIX}gpu"
SUPPORTED_CODES: tuple[Code, ...] = ("small_block", "speed")
"""The reasons of nodes that run in PyTorch although nothing blocks them."""


class Block(NamedTuple):
    name: str
    kind: Placement
    nodes: tuple[str, ...]

    @property
    def short_name(self) -> str:
        return without_prefix(self.name)


class Summary(NamedTuple):
    nodes: int
    supported: int
    """Nodes that could be in TensorRT. Some are not: in too small a block, or for speed."""
    in_tensorrt: int
    engines: int


@dataclass(frozen=True, eq=False)
class Partition:
    snapshot: Snapshot
    settings: Settings
    blocks: tuple[Block, ...]
    reasons: Mapping[str, Reason]
    """Holds exactly the nodes that run in PyTorch."""
    warnings: tuple[str, ...] = ()

    @cached_property
    def engines(self) -> tuple[Block, ...]:
        return tuple(block for block in self.blocks if block.kind == "tensorrt")

    @cached_property
    def block_of(self) -> dict[str, Block]:
        return {name: block for block in self.blocks for name in block.nodes}

    @cached_property
    def blockers(self) -> list[str]:
        """The nodes that no engine could take, in execution order."""
        return [name for name in self.fallbacks if self.reasons[name].code not in SUPPORTED_CODES]

    @cached_property
    def has_stranded(self) -> bool:
        return any(reason.code == "small_block" for reason in self.reasons.values())

    @cached_property
    def fallbacks(self) -> list[str]:
        return [node.name for node in self.snapshot.ops if node.name in self.reasons]

    @cached_property
    def summary(self) -> Summary:
        total = len(self.snapshot.ops)
        supported, placed = total - len(self.blockers), total - len(self.reasons)
        total -= sum(reason.code == "graph_break" for reason in self.reasons.values())  # no ops
        return Summary(total, supported, placed, len(self.engines))

    def block(self, name: str) -> Block:
        """The block called ``name``, with or without its prefix."""
        for block in self.blocks:
            if name in (block.name, block.short_name):
                return block
        hint = did_you_mean(name, (block.name for block in self.blocks))
        raise InputError(f"There is no block {name!r}.{hint or ' `trtviz report` lists them.'}")

    def boundary(self, block: Block) -> Boundary:
        if block.name not in self._boundaries:
            self._boundaries[block.name] = boundary_of(self.snapshot, block.nodes)
        return self._boundaries[block.name]

    def full_compilation_failure(self) -> str | None:
        """What ``require_full_compilation`` has to say against this partition, if anything."""
        if not (self.settings.require_full_compilation and self.blockers):
            return None
        named = (f"{n} ({self.snapshot[n].op}: {self.reasons[n].code})" for n in self.blockers)
        return (
            f"Full compilation was required, but these nodes stay in PyTorch: {', '.join(named)}."
        )

    def check(self) -> None:
        if failure := self.full_compilation_failure():
            raise CheckFailed(failure)

    @cached_property
    def _boundaries(self) -> dict[str, Boundary]:
        return {}


def block_name(kind: Placement, index: int) -> str:
    prefix = ENGINE_PREFIX if kind == "tensorrt" else TORCH_PREFIX
    return f"{prefix}_{index}"


def without_prefix(name: str) -> str:
    """A block's or a stage's name as it is shown."""
    return name.removeprefix(BLOCK_PREFIX)
