"""Comparing with what was before: the settings, or the version of the model."""

from compiler.partition.stages import EXPORTED
from compiler.settings.options import Settings
from trtviz.tui.controllers.reloading import Reloading
from trtviz.tui.controllers.steering import LOWERING, Steering


class Comparing:
    """Its screens are imported only when they are asked for, to start sooner."""

    def __init__(self, steering: Steering, reloading: Reloading) -> None:
        self.steering, self.reloading = steering, reloading
        self.workspace, self.bar = steering.workspace, steering.bar

    def with_latest(self) -> None:
        """Whichever changed last."""
        if self.workspace.past and not self.reloading.is_latest_change:
            self.steering.when_settled(self._settings)
        elif self.reloading.comparison:
            self.with_earlier_version()
        else:
            self.bar.say("Change a setting first, or reload: c compares with what was before.")

    def with_earlier_version(self) -> None:
        if self.reloading.comparison is None:
            self.bar.say("There is no earlier version. Export the model again, and R loads it.")
        elif self.bar.is_doing(LOWERING):
            self.steering.when_settled(self._versions)
        else:
            self._versions()

    def _settings(self) -> None:
        from trtviz.tui.screens.compare import CompareScreen

        def closed(chosen: Settings | None) -> None:
            if found := screen.found:
                self.workspace.keep_result("compare", found.first.partition.settings, found)
            self.steering.change(chosen)

        screen = CompareScreen(self.workspace.session, self.workspace.past[-1])
        self.bar.app.push_screen(screen, closed)

    def _versions(self) -> None:
        from trtviz.tui.screens.versions import VersionsScreen

        def closed(node: str | None) -> None:
            self.reloading.keep(screen.found)
            if node:
                browser = self.reloading.browser
                browser.go_to(node, None if node in browser.pane.page.snapshot else EXPORTED)

        found, earlier_file = self.reloading.comparison, self.reloading.earlier_file
        assert found is not None and earlier_file is not None
        screen = VersionsScreen(self.workspace.session, found, earlier_file)
        self.bar.app.push_screen(screen, closed)
