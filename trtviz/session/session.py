"""An open model. The command line, the TUI and the Python API all work through this."""

from __future__ import annotations

import os
from collections.abc import Hashable
from contextlib import AbstractContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from compiler.base.errors import InputError
from compiler.base.fingerprint import edited_files, inputs_stamp
from compiler.graph.lowered import LoweredModel, Stage
from compiler.graph.ranges import Ranges, resolve_ranges
from compiler.graph.shape_profiles import resolve_profiles
from compiler.graph.size_names import SizeNames
from compiler.graph.snapshot import Snapshot
from compiler.graph.stopped import PassFailed, error_of
from compiler.graph.symbols import Symbol
from compiler.partition.result import Block, Partition
from compiler.partition.selectors import names_nodes, with_names, with_selectors
from compiler.partition.split import partition
from compiler.partition.stages import (
    EXPORTED,
    PARTITION_STAGES,
    block_and_view,
    full_name,
    is_layers,
    partition_graph,
    previous_stage,
    reached_name,
    stage_names,
)
from compiler.partition.views import PARTITIONED, SPLIT
from compiler.protocol import requests
from compiler.protocol.progress import Progress, silent
from compiler.protocol.requests import Job, Request, Result
from compiler.protocol.results import EngineResult, Verification
from compiler.pt2.archive import Archive
from compiler.pt2.exported import Exported, read_exported
from compiler.pt2.joined_archive import require_a_graph
from compiler.settings.options import Settings
from trtviz.session import lowering_cache
from trtviz.session.batch_check import check_once
from trtviz.session.builds import build_each, with_named_sizes
from trtviz.session.executors import Executor, InProcess, Worker
from trtviz.session.fatal_converters import FatalConverters
from trtviz.session.fatal_passes import lower_in_worker
from trtviz.session.machine import gpu_name
from trtviz.session.model_source import LiveModel, ModelSource, on_current_weights
from trtviz.session.saved_graphs import default_settings, require_whole_model

if TYPE_CHECKING:
    import networkx

LAYER_VIEWS = {"network": requests.ShowNetwork, "engine": requests.ShowEngine}
"""The jobs behind the stages ``<block>.network`` and ``<block>.engine``."""
KEPT_PARTITIONS = 16


class Session:
    """Methods that take ``progress`` may wait for the worker; the rest answer at once.

    Those that take ``settings`` default to the session's own, and leave them as they are.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | LiveModel,
        settings: Settings | None = None,
        *,
        in_process: bool = False,
    ) -> None:
        model = Path(path) if isinstance(path, str | os.PathLike) else path
        self.settings = settings or (
            default_settings(model) if isinstance(model, Path) else Settings()
        )
        self._source = ModelSource(model, self.settings.program)
        self.path = self.archive.path
        """The model's file; or for a model in memory, only its name."""
        self.in_process = in_process
        self.executor: Executor = InProcess() if in_process else Worker()
        self._loaded_with = self.settings.imports
        self._fatal = FatalConverters()
        self._stamps: dict[str, str] = {}
        self._lowerings: dict[Hashable, LoweredModel] = {}
        self._stopped: dict[Hashable, LoweredModel] = {}
        self._partitions: dict[Settings, Partition] = {}
        self._networks: dict[Hashable, Snapshot] = {}
        self._engines: dict[Hashable, EngineResult] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.executor.cancel()
        self.executor.close()
        self._source.close()

    def cancel(self) -> None:
        """Stop what the worker is doing. The call that waits for it raises ``Cancelled``."""
        self.executor.cancel()

    def steady(self) -> AbstractContextManager[None]:
        """Catch up with the weights of a model in memory, and do not look again within the block.

        Looking means reading them all. A weight that changes meanwhile fails the job that reads it.
        """
        return self._source.steady(self._forget_weights)

    def model_file(self) -> Path:
        """A .pt2 for another program to read. For a model in memory, it lasts until ``close``."""
        return self._source.file()

    @property
    def archive(self) -> Archive:
        return self._source.archive

    @cached_property
    def exported(self) -> Exported:
        """The program as it is in the file. Reading it needs no torch, and runs nothing."""
        return read_exported(self.archive)

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """The dynamic sizes of the inputs. With a lowering at hand, the file is not read."""
        known = [] if "exported" in vars(self) else list(self._lowerings.values())
        return (known[0] if known else self.exported).symbols

    def ranges(self, settings: Settings | None = None) -> Ranges:
        settings = settings or self.settings
        given = settings.shape_ranges, settings.size_names
        resolve_profiles(self.symbols, *given, settings.shape_profiles)  # to refuse a bad one
        return resolve_ranges(self.symbols, *given)

    def sizes(self, settings: Settings | None = None) -> SizeNames:
        """Spells the dynamic sizes in a value, a node or a graph as people read them."""
        namings = (settings or self.settings).size_names
        graphs = [self._exported_graph(), *(known.lowered for known in self._lowerings.values())]
        return SizeNames(self.symbols, namings, graphs)

    def lasting(self, settings: Settings | None = None) -> Settings:
        """The settings for saving: their nodes are followed into a new export, or refused there."""
        settings = settings or self.settings
        if not names_nodes(settings):
            return settings
        return with_selectors(settings, self._exported_graph())

    def by_name(self, settings: Settings | None = None) -> Settings:
        """The inverse of ``lasting``: the settings with each node by its name in this export."""
        settings = settings or self.settings
        return with_names(settings, self._exported_graph()) if names_nodes(settings) else settings

    @on_current_weights
    def run(
        self,
        job: Job[Result],
        progress: Progress = silent,
        settings: Settings | None = None,
    ) -> Result:
        """Have the worker do one of the jobs of ``compiler.protocol.requests``."""
        settings = settings or self.settings
        if edited := self._forget_if_edited():  # the arguments may come from what the old code did
            raise InputError(f"{edited[0]} has changed, so the model is lowered anew. Try again.")
        if settings.imports != self._loaded_with:  # an import cannot be undone
            self.executor.close()
            self._loaded_with, self._fatal = settings.imports, FatalConverters()
        request = Request(job, self.path, self.archive.identity, settings, held=self._source.held)
        return self._fatal.run(self.executor, request, progress)

    def check_batches(self, settings: Settings | None = None, progress: Progress = silent) -> None:
        """Refuse ``inputs`` or ``calibration`` that do not fit. Lowering begins with this."""
        settings = settings or self.settings
        check = partial(self.run, requests.CheckBatches(), progress, settings)
        check_once(self.archive, settings, check)

    def is_lowered(self, settings: Settings | None = None) -> bool:
        """Whether ``lowering`` would answer at once."""
        self._forget_if_edited()
        return (settings or self.settings).of("load", "lower") in self._lowerings

    def is_partitioned(self, settings: Settings | None = None) -> bool:
        """Whether ``partition`` would answer without the worker."""
        settings = settings or self.settings
        self._forget_if_edited()
        is_instant = settings.abilities.partitions_in_front
        return settings in self._partitions or (is_instant and self.is_lowered(settings))

    @on_current_weights
    def lowering(
        self, settings: Settings | None = None, progress: Progress = silent
    ) -> LoweredModel:
        settings = settings or self.settings
        key = settings.of("load", "lower")
        if not self.is_lowered(settings):
            self._lowerings[key] = self._lower(settings, progress)
        return self._lowerings[key]

    def stopped(self, settings: Settings | None = None) -> LoweredModel | None:
        """The stages up to a failed pass, if that is how the last lowering ended."""
        self._forget_if_edited()
        return self._stopped.get((settings or self.settings).of("load", "lower"))

    @on_current_weights
    def lowering_so_far(self, progress: Progress = silent) -> LoweredModel:
        """As ``lowering``, but if a pass fails, it gives the stages up to that one."""
        try:
            return self.stopped() or self.lowering(progress=progress)
        except PassFailed as error:
            return error.lowering

    @on_current_weights
    def partition(self, settings: Settings | None = None, progress: Progress = silent) -> Partition:
        settings = settings or self.settings
        self._forget_if_edited()
        found = self._partitions.pop(settings, None) or self._partition(settings, progress)
        self._partitions[settings] = found
        if len(self._partitions) > KEPT_PARTITIONS:
            self._partitions.pop(next(iter(self._partitions)), None)
        return found

    @on_current_weights
    def stages(self, progress: Progress = silent) -> tuple[Stage, ...]:
        """The exported graph, the graph after each pass, and the partitioned and split graphs."""
        blocks = self.partition(progress=progress)
        split = (Stage(name, partition_graph(blocks, name)) for name in PARTITION_STAGES)
        return (*self.lowering().stages, *split)

    @on_current_weights
    def stage_names(self, progress: Progress = silent) -> list[str]:
        """The stages, each block, each engine's network and, on a GPU, its fused layers."""
        lowering = self.lowering_so_far(progress)
        if lowering.failure:
            return [stage.name for stage in lowering.stages]
        return stage_names(lowering, self.partition(progress=progress), self._layer_views())

    @on_current_weights
    def snapshot(self, name: str, progress: Progress = silent) -> Snapshot:
        """The graph of one of ``stage_names``. A block's prefix may be left out."""
        if name == EXPORTED:
            return self.exported.snapshot
        name = reached_name(name, self.stage_names(progress), self.stopped())
        for stage in self.lowering_so_far().stages:
            if stage.name == name:
                return stage.snapshot
        if is_layers(name):
            block, view = block_and_view(name)
            return self._layers(self.partition().block(block), view, progress)
        return partition_graph(self.partition(), name)

    @on_current_weights
    def graph(self, stage: str = PARTITIONED, progress: Progress = silent) -> networkx.DiGraph:
        """One of ``stage_names`` as a new networkx graph. The nodes of ``split`` are the blocks."""
        from trtviz.session.digraphs import block_digraph, node_digraph

        if stage == SPLIT:
            return block_digraph(self.partition(progress=progress), self.ranges())
        snapshot = self.snapshot(stage, progress)
        is_lowered = stage != EXPORTED and not self.stopped()
        is_placed = is_lowered and not is_layers(full_name(stage, self.stage_names()))
        placed = self.partition() if is_placed else None
        return node_digraph(snapshot, self.ranges(), self.sizes(), placed)

    @on_current_weights
    def snapshot_before(self, name: str, progress: Progress = silent) -> Snapshot:
        """What a stage is compared with: the pass before it, or the graph that it was made from."""
        if name == EXPORTED:
            return self.exported.snapshot
        names = self.stage_names(progress)
        return self.snapshot(
            previous_stage(reached_name(name, names, self.stopped()), names), progress
        )

    @on_current_weights
    def network(self, block: Block, progress: Progress = silent) -> Snapshot:
        """The TensorRT layers that a block of the current partition converts to."""
        return self._layers(block, "network", progress)

    def engine(self, block: Block, settings: Settings | None = None) -> EngineResult | None:
        """How the build of these very nodes ended, if this session has tried it."""
        found = self._engines.get(self._engine_key(settings or self.settings, block))
        return found and found._replace(block=block.name)

    @on_current_weights
    def build(
        self, settings: Settings | None = None, progress: Progress = silent
    ) -> list[EngineResult]:
        """Build each engine that is not built yet. A crash or a hang costs only its own engine."""
        settings = settings or self.settings
        blocks = self.partition(settings, progress)
        blocks.check()
        known = {block.name: self.engine(block, settings) for block in blocks.engines}
        results = {name: r._replace(cached=True) for name, r in known.items() if r and not r.fault}

        def record(block: Block, result: EngineResult) -> None:
            result = with_named_sizes(result, blocks.snapshot, self.sizes(settings))
            results[block.name] = self._engines[self._engine_key(settings, block)] = result

        pending = [block for block in blocks.engines if block.name not in results]
        build_each(pending, partial(self.run, settings=settings), record, progress)
        return [results[block.name] for block in blocks.engines]

    @on_current_weights
    def verify(self, settings: Settings | None = None, progress: Progress = silent) -> Verification:
        require_a_graph(self.archive, "verify")
        self.partition(settings, progress).check()
        return self.run(requests.Verify(), progress, settings)

    @on_current_weights
    def save(
        self,
        folder: str | os.PathLike[str],
        settings: Settings | None = None,
        progress: Progress = silent,
        *,
        force: bool = False,
    ) -> tuple[str, ...]:
        """Write all that ``trtviz.load`` needs, and tell of engines cured or left untested.

        ``force`` also replaces files that trtviz did not write, though never an input.
        """
        require_whole_model(self.archive, "write them as one model to ship")
        self.partition(settings, progress).check()
        return self.run(requests.SavePackage(Path(folder), force), progress, settings)

    def _exported_graph(self) -> Snapshot:
        """With a lowering at hand, the file is not read."""
        known = list(self._lowerings.values())
        return known[0].stages[0].snapshot if known else self.exported.snapshot

    def _partition(self, settings: Settings, progress: Progress) -> Partition:
        lowering = self.lowering(settings, progress)
        if settings.abilities.partitions_in_front:
            return partition(lowering, settings)
        parts = self.run(requests.Split(), progress, settings)
        return Partition(lowering.lowered, settings, *parts)

    def _layer_views(self) -> list[str]:
        if not self.settings.abilities.has_networks:
            return []
        on_gpu = self.settings.runner != "emulator" and gpu_name()
        return list(LAYER_VIEWS) if on_gpu else ["network"]

    def _layers(self, block: Block, view: str, progress: Progress) -> Snapshot:
        key = (block.name, view, self._engine_key(self.settings, block))
        if key not in self._networks:
            self._networks[key] = self.run(LAYER_VIEWS[view](block), progress)
        return self._networks[key]

    def _lower(self, settings: Settings, progress: Progress) -> LoweredModel:
        self.check_batches(settings, progress)
        # In this process, converters and passes may come from anywhere, which no key can cover.
        # And no later run would find the entry of a model in memory.
        is_kept = not (self.in_process or self._source.held)
        key = lowering_cache.lowering_key(self.archive, settings) if is_kept else ""
        inputs = inputs_stamp(settings.calibration)  # taken first, so that an edit meanwhile shows
        found = lowering_cache.recall(key) if key else None
        self._stopped.pop(settings.of("load", "lower"), None)
        lowering, stamps = found or lower_in_worker(lambda job: self.run(job, progress, settings))
        self._stamps = self._stamps | inputs | ({} if self.in_process else stamps)
        if lowering.failure:  # not cached, since its cause may pass, as a lack of memory does
            self._stopped[settings.of("load", "lower")] = lowering
            raise error_of(lowering)
        if key and not (found or self._fatal.nodes):
            lowering_cache.remember(key, lowering, stamps)
        return lowering

    def _forget_if_edited(self) -> list[str]:
        """Drop all that rests on users' files which have been edited, and name those."""
        if edited := edited_files(self._stamps):
            self._forget()
        return edited

    def _forget_weights(self) -> None:
        vars(self).pop("exported", None)
        self._forget()

    def _forget(self) -> None:
        self._stamps, self._lowerings, self._stopped, self._partitions = {}, {}, {}, {}
        self._networks, self._engines, self._fatal = {}, {}, FatalConverters()

    def _engine_key(self, settings: Settings, block: Block) -> Hashable:
        return settings.of("load", "lower", "build"), block.nodes
