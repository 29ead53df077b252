"""One model, open in a process that has torch. Jobs work on this, and it keeps what they share."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

from compiler.base.cache import digest
from compiler.base.fingerprint import code_digest, inputs_stamp
from compiler.device.gpus import pick_runner
from compiler.device.library import load_library
from compiler.engine.spec import EngineSpec
from compiler.graph.ranges import Ranges, resolve_ranges
from compiler.graph.shape_profiles import resolve_profiles
from compiler.graph.size_names import SizeNames
from compiler.graph.stopped import PassFailed, error_of, reworded
from compiler.lowering.driver import Observer
from compiler.partition.barriers import barred_nodes
from compiler.partition.result import Partition
from compiler.program.batches import Batch
from compiler.program.inputs import Inputs, example_inputs
from compiler.program.joined_inputs import joined_inputs
from compiler.program.load import load_exported
from compiler.program.merged_inputs import merged_inputs
from compiler.program.modes import compiling_modes, default_dtype_of
from compiler.program.program import Program
from compiler.program.weights import WeightStore
from compiler.protocol.progress import Progress, silent
from compiler.protocol.results import ConverterCrash
from compiler.pt2.archive import Archive
from compiler.pt2.exported import Signature, read_exported
from compiler.pt2.joined_archive import open_archive
from compiler.settings.options import Settings
from compiler.targets.choice import target_of
from compiler.targets.target import Lowered
from compiler.worker.input_sets import InputSets
from compiler.worker.local_registrations import unstamped_converters
from compiler.worker.user_imports import import_plugins

KEPT_LOWERINGS = 3


class LoadedModel:
    def __init__(self, source: Path | Archive, settings: Settings) -> None:
        """Of ``settings``, only those of the load phase are kept."""
        self.archive = source if isinstance(source, Archive) else _opened(source, settings)
        self.exported = read_exported(self.archive)
        self._imports, self._trust = settings.imports, settings.trust
        target_of(settings).prepare()
        import_plugins(self._imports)
        self._default_dtype = default_dtype_of(self.exported.snapshot)
        self.crashes: Mapping[str, ConverterCrash] = {}
        self._store = WeightStore(self.archive)
        self._lowered: dict[Hashable, Lowered] = {}
        self._peaks: dict[Hashable, dict[str, float]] = {}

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
        key = _lowering_key(settings.replace(fp32_nodes=(), fp32_ops=(), fp32_modules=()))
        program.peaks = self._peaks.setdefault(key, {})
        if settings.calibration:
            batches = self.input_sets(settings).batches
            program.calibration = lambda: (batch.values for batch in batches(settings.calibration))
        return program

    def example_inputs(self, settings: Settings) -> Inputs:
        """What compiling runs the model on: the first batch for calibration, or its own."""
        batch = next(self.input_sets(settings).batches(settings.calibration))
        return Inputs(batch.values, batch.warning)

    def tested_batch(self, settings: Settings) -> Batch:
        """What a job that needs only one batch runs the compiled model on."""
        return next(self.input_sets(settings).batches(settings.inputs))

    def input_sets(self, settings: Settings) -> InputSets:
        return InputSets(self.archive, self.exported, settings.trust, settings.size_names)

    def ranges(self, settings: Settings) -> Ranges:
        return resolve_ranges(self.exported.symbols, settings.shape_ranges, settings.size_names)

    def shape_profiles(self, settings: Settings) -> tuple[Ranges, ...]:
        given = settings.shape_ranges, settings.size_names, settings.shape_profiles
        return resolve_profiles(self.exported.symbols, *given)

    def lowered(
        self, settings: Settings, progress: Progress = silent, observers: Iterable[Observer] = ()
    ) -> Lowered:
        """Observers see the passes only if these settings have not been lowered before."""
        key = _lowering_key(settings)
        known = self._lowered.pop(key) if key in self._lowered else None
        self._lowered[key] = known or self.lower(settings, progress, observers)
        if len(self._lowered) > KEPT_LOWERINGS:
            del self._lowered[next(iter(self._lowered))]
        return self._lowered[key]

    def lower(
        self, settings: Settings, progress: Progress = silent, observers: Iterable[Observer] = ()
    ) -> Lowered:
        try:
            return target_of(settings).lower(self, settings, progress, observers)
        except PassFailed as error:
            self.ranges(settings)  # a bad range is no fault of the pass that first reads it
            graphs = (stage.snapshot for stage in error.lowering.stages)
            sizes = SizeNames(self.exported.symbols, settings.size_names, graphs)
            raise error_of(reworded(error.lowering, sizes.text)) from error.__cause__

    def partition(self, settings: Settings, progress: Progress = silent) -> Partition:
        return self.lowered(settings, progress).partition(settings, progress)

    def engine_spec(self, settings: Settings, names: Sequence[str], title: str) -> EngineSpec:
        """Some nodes of the lowered graph, ready to be converted and built."""
        if not settings.abilities.has_emulator:
            pick_runner(settings)  # it raises with no GPU
        return self.spec_of(settings, names, title)

    def spec_of(self, settings: Settings, names: Sequence[str], title: str) -> EngineSpec:
        """The same, whether or not this machine can build it."""
        lowered = self.lowered(settings)
        return EngineSpec(
            name=title,
            names=tuple(names),
            snapshot=lowered.lowering.lowered,
            nodes=lowered.nodes,
            ranges=self.ranges(settings),
            library=load_library(settings.library),
            converter_code=digest(self._converter_code, lowered.lowering.library),
            other_builder=lowered.builder,
            barriers=barred_nodes(lowered.lowering, settings),
            shape_profiles=() if lowered.builder else self.shape_profiles(settings),
        )

    @property
    def _converter_code(self) -> str:
        stamps = self.plugin_stamps
        return digest(code_digest(), sorted(stamps.values()), unstamped_converters(stamps))


def _opened(path: Path, settings: Settings) -> Archive:
    return open_archive(path, settings.program, joined_inputs)


def _lowering_key(settings: Settings) -> Hashable:
    return settings.of("load", "lower"), *inputs_stamp(settings.calibration).values()
