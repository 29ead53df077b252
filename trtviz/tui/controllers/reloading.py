"""Loading a changed file in the place of the old one, and telling what the edit did."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from compiler.base.errors import InputError
from compiler.base.text import listed
from compiler.graph.edits.edit import GraphEdit
from compiler.partition.carrying import Carried, carry_settings
from compiler.settings.options import Settings
from trtviz.compare import wording
from trtviz.compare.models import VIEW_ONLY, ModelComparison, Unknown, Version
from trtviz.session.session import Session
from trtviz.tui.controllers.place import Place
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.kit.lines import Line
from trtviz.tui.model.kept_file import KeptFile
from trtviz.tui.model.workspace import Workspace
from trtviz.tui.panes.browser import Browser

COMPARE_HINT = "c compares with the version before."


class Handover(NamedTuple):
    """What one version's screen leaves to the next's."""

    comparison: ModelComparison
    earlier_file: KeptFile
    place: Place
    past: list[Settings]
    undone: list[Settings]
    messages: list[Line]


class Reloading:
    def __init__(
        self, workspace: Workspace, bar: JobBar, browser: Browser, handover: Handover | None
    ) -> None:
        self.workspace, self.bar, self.browser = workspace, bar, browser
        self.comparison = handover.comparison if handover else None
        """With the version before, if there was one."""
        self.earlier_file = handover.earlier_file if handover else None
        self._file = KeptFile(workspace.session, wants_copy=not workspace.view_only)
        self._awaited = handover.place if handover else None
        """The place to go to once the model is lowered."""
        self._prepared: tuple[str, str] | None = None
        if handover:
            workspace.past, workspace.undone = handover.past, handover.undone
            bar.messages = handover.messages
        self._changes_at_start = list(workspace.past)

    @property
    def is_latest_change(self) -> bool:
        """Whether the settings are as they were when the file was reloaded."""
        return self.comparison is not None and self.workspace.past == self._changes_at_start

    def start(self) -> None:
        if self._awaited:
            self._awaited.prepare(self.browser)
            self._prepared = self._position()
            if self.workspace.view_only:
                self._awaited = None
                self._tell()

    def repartitioned(self) -> None:
        workspace, found, place = self.workspace, self.comparison, self._awaited
        if not (found and place):
            return
        if workspace.partition is None:
            failed = found.new._replace(partition=Unknown(workspace.failure))
            self.comparison = replace(found, new=failed)
            return
        new = found.new._replace(settings=workspace.settings, partition=workspace.partition)
        self.comparison, self._awaited = replace(found, new=new), None
        self._changes_at_start = list(workspace.past)
        if self._position() == self._prepared:
            place.restore(self.browser)
        self._tell(has_other_settings=workspace.settings != found.new.settings)

    def keep(self, measured: ModelComparison) -> None:
        """What the screen that compares has worked out need not be worked out again."""
        if not self._awaited:
            self.comparison = measured
            self.workspace.keep_result("the edit", measured.new.settings, measured)

    def reopen(self) -> tuple[Session, Handover]:
        """Raises if the file cannot be read, and then nothing has changed."""
        old = self.workspace.session
        # Trust was given to the old file.
        session = Session(old.path, old.settings.replace(trust=False), in_process=old.in_process)
        try:
            return session, self._hand_over(session)
        except BaseException:
            session.close()
            raise

    def _hand_over(self, session: Session) -> Handover:
        workspace, new = self.workspace, Version.of(session)
        self._file.wait()
        current, file = self._version(), self._file
        edit = current.edit_to(new)
        session.settings, dropped = self._carried(workspace.settings, edit)
        new = new._replace(settings=session.settings)
        new = new._replace(partition=VIEW_ONLY) if workspace.view_only else new
        has_stayed = self._position() == self._prepared
        place = self._awaited if self._awaited and has_stayed else Place.of(self.browser)
        comparison = ModelComparison(current, new, edit, dropped=dropped)
        if self._awaited and self.comparison and self.earlier_file:
            # This version was never lowered, so the one before it says more.
            earlier, file = self.comparison.old, self.earlier_file
            dropped = (*self.comparison.dropped, *dropped)
            comparison = ModelComparison(earlier, new, earlier.edit_to(new), dropped=dropped)
        past, undone = (
            [self._carried(settings, edit).settings for settings in history]
            for history in (workspace.past, workspace.undone)
        )
        return Handover(comparison, file, place.after(edit), past, undone, self.bar.messages)

    def _version(self) -> Version:
        """A partition for other settings would blame the edit for what those did."""
        workspace, session = self.workspace, self.workspace.session
        version = Version(session.path.name, session.exported, self._file.marks, session.settings)
        if workspace.partition and workspace.is_settled:
            return version._replace(partition=workspace.partition)
        return version._replace(partition=VIEW_ONLY) if workspace.view_only else version

    def _carried(self, settings: Settings, edit: GraphEdit) -> Carried:
        session = self.workspace.session
        with suppress(InputError):  # a selector for another export, which may be the new one
            settings = session.by_name(settings)
        return carry_settings(settings.replace(trust=False), edit, session.exported.symbols)

    def _position(self) -> tuple[str, str]:
        node = self.browser.pane.node
        return self.browser.stage, node.name if node else ""

    def _tell(self, has_other_settings: bool = False) -> None:
        found, partition = self.comparison, self.workspace.partition
        assert found is not None
        dropped = f"Dropped {listed(found.dropped)}: the model has no such part now."
        problems = [dropped] if found.dropped else []
        if has_other_settings:
            problems.append("The settings have changed too.")
        if partition and (failure := partition.full_compilation_failure()):
            problems.append(failure)
        text = " ".join([f"{wording.headline(found)}.", *problems, COMPARE_HINT])
        self.bar.say(text, "warn" if problems or found.blockers[1] else "")
