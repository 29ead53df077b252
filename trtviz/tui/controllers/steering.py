"""Changing the settings, and bringing the partition up to date with them."""

import gc
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from textual.timer import Timer

from compiler.base.errors import InputError, TrtvizError
from compiler.base.text import listed
from compiler.graph.lowered import LoweredModel
from compiler.partition.advice import Blocker, rank_moves
from compiler.partition.changes import changes_between
from compiler.partition.costs import CostModel
from compiler.partition.result import Partition
from compiler.protocol.progress import Progress
from compiler.settings.options import OPTIONS, Settings
from trtviz.session.executors import Cancelled
from trtviz.session.machine import gpu_name
from trtviz.session.session import Session
from trtviz.tui.kit.job_bar import JobBar, failure_text
from trtviz.tui.kit.jobs import BackgroundJob
from trtviz.tui.model.resume import keep_settings
from trtviz.tui.model.workspace import Workspace

LOWERING = "Lowering"
VIEW_ONLY = "View only: nothing is lowered or run. Open the model without --view-only for that."
REST_SECONDS_PER_NODE = 3e-5
"""Ranking shares the interpreter with the UI, so on a big graph it waits until the keys rest."""


def start_lowering(session: Session) -> BackgroundJob[CostModel]:
    return BackgroundJob(LOWERING, partial(_lower, session, session.settings))


def _lower(session: Session, settings: Settings, progress: Progress) -> CostModel:
    """Also makes, off the UI thread, the indexes that a key press would otherwise wait for."""
    partition = session.partition(settings, progress)
    cost_model = CostModel(session.lowering(settings), session.ranges(settings))
    cost_model.split(partition)
    gpu_name()  # which decides the stages
    for snapshot in (
        partition.snapshot,
        *(s.snapshot for s in cost_model.lowering.stages if s.changed),
    ):
        _ = snapshot.users, snapshot.by_name, snapshot.ops
    gc.freeze()  # a full collection over a big graph's nodes takes as long as several key presses
    return cost_model


class Steering:
    def __init__(
        self,
        workspace: Workspace,
        bar: JobBar,
        repartitioned: Callable[[], None],
        restated: Callable[[], None],
    ) -> None:
        """One callback is for a new partition or none, the other for any lesser change."""
        self.workspace, self.session, self.bar = workspace, workspace.session, bar
        self._repartitioned, self._restated = repartitioned, restated
        self._meters: dict[tuple[LoweredModel, tuple[str, ...]], CostModel] = {}
        self._waiting: Callable[[], object] | None = None
        self._ranking: Timer | None = None
        self._cause = ""

    def start(self, lowering: BackgroundJob[CostModel] | None) -> None:
        """``lowering`` is given if it began before the screen did."""
        self._follow(lowering or start_lowering(self.session))

    def change(self, settings: Settings | None) -> None:
        workspace = self.workspace
        if workspace.view_only and settings:
            self.bar.say(VIEW_ONLY, "warn")
        elif settings and settings != workspace.settings:
            workspace.past.append(workspace.settings)
            workspace.undone.clear()
            self._go_to(settings, describe_change(workspace.past[-1], settings))

    def undo(self) -> None:
        workspace = self.workspace
        if not workspace.past:
            self.bar.say("There is nothing to undo.", keep=False)
            return
        workspace.undone.append(workspace.settings)
        earlier = workspace.past.pop()
        self._go_to(earlier, f"undid {describe_change(earlier, workspace.settings)}")

    def redo(self) -> None:
        workspace = self.workspace
        if not workspace.undone:
            self.bar.say("There is nothing to redo.", keep=False)
            return
        workspace.past.append(workspace.settings)
        later = workspace.undone.pop()
        self._go_to(later, describe_change(workspace.settings, later))

    def when_settled(self, action: Callable[[], object]) -> None:
        """Do something that needs the partition: now, or as soon as lowering ends."""
        self.check_edits()
        if self.workspace.is_settled:
            action()
        elif self.bar.is_doing(LOWERING):
            self._waiting = action
            self.bar.say("That needs the partition, and will follow when lowering ends.")
        else:
            self.bar.say(self.workspace.failure or VIEW_ONLY, "warn")

    def check_edits(self) -> None:
        """Lower again if the session has dropped its results, because a user's file was edited."""
        workspace, session = self.workspace, self.session
        if workspace.is_settled and not (
            session.is_partitioned() and session.lowering() is workspace.lowering
        ):
            workspace.is_outdated, self._cause = True, "an import or the inputs changed"
            self.settle()

    def settle(self) -> None:
        self.workspace.failure = ""
        if self.session.is_partitioned():
            self._show()
        elif not self.bar.is_doing(LOWERING):  # otherwise its end leads back here
            self._follow(start_lowering(self.session))
        self._restated()

    def _follow(self, lowering: BackgroundJob[CostModel]) -> None:
        settings = self.workspace.settings
        self.bar.follow(lowering, partial(self._lowered, settings), partial(self._failed, settings))

    def _go_to(self, settings: Settings, cause: str) -> None:
        self._cause = cause
        self.session.settings, self.workspace.resumable = settings, None
        with suppress(InputError):  # a stale selector, which settling reports
            keep_settings(self.session.path, self.session.lasting(settings))
        self.settle()

    def _lowered(self, settings: Settings, cost_model: CostModel) -> None:
        self._meters[cost_model.lowering, settings.shape_ranges] = cost_model
        if not self.workspace.is_settled:
            self.settle()

    def _failed(self, settings: Settings, error: BaseException) -> None:
        current = self.workspace.settings
        if self.workspace.is_settled:
            return
        if settings.of("load", "lower") == current.of("load", "lower") or isinstance(
            error, Cancelled
        ):
            self._give_up(error)
        else:
            self.settle()

    def _give_up(self, error: BaseException) -> None:
        undo = ", u undoes the change" if self.workspace.past else ""
        remedy = f"R tries again{undo}, s opens the settings."
        self.workspace.drop(f"{failure_text(LOWERING, error)} {remedy}")
        self._waiting = None
        self.bar.report(LOWERING, error, remedy)
        self._repartitioned()

    def _show(self) -> None:
        old = self.workspace.partition
        try:
            new = self.session.partition()
            self.workspace.adopt(new, self._cost_model())
        except TrtvizError as error:
            self._give_up(error)
            return
        self._tell(old, new)
        self._repartitioned()
        self._rank_soon(new)
        waiting, self._waiting = self._waiting, None
        if waiting:
            waiting()

    def _cost_model(self) -> CostModel:
        key = self.session.lowering(), self.workspace.settings.shape_ranges
        if key not in self._meters:
            self._meters[key] = CostModel(key[0], self.session.ranges())
        return self._meters[key]

    def _tell(self, old: Partition | None, new: Partition) -> None:
        moved = f"{changes_between(old, new)} ({self._cause})." if old else ""
        warnings = [text for text in new.warnings if not old or text not in old.warnings]
        if failure := new.full_compilation_failure():
            self.bar.say(f"{moved} {failure}".strip(), "bad")
        elif warnings:
            more = " W lists all warnings." if len(warnings) > 1 else ""
            self.bar.say(f"{moved} {warnings[0]}{more}".strip(), "warn")
        elif moved:
            self.bar.say(moved)
        elif not self.workspace.resumable:
            self.bar.clear()

    def _rank_soon(self, partition: Partition) -> None:
        if self._ranking:
            self._ranking.stop()
        if partition.blockers:
            rest = 0.01 + REST_SECONDS_PER_NODE * len(partition.snapshot.ops)
            self._ranking = self.bar.set_timer(rest, partial(self._rank, partition))

    def _rank(self, partition: Partition) -> None:
        def ranked(blockers: list[Blocker]) -> None:
            if self.workspace.partition is partition:
                self.workspace.blockers = blockers
                self._restated()

        if self.workspace.partition is partition and (lowering := self.workspace.lowering):
            self.bar.run_quietly(lambda: rank_moves(lowering, partition.settings), ranked)


def describe_change(old: Settings, new: Settings) -> str:
    parts = []
    for name, value in new.differences(old).items():
        flag, before = OPTIONS[name].flag, getattr(old, name)
        if isinstance(value, tuple):
            parts += [f"{flag} {item}" for item in value if item not in before]
            parts += [f"dropped {flag} {item}" for item in before if item not in value]
        else:
            parts.append(f"{flag} {before} → {value}")
    return listed(parts, 2)
