"""Handing the terminal to the user's editor."""

import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from textual.app import SuspendNotSupported

from compiler.base.errors import InputError
from compiler.graph.snapshot import Node
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.model.editor import editor_command


def edit_source(node: Node | None, model: Path, bar: JobBar) -> None:
    frame = node.origin.source if node else None
    if frame is None:
        bar.say("This row has no source line. Select an operator.", "warn")
        return
    try:
        command = editor_command(frame, model)
    except InputError as error:
        bar.say(str(error), "warn")
        return
    with ExitStack() as suspension:
        with suppress(SuspendNotSupported):  # then there is no terminal to hand over
            suspension.enter_context(bar.app.suspend())
        problem = _run(command)
    if problem:
        bar.say(f"{problem} Check EDITOR.", "bad")
    else:
        bar.say(f"Opened {frame.short}. Export the model again, and R loads it.")


def _run(command: list[str]) -> str:
    """What went wrong. It must not raise, or Textual would not take the terminal back."""
    try:
        with subprocess.Popen(command) as editor, _deaf_to_interrupts():
            status = editor.wait()
    except OSError as error:
        return f"Cannot run {command[0]}: {error.strerror}."
    return f"{command[0]} ended with status {status}." if status else ""


@contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """Ctrl-C in the editor reaches this process too."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
