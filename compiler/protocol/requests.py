"""Every job that the front can ask of the worker, each with the type of its result.

``compiler.worker.jobs.handlers`` pairs them with the functions that do them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from compiler.base.errors import TrtvizError
from compiler.graph.lowered import LoweredModel, Reason
from compiler.graph.snapshot import Snapshot
from compiler.partition.result import Block
from compiler.protocol.bisecting import Finding, NodeErrors, Probe
from compiler.protocol.results import ConverterCrash, Verification
from compiler.protocol.timings import Profile, Timing
from compiler.pt2.memory_archive import Contents
from compiler.settings.options import Settings

Result = TypeVar("Result", covariant=True)
Stamps = dict[str, str]
"""For each of the user's files, a mark that changes when it is edited."""


@dataclass(frozen=True)
class Job(Generic[Result]):
    """A job's fields are the keyword arguments of its handler."""


class StampedLowering(NamedTuple):
    lowering: LoweredModel
    stamps: Stamps
    """Of the imported files that it rests on."""


class Blocks(NamedTuple):
    """A partition without its snapshot and settings, which the front has already."""

    blocks: tuple[Block, ...]
    reasons: dict[str, Reason]
    warnings: tuple[str, ...]


class Skeleton(NamedTuple):
    files: dict[str, bytes]
    """By name: the converter, its test, and the tensors that the test reads."""
    tested: tuple[str, ...]
    untested: int
    """How many other ways of calling the op the model has."""


class ScriptRun(NamedTuple):
    engines: list[dict[str, str]]
    """The dtype of each node of each engine."""
    shapes: dict[str, dict[str, Sequence[int]]]
    """The ``min_shape``, ``opt_shape`` and ``max_shape`` of the engines' dynamic inputs."""


@dataclass(frozen=True)
class Lower(Job[StampedLowering]):
    """Run the passes, and try each node's converter. If a pass fails, the result says so."""

    fatal_pass: str = ""
    """A pass to stop at, since it kills the worker in the way that ``fate`` tells."""
    fate: str = ""


@dataclass(frozen=True)
class CheckBatches(Job[None]):
    """Refuse inputs and calibration batches that cannot be read, or do not fit the model."""


@dataclass(frozen=True)
class Split(Job[Blocks]):
    """Partition, for a target whose partitioner needs torch."""


@dataclass(frozen=True)
class DryRunScript(Job[ScriptRun]):
    """Run a call of Torch-TensorRT. It is given ``device`` and, without trust, ``program``."""

    code: str


@dataclass(frozen=True)
class StampImports(Job[Stamps]):
    """Stamp the files that the user's imports have loaded."""


@dataclass(frozen=True)
class ShowNetwork(Job[Snapshot]):
    """The TensorRT layers that a block converts to."""

    block: Block


@dataclass(frozen=True)
class ShowEngine(Job[Snapshot]):
    """The layers that TensorRT fused a block into. It needs a GPU."""

    block: Block


@dataclass(frozen=True)
class Build(Job[None]):
    """Each result comes as an event, so that a crash loses only the engine being built."""

    blocks: tuple[Block, ...]


@dataclass(frozen=True)
class SavePackage(Job[tuple[str, ...]]):
    """Write the folder that ``trtviz.load`` opens, and tell of engines cured or left untested."""

    folder: Path
    force: bool = False


@dataclass(frozen=True)
class Verify(Job[Verification]):
    """Run the compiled model beside the exported graph."""


@dataclass(frozen=True)
class VerifyBuilt(Job[Verification]):
    """Run a built folder beside the exported graph."""

    folder: Path


@dataclass(frozen=True)
class EngineKeys(Job[dict[str, str]]):
    """For each engine's block, the key that the cache files the engine under."""


@dataclass(frozen=True)
class CompareOutputs(Job[Verification]):
    """Run the exported graph beside that of an earlier version, both in PyTorch."""

    earlier: Path
    earlier_settings: Settings
    inputs: tuple[str, ...]
    """The name that each of the earlier version's inputs has now."""


@dataclass(frozen=True)
class Scaffold(Job[Skeleton]):
    """Draft a converter and its test for these lowered nodes, to be written to ``folder``."""

    names: tuple[str, ...]
    folder: Path


@dataclass(frozen=True)
class PickBatch(Job[str]):
    """Find the worst batch that fails, for a bisect to search on."""


@dataclass(frozen=True)
class MeasureProfile(Job[Profile]):
    """Time the model, each block and each fused layer."""

    torch_compile: bool = False


@dataclass(frozen=True)
class TimeCompiled(Job[Timing]):
    """Time only the whole compiled model."""


@dataclass(frozen=True)
class RunProbe(Job[Finding]):
    """One trial of a bisect."""

    probe: Probe
    fresh: bool = False
    """Forbids a cached engine, which would hide a fault that comes and goes."""
    outputs: Path | None = None
    """Where to save the model's outputs, for the user's own check."""
    threads: int = 0
    """How many torch is to use from now on, in a worker that runs beside others."""


@dataclass(frozen=True)
class MeasureNodeErrors(Job[NodeErrors]):
    """Each node's error and range of values."""


@dataclass(frozen=True)
class ExportCut(Job[dict[str, str]]):
    """Export some nodes as a model of their own. It gives the versions of the libraries."""

    names: tuple[str, ...]
    folder: Path
    exported: bool
    dynamic: bool
    anonymous: bool


class Request(NamedTuple):
    """A job, with the model and the settings that it is for."""

    job: Job[Any]
    path: Path
    identity: str
    settings: Settings
    crashes: dict[str, ConverterCrash] = {}
    """The nodes whose converters must not be tried again."""
    held: Contents | None = None
    """The model itself, if it is in the front's memory and not at ``path``."""


class Reply(NamedTuple):
    result: Any = None
    error: TrtvizError | None = None
    traceback: str = ""
    retire: bool = False
    """The process is of no further use: a CUDA error stays with it, as does a failed import."""
    outdated: bool = False
    """The job was not run, since a file that the process imported has been edited."""
