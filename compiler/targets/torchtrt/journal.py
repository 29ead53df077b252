"""Following Torch-TensorRT through its lowering: a stage for each step, up to any that fails."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from torch import fx

from compiler.base.errors import CheckFailed, InputError, did_you_mean
from compiler.graph.lowered import Stage
from compiler.graph.snapshot import Node, Snapshot
from compiler.graph.stopped import error_of, stopped
from compiler.program.blame import blame
from compiler.program.unseen_breaks import breaks_unseen
from compiler.protocol.events import PassStarted
from compiler.protocol.progress import Progress, Step
from compiler.settings.options import Settings
from compiler.targets.torchtrt.options import DECOMPOSITIONS, SET_UP, UPDATE_METADATA, pass_names
from compiler.targets.torchtrt.package import GraphPass
from compiler.targets.torchtrt.shared_writes import SYMPTOM, SharedWrite
from compiler.targets.torchtrt.snapshots import Recorder, first_name

REMEDY = "`trtviz report` tries settings that may get past it."


class Journal:
    def __init__(self, exported: Snapshot, settings: Settings, progress: Progress) -> None:
        self._skipped, self._progress = settings.skip_passes, progress
        self._recorder, self._stages = Recorder(exported), [Stage("exported", exported)]
        self._passes: list[GraphPass] = []
        self._step, self._since = SET_UP, time.perf_counter()
        self._module: fx.GraphModule | None = None
        """What the running pass was given. The other steps work on copies of their own."""
        self._early = 0

    @property
    def _names(self) -> list[str]:
        return pass_names([getattr(step, "__name__", type(step).__name__) for step in self._passes])

    def wrap(self, step: GraphPass, late: bool) -> GraphPass:
        """What runs in the place of a pass. All are wrapped before the first runs."""
        index = len(self._passes)
        self._passes.append(step)
        self._early += not late

        def run(module: fx.GraphModule, its_settings: Any) -> fx.GraphModule:
            names = self._names
            if index == 0:
                self._check_skipped()
            if index == self._early:
                self._record(module)
            self._begin(names[index], index, module)
            is_skipped = names[index] in self._skipped
            with breaks_unseen(module, names[index]):
                result = module if is_skipped else step(module, its_settings)
            if not isinstance(result, fx.GraphModule):
                raise CheckFailed(f"It gave {type(result).__name__}, and not the graph module.")
            self._record(result, "skipped" if is_skipped else "")
            if index + 1 == self._early:
                self._begin(DECOMPOSITIONS, index, None)
            elif index + 1 == len(names):
                self._begin(UPDATE_METADATA, index, result)
            return result

        return run

    def finish(self, module: fx.GraphModule) -> tuple[Stage, ...]:
        self._record(module)
        return tuple(self._stages)

    @contextmanager
    def keeping_stages(self, suspect: SharedWrite | None) -> Iterator[None]:
        """Turns an error of the running step into one that keeps the stages, and names the node."""
        try:
            yield
        except (Exception, SystemExit) as error:
            seconds, half_done = time.perf_counter() - self._since, None
            with suppress(Exception):  # the pass may have left anything in the graph
                if self._module is not None:
                    half_done = self._recorder.capture(self._module, self._step)
            if (failure := blame(self._step, error, self._locate)) is None:
                raise
            if suspect and SYMPTOM in failure.message:
                message = f"{failure.message}. {suspect.cause}"
                failure = failure._replace(node=suspect.node, message=message)
            ran = {self._step, *(stage.name for stage in self._stages)}
            skippable = tuple(name for name in self._names if name in ran)
            failure = failure._replace(remedy=REMEDY, skippable=skippable)
            raise error_of(stopped(self._stages, failure, half_done, seconds)) from error

    def _locate(self, node: fx.Node) -> Node | None:
        known = self._stages[-1].snapshot.by_name | self._recorder.last.by_name
        if self._module is not None:
            return known.get(node.name) if node.graph is self._module.graph else None
        return known.get(first_name(node) or node.name)

    def _check_skipped(self) -> None:
        for name in set(self._skipped) - set(self._names):
            if name in (SET_UP, DECOMPOSITIONS, UPDATE_METADATA):
                raise InputError(f"Torch-TensorRT's step {name} is no pass, and cannot be skipped.")
            hint = did_you_mean(name, self._names)
            raise InputError(f"Torch-TensorRT has no pass {name!r}.{hint}")

    def _begin(self, name: str, index: int, module: fx.GraphModule | None) -> None:
        self._step, self._module = name, module
        self._progress(Step(f"Lowering: {name}", index, len(self._passes), PassStarted(name)))
        self._since = time.perf_counter()

    def _record(self, module: fx.GraphModule, note: str = "") -> None:
        seconds, before = time.perf_counter() - self._since, self._recorder.last
        snapshot = self._recorder.capture(module, self._step)
        changed = snapshot.nodes is not before.nodes
        self._stages.append(Stage(self._step, snapshot, changed, seconds, note))
