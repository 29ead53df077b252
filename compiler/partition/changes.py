"""What differs between two partitions of one model."""

from typing import NamedTuple

from compiler.base.text import plural
from compiler.partition.result import Block, Partition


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
    left, joined = list(only_taken_by(old, new)), list(only_taken_by(new, old))
    known = {block.nodes: block for block in old.engines}
    to_build = [
        block for block in new.engines if not _is_same_engine(old, known.get(block.nodes), new)
    ]
    return Changes(len(old.engines), len(new.engines), left, joined, to_build)


def only_taken_by(taker: Partition, other: Partition) -> dict[str, str]:
    """The nodes that only ``taker`` has in TensorRT, each with its fallback node in ``other``.

    Nodes that only one lowering has, such as casts, are left out.
    """
    if pairs_by_name(taker, other):
        return {n: n for n in other.fallbacks if n not in taker.reasons and n in taker.snapshot}
    taken = {name for node in taker.snapshot.ops for name in node.origin.nodes}
    taken -= _exported_fallbacks(taker).keys()
    return {name: node for name, node in _exported_fallbacks(other).items() if name in taken}


def pairs_by_name(first: Partition, second: Partition) -> bool:
    """If not, the graphs were lowered in different ways, and only exported names mean the same."""
    a, b = first.settings, second.settings
    return (a.target, a.skip_passes) == (b.target, b.skip_passes)


def _exported_fallbacks(partition: Partition) -> dict[str, str]:
    """Each exported node with a part in PyTorch, and that part: a blocker, if one is."""
    found: dict[str, str] = {}
    for name in (*partition.blockers, *partition.fallbacks):
        for exported in partition.snapshot[name].origin.nodes:
            found.setdefault(exported, name)
    return found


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
