"""One model, open in a process that has torch. Jobs work on this, and it keeps what they share."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import fx

from compiler.cache import digest
from compiler.convert.support import judge
from compiler.engine.library import LibraryMissing, load_library
from compiler.engine.source import BlockSource
from compiler.extensions import unstamped_converters
from compiler.fingerprint import code_digest, inputs_stamp
from compiler.graph.analysis import Analysis, Fatality
from compiler.graph.archive import Archive
from compiler.graph.exported import Signature, read_exported
from compiler.graph.ranges import Ranges, resolve_ranges
from compiler.lowering.driver import Observer, lower
from compiler.partition.result import Partition
from compiler.partition.split import partition
from compiler.plugins import import_plugins
from compiler.program.inputs import Inputs, example_inputs
from compiler.program.load import load_exported
from compiler.program.merged_inputs import merged_inputs
from compiler.program.modes import compiling_modes, default_dtype_of
from compiler.program.program import Program
from compiler.program.weights import WeightStore
from compiler.progress import Progress, Step, silent
from compiler.runtime.devices import pick_runner
from compiler.settings import Settings

if TYPE_CHECKING:
    from compiler.peer.target import PeerTarget

KEPT_LOWERINGS = 3


class Lowered(NamedTuple):
    program: Program
    analysis: Analysis
    nodes: dict[str, fx.Node]
    peer: "PeerTarget | None" = None
    """Set when Torch-TensorRT did the lowering. It then partitions and builds too."""


class Workbench:
    def __init__(self, path: Path, settings: Settings) -> None:
        """Of ``settings``, only those of the load phase are kept."""
        self.archive = Archive(path, settings.program)
        self.exported = read_exported(self.archive)
        self._imports, self._trust = settings.imports, settings.trust
        if settings.target != "trtviz":  # the user's modules may import it, which needs our patches
            from compiler.peer.package import load_peer

            load_peer()
        import_plugins(self._imports)
        self._default_dtype = default_dtype_of(self.exported.snapshot)
        self.fatal: Mapping[str, Fatality] = {}
        self._store = WeightStore(self.archive)
        self._lowered: dict[Hashable, Lowered] = {}

    @property
    def plugin_stamps(self) -> dict[str, str]:
        return import_plugins(self._imports)

    @cached_property
    def signature(self) -> Signature:
        """The exported signature, with what the file's own example inputs add to it."""
        merged = merged_inputs(
            self.exported.snapshot,
            lambda: example_inputs(self.archive, self.exported, trust=self._trust).values,
        )
        return self.exported.signature._replace(merged=merged)

    def own_modes(self) -> AbstractContextManager[None]:
        """To work within, since this process may be the caller's, under autocast or the like."""
        return compiling_modes(self._default_dtype)

    def exported_program(self, settings: Settings) -> Program:
        """A fresh program, as exported. Running it is what eager PyTorch computes."""
        program = load_exported(self.exported, self._store, settings)
        program.warnings += self.exported.warnings

        def inputs() -> list[object]:
            values, warning = self.example_inputs(settings)
            if warning and warning not in program.warnings:
                program.warnings.append(warning)
            return values

        program.example_inputs = inputs
        return program

    def example_inputs(self, settings: Settings) -> Inputs:
        return example_inputs(self.archive, self.exported, settings.inputs, settings.trust)

    def ranges(self, settings: Settings) -> Ranges:
        return resolve_ranges(self.exported.symbols, settings.shape_ranges)

    def lowered(
        self, settings: Settings, progress: Progress = silent, observers: Iterable[Observer] = ()
    ) -> Lowered:
        """Observers see the passes only if these settings have not been lowered before."""
        key = settings.of("load", "lower"), *inputs_stamp(settings.inputs).values()
        known = self._lowered.pop(key) if key in self._lowered else None
        self._lowered[key] = known or self.lower(settings, progress, observers)
        if len(self._lowered) > KEPT_LOWERINGS:
            del self._lowered[next(iter(self._lowered))]
        return self._lowered[key]

    def lower(
        self, settings: Settings, progress: Progress = silent, observers: Iterable[Observer] = ()
    ) -> Lowered:
        if settings.target == "torch-tensorrt":
            from compiler.peer.target import PeerTarget

            peer = PeerTarget(self, settings, progress)
            analysis = replace(peer.analysis, symbols=self.exported.symbols)
            return Lowered(peer.program, analysis, peer.program.by_name(), peer)
        progress(Step("Loading the graph"))
        program = self.exported_program(settings)
        stages = lower(program, self.exported.snapshot, progress, observers)
        try:
            library = load_library(settings.library)
        except LibraryMissing as error:
            if settings.library != "auto":
                raise
            library = None
            program.warnings.append(f"Support is unchecked: no converter was tried. {error}")
        if not self.exported.has_weights:
            program.warnings.append(
                "The model was exported on the meta device: building needs real weights."
            )
        verdicts = judge(program, stages[-1].snapshot, library, progress, self.fatal)
        title = library.title if library else ""
        warnings, symbols = tuple(program.warnings), self.exported.symbols
        analysis = Analysis(tuple(stages), verdicts, title, warnings, symbols)
        return Lowered(program, analysis, program.by_name())

    def partition(self, settings: Settings, progress: Progress = silent) -> Partition:
        _, analysis, _, peer = self.lowered(settings, progress)
        return peer.partition(settings, progress) if peer else partition(analysis, settings)

    def source(self, settings: Settings, names: Sequence[str], title: str) -> BlockSource:
        """Some nodes of the lowered graph, ready to be converted and built."""
        _, analysis, nodes, peer = self.lowered(settings)
        if peer:
            pick_runner(settings)  # it cannot even build without a GPU
        library, ranges = load_library(settings.library), self.ranges(settings)
        code = digest(self._converter_code, analysis.library)
        given = title, tuple(names), analysis.lowered, nodes, ranges, library, code
        return BlockSource(*given, other_builder=peer.build if peer else None)

    @property
    def _converter_code(self) -> str:
        stamps = self.plugin_stamps
        return digest(code_digest(), sorted(stamps.values()), unstamped_converters(stamps))


def analyse(
    bench: Workbench, progress: Progress, settings: Settings
) -> tuple[Analysis, dict[str, str]]:
    """The job that lowers. It also gives the stamps of the users' files that it rests on."""
    return bench.lowered(settings, progress).analysis, bench.plugin_stamps


def split(bench: Workbench, progress: Progress, settings: Settings) -> tuple[Any, ...]:
    """The job that partitions for another target. The front has the snapshot already."""
    made = bench.partition(settings, progress)
    return made.blocks, made.reasons, made.warnings
