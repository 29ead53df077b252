"""Overlays: a figure on each box, with a fill that says the same."""

import shlex
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Sequence

from compiler.base.text import percent
from compiler.graph.laid_out import with_bodies_laid_out
from compiler.graph.snapshot import Node
from compiler.graph.values import DATA_TYPES
from compiler.partition.result import Partition
from compiler.protocol.bisecting import NodeErrors
from compiler.protocol.timings import Profile
from trtviz.maps.captions import wrapped
from trtviz.maps.drawing import MUTED, TEXT, Box, BoxLine, BoxStyle
from trtviz.maps.groups import BoxGroup

BLANK = "#ffffff"
HEAT = ("#fffbe6", "#ffeda8", "#fed06e", "#fda55a", "#f47d62")
"""Each step is darker than the last, so the order survives any colour blindness, and grey print."""


class Overlay(ABC):
    note: str
    scale: tuple[BoxStyle, ...]

    @abstractmethod
    def measure(self, group: BoxGroup) -> tuple[str, list[str]]:
        """The fill, and the lines that put it in words."""

    def likeness(self, node: Node) -> Hashable:
        """What two nodes must share for one to stand for the other in a repeat."""
        return None

    def paint(self, box: Box, group: BoxGroup) -> Box:
        fill, texts = self.measure(group)
        lines = (
            BoxLine(line, TEXT, bold=not at)
            for at, text in enumerate(texts)
            for line in wrapped(text)
        )
        return box._replace(fill=fill, lines=(*box.lines, *lines), tooltip=(*texts, *box.tooltip))


class PrecisionOverlay(Overlay):
    FILLS = {"16 bits or fewer": "#bfe3f7", "mixed": "#fff3b8", "32 bits or more": "#fdb77e"}
    note = "Overlay: the floating-point type that each node gives, and the rule that chose it"
    scale = tuple(BoxStyle(meaning, fill, MUTED) for meaning, fill in FILLS.items())

    def likeness(self, node: Node) -> Hashable:
        return bool(node.note)

    def measure(self, group: BoxGroup) -> tuple[str, list[str]]:
        nodes = [node for node in group.nodes if not node.is_inserted_cast] or group.nodes
        counts = Counter(dtype for node in nodes if (dtype := _float_type(node)))
        if not counts:
            return BLANK, []
        narrow = {DATA_TYPES[dtype].bytes <= 2 for dtype in counts}
        low, mixed, high = self.FILLS.values()
        names = [
            DATA_TYPES[dtype].short + (f" ×{count}" if len(counts) > 1 else "")
            for dtype, count in counts.most_common()
        ]
        widest = max(nodes, key=lambda n: (bool(n.note), _float_type(n) == "float32"))
        fill = mixed if len(narrow) > 1 else low if True in narrow else high
        is_reason = widest.note not in ("", "fp16", "bf16")  # those only repeat the type
        return fill, [", ".join(names), widest.note] if is_reason else [", ".join(names)]


class ErrorOverlay(Overlay):
    STEPS = (1e-5, 1e-3)
    MEANINGS = ("error under 1e-5", "under 1e-3", "more", "fails: inherited", "goes wrong here")
    scale = tuple(BoxStyle(meaning, fill, MUTED) for meaning, fill in zip(MEANINGS, HEAT))

    def __init__(self, errors: NodeErrors) -> None:
        self.errors, runner = errors
        how = "emulated on the CPU" if runner == "emulator" else "measured on the GPU"
        self.note = f"Overlay: error against eager PyTorch, as a share of the values' size, {how}"

    def likeness(self, node: Node) -> Hashable:
        return node.name in self.errors and self.errors[node.name].remark

    def measure(self, group: BoxGroup) -> tuple[str, list[str]]:
        found = (self.errors[node.name] for node in group.members if node.name in self.errors)
        worst = max(found, key=lambda e: (not e.own_passed, not e.passed, e.error), default=None)
        if worst is None:
            return BLANK, []
        where = f" at {worst.name}" if len(group.members) > 1 else ""
        text = f"error {worst.error:.2g}{where}"
        if worst.remark:
            return HEAT[-2 if worst.own_passed else -1], [text, worst.remark]
        return HEAT[bisect_right(self.STEPS, worst.error)], [text]


class TimeOverlay(Overlay):
    STEPS = (0.01, 0.03, 0.1, 0.3)
    MEANINGS = ("under 1% of the time", "1 to 3%", "3 to 10%", "10 to 30%", "30% or more")
    scale = tuple(BoxStyle(meaning, fill, MUTED) for meaning, fill in zip(MEANINGS, HEAT))

    def __init__(self, profile: Profile, warning: str) -> None:
        self.times = profile.node_times()
        self.total = sum(layer.milliseconds for layer in profile.layers)
        self.note = (
            f"Overlay: time per layer on {profile.gpu}. End to end, eager takes "
            f"{profile.eager.median:.3f} ms and compiled {profile.compiled.median:.3f} ms. "
            f"{warning}"
        )

    def measure(self, group: BoxGroup) -> tuple[str, list[str]]:
        if not (spent := self._spent(group.members)):
            return BLANK, []
        repeats = " in all repeats" if group.pair else ""
        text = f"{spent:.3f} ms{repeats} · {percent(spent, self.total)}"
        return HEAT[bisect_right(self.STEPS, spent / self.total)], [text]

    def _spent(self, nodes: Sequence[Node]) -> float:
        return sum(self.times.get(node.name, 0.0) for node in nodes)


def profile_mismatch(profile: Profile, partition: Partition) -> str:
    """A warning if the times were not measured on this partition."""
    block_of = {name: block.name for name, block in partition.block_of.items()}
    holders = with_bodies_laid_out(partition.snapshot).holders
    block_of |= {name: block_of[holder] for name, holder in holders.items()}
    timed = ((name, layer.block) for layer in profile.layers for name in layer.nodes)
    if all(block_of.get(name) == block for name, block in timed):
        return ""
    flags = shlex.join(profile.flags) or "the default settings"
    return f"The profile is of another model or partition. It was measured with {flags}."


def _float_type(node: Node) -> str:
    dtypes = (part.dtype for part in node.value.parts() if part.dtype in DATA_TYPES)
    return next((dtype for dtype in dtypes if "float" in dtype), "")
