"""What profiling on a GPU gives, as plain data that any machine can show."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from compiler.base.formats import Format

FORMAT = Format()


class Timing(NamedTuple):
    """Milliseconds: the median of synchronised runs, with their 10th and 90th percentiles."""

    median: float
    low: float
    high: float
    runs: int

    def __str__(self) -> str:
        return f"{self.median:.3f} ms ({self.low:.3f} to {self.high:.3f})"


class LayerTime(NamedTuple):
    """One fused layer of an engine, or one node that runs in PyTorch."""

    block: str
    name: str
    milliseconds: float
    nodes: tuple[str, ...]
    """The lowered nodes that it does the work of. Some generated layers have none."""
    module: str = ""
    source: str = ""


class Candidate(NamedTuple):
    """One pair of settings that tuning measured."""

    partitioner: str
    min_block_size: int
    engines: int
    timing: Timing | None
    problem: str = ""
    """Why it cannot be chosen: it failed to build, or to verify."""


class Breakdown(NamedTuple):
    """Where the milliseconds of a call go. They add up to its median."""

    engines: float
    pytorch: float
    copies: float
    host: float
    """The time in which the GPU waits for Python, or Python for the GPU's answer."""

    def __str__(self) -> str:
        labels = "engines", "PyTorch blocks", "copies", "host"
        return ", ".join(f"{label} {time:.3f} ms" for label, time in zip(labels, self))


class Profile(NamedTuple):
    gpu: str
    library: str
    flags: tuple[str, ...]
    """The settings that were measured."""
    eager: Timing
    compiled: Timing
    """End to end, with CUDA graphs if ``cuda_graphs``."""
    cuda_graphs: bool
    blocks: Mapping[str, Timing]
    layers: tuple[LayerTime, ...]
    """Slowest first."""
    candidates: tuple[Candidate, ...] = ()
    """Fastest first; empty unless it was tuned."""
    breakdown: Breakdown | None = None
    """A stored profile need not have one."""
    torch_compile: Timing | None = None
    """Only if it was asked for."""

    @property
    def speedup(self) -> float:
        return self.eager.median / self.compiled.median

    def node_times(self) -> dict[str, float]:
        """Milliseconds per node. A fused layer's time is shared equally among its nodes."""
        times: dict[str, float] = defaultdict(float)
        for layer in self.layers:
            for name in layer.nodes:
                times[name] += layer.milliseconds / len(layer.nodes)
        return dict(times)


def encode_profile(profile: Profile) -> dict[str, Any]:
    return {
        "format": FORMAT.current,
        **profile._asdict(),
        "eager": profile.eager._asdict(),
        "compiled": profile.compiled._asdict(),
        "blocks": {name: timing._asdict() for name, timing in profile.blocks.items()},
        "layers": [layer._asdict() for layer in profile.layers],
        "candidates": [
            {**c._asdict(), "timing": c.timing and c.timing._asdict()} for c in profile.candidates
        ],
        "breakdown": profile.breakdown and profile.breakdown._asdict(),
        "torch_compile": profile.torch_compile and profile.torch_compile._asdict(),
    }


def decode_profile(data: Any) -> Profile:
    data = FORMAT.upgraded(data, "The profile")
    return Profile(
        gpu=str(data["gpu"]),
        library=str(data["library"]),
        flags=tuple(data["flags"]),
        eager=Timing(**data["eager"]),
        compiled=Timing(**data["compiled"]),
        cuda_graphs=bool(data["cuda_graphs"]),
        blocks={name: Timing(**timing) for name, timing in data["blocks"].items()},
        layers=tuple(LayerTime(**{**row, "nodes": tuple(row["nodes"])}) for row in data["layers"]),
        candidates=tuple(
            Candidate(**{**row, "timing": row["timing"] and Timing(**row["timing"])})
            for row in data["candidates"]
        ),
        breakdown=Breakdown(**parts) if (parts := data.get("breakdown")) else None,
        torch_compile=Timing(**peer) if (peer := data.get("torch_compile")) else None,
    )
