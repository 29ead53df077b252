"""The three views of a profile, as rows of text. With no profile there are counts, and no times."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from compiler.base.text import listed, percent, plural, scaled
from compiler.partition.costs import BlockCost
from compiler.partition.result import Block, Partition, without_prefix
from compiler.protocol.timings import Candidate, LayerTime, Profile
from trtviz.text.charts import bar
from trtviz.tui.kit.lines import Line, Styled, fit, fit_end
from trtviz.tui.screens.study import labelled

PLACES = {"tensorrt": "TensorRT", "torch": "PyTorch"}
BAR_CELLS = 10


class ProfileTable(NamedTuple):
    name: str
    rows: int
    heading: str
    row: Callable[[int, int], Line]
    details: Callable[[int], list[Line]]


def layers_view(profile: Profile) -> ProfileTable:
    layers = profile.layers
    total = sum(layer.milliseconds for layer in layers)
    most = max((layer.milliseconds for layer in layers), default=0)

    def row(index: int, width: int) -> Line:
        layer, rest = layers[index], max(width - 44, 10)
        named = min(rest, 44) if rest > 70 else rest
        return [
            Styled(f"{layer.milliseconds:>8.4f}{percent(layer.milliseconds, total):>7} "),
            Styled(bar(layer.milliseconds, most, BAR_CELLS) + " ", "torch"),
            Styled(fit(without_prefix(layer.block), 9), "muted"),
            Styled(fit(listed(layer.nodes, 3) or layer.name, named) + " "),
            Styled(fit_end(layer.module, rest - named) if rest > named else "", "muted"),
        ]

    heading = f"{'ms':>8}{'share':>7} {'':<{BAR_CELLS}} {'block':<9}nodes"
    return ProfileTable(
        "layers", len(layers), heading, row, lambda at: list(_layer_details(layers[at]))
    )


def blocks_view(
    partition: Partition, costs: list[BlockCost], profile: Profile | None
) -> ProfileTable:
    blocks, times = partition.blocks, profile.blocks if profile else {}
    total, slowest = sum(cost.flops for cost in costs), max(times.values(), default=None)

    def row(index: int, width: int) -> Line:
        block, cost, timing = blocks[index], costs[index], times.get(blocks[index].name)
        sizes = (scaled(n, "B") for n in (cost.weight_bytes, cost.bytes_in + cost.bytes_out))
        counts = f"{cost.nodes:>6,}{percent(cost.flops, total):>7}" + "{:>10}{:>10}".format(*sizes)
        line = [Styled(f"{block.short_name:<9}{PLACES[block.kind]:<9}", block.kind), Styled(counts)]
        cells = min(max(width - 66, 1), 50)
        if timing and slowest:
            heat = bar(timing.median, slowest.median, cells)
            return [*line, Styled(f"{timing.median:>9.3f} ", "bold"), Styled(heat, block.kind)]
        return line

    def details(index: int) -> list[Line]:
        timing = times.get(blocks[index].name)
        timed = [labelled("Time", f"{timing}, run by itself")] if timing else []
        return [*timed, *_block_details(blocks[index], costs[index])]

    heading = f"{'block':<9}{'runs in':<9}{'nodes':>6}{'FLOPs':>7}{'weights':>10}{'in + out':>10}"
    if times:
        heading += f"{'ms':>9}"
    return ProfileTable("blocks", len(blocks), heading, row, details)


def candidates_view(candidates: tuple[Candidate, ...]) -> ProfileTable:
    most = max((found.timing.median for found in candidates if found.timing), default=0)

    def row(index: int, width: int) -> Line:
        partitioner, size, engines, timing, problem = candidates[index]
        line = [Styled(f"{fit(partitioner, 12)}{size:>10}{engines:>9}")]
        if timing is None:
            return [*line, Styled(f"  ✗ {problem}", "bad")]
        heat = bar(timing.median, most, min(max(width - 46, 1), 50))
        return [*line, Styled(f"{timing.median:>9.3f} ", "bold"), Styled(heat, "key")]

    def details(index: int) -> list[Line]:
        found = candidates[index]
        if found.timing is None:
            return [labelled("Failed", found.problem)]
        return [
            labelled("Time", str(found.timing)),
            [Styled("Enter applies these settings.", "key")],
        ]

    heading = f"{'partitioner':<12}{'block size':>10}{'engines':>9}{'ms':>9}"
    return ProfileTable("tuning", len(candidates), heading, row, details)


def _layer_details(layer: LayerTime) -> Iterator[Line]:
    yield labelled("Nodes", listed(layer.nodes, 12) or "none: TensorRT made this layer itself")
    facts = ("Module", layer.module), ("Source", layer.source), ("Layer", layer.name[:200])
    yield from (labelled(label, text) for label, text in facts if text)


def _block_details(block: Block, cost: BlockCost) -> Iterator[Line]:
    entering = f"{plural(cost.tensors_in, 'tensor')} in ({scaled(cost.bytes_in, 'B')})"
    leaving = f"{cost.tensors_out:,} out ({scaled(cost.bytes_out, 'B')})"
    yield labelled("Counts", f"{scaled(cost.flops, 'FLOPs')}; {entering}, {leaving}")
    yield labelled("Nodes", listed(block.nodes, 6))
