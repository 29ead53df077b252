"""What differs between two partitions of one model."""

from typing import NamedTuple

from compiler.partition.result import Block, Partition
from compiler.text import plural


class Changes(NamedTuple):
    engines_before: int
    engines_after: int
    left: list[str]
    """Nodes that were in TensorRT and are now in PyTorch."""
    joined: list[str]
    to_build: list[Block]
    """The new partition's engines that the old one does not have."""

    def __str__(self) -> str:
        before, after = self.engines_before, self.engines_after
        parts = [
            plural(after, "engine") if before == after else f"{before} → {plural(after, 'engine')}"
        ]
        if self.left:
            parts.append(f"{plural(len(self.left), 'node')} left TensorRT")
        if self.joined:
            parts.append(f"{plural(len(self.joined), 'node')} joined TensorRT")
        return ", ".join(parts if self.left or self.joined else [*parts, "no node changed sides"])


def changes_between(old: Partition, new: Partition) -> Changes:
    """Nodes that only one lowering has, such as casts, are not counted as moved."""
    left = [n for n in new.fallbacks if n not in old.reasons and n in old.snapshot]
    joined = [n for n in old.fallbacks if n not in new.reasons and n in new.snapshot]
    known = {block.nodes: block for block in old.engines}
    to_build = [
        block for block in new.engines if not _is_same_engine(old, known.get(block.nodes), new)
    ]
    return Changes(len(old.engines), len(new.engines), left, joined, to_build)


def _is_same_engine(old: Partition, block: Block | None, new: Partition) -> bool:
    if block is None or old.settings.of("load", "build") != new.settings.of("load", "build"):
        return False
    if old.snapshot is new.snapshot:
        return True
    same_compiler = (old.settings.library, old.settings.target) == (
        new.settings.library,
        new.settings.target,
    )
    return same_compiler and all(old.snapshot[n][:7] == new.snapshot[n][:7] for n in block.nodes)
