"""Writing the folder that ``trtviz.load`` opens."""

from functools import partial
from pathlib import Path

from compiler.base.errors import InputError
from compiler.base.files import safe_filename
from compiler.base.outputs import Guard
from compiler.base.text import plural
from compiler.partition.result import Partition
from compiler.runtime.manifest import BUILT_FOLDER
from trtviz.tui.controllers.checks import Checks
from trtviz.tui.kit.prompt import Prompt, typed_path

WRITING = "Writing the folder"
AGAIN = "> tries again."


class Shipping:
    """It builds first, as ``b`` does, and leaves the folder alone if an engine fails."""

    def __init__(self, checks: Checks) -> None:
        self.checks, self.workspace, self.bar = checks, checks.workspace, checks.bar
        self._offer = f"{safe_filename(self.workspace.session.path.stem)}-built"

    def ask(self) -> None:
        if self.bar.is_doing(WRITING):
            self.bar.say(f"{WRITING} is under way already; esc cancels it.", keep=False)
        else:
            self.bar.app.push_screen(Prompt("Write the model to ship to", self._offer), self._named)

    def _named(self, name: str | None) -> None:
        session, partition = self.workspace.session, self.workspace.partition
        if not (name and partition):
            return
        self._offer, folder = name, typed_path(name)
        try:
            Guard.of(partition.settings.files(), session.path).check(folder, BUILT_FOLDER)
        except (InputError, ValueError) as error:  # the second: a name that no file can have
            self.bar.say(f"{error} {AGAIN}", "bad")
            return
        write = partial(self._write, folder, partition)
        if partition.engines:
            self.checks.build(then=write)
        else:
            write()

    def _write(self, folder: Path, partition: Partition) -> None:
        def written(notes: tuple[str, ...]) -> None:
            engines = plural(len(partition.engines), "engine")
            text = f"Wrote {engines} to {folder}. Run the model with trtviz.load({str(folder)!r})."
            is_plain = partition.engines and not notes
            self.bar.say(" ".join([text, *notes]), "good" if is_plain else "warn")

        work = partial(self.workspace.session.save, folder, partition.settings)
        self.bar.run(WRITING, work, written, lambda error: self.bar.report(WRITING, error, AGAIN))
