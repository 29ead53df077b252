"""Copying a node, a command line or a script to the clipboard."""

import shlex
from functools import partial

from compiler.base.errors import InputError
from compiler.base.text import printable
from compiler.graph.diff import node_line
from trtviz.session.session import Session
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.kit.lines import Styled
from trtviz.tui.kit.reader import Reader
from trtviz.tui.panes.browser import Browser


def copy_node(browser: Browser, bar: JobBar) -> None:
    if node := browser.pane.node:
        _copy(f"{printable(node_line(node))}\n{browser.inspector.text}", node.name, bar)


def copy_command(session: Session, bar: JobBar) -> None:
    try:
        words = ["trtviz", str(session.path), *session.lasting().flags()]
    except InputError as error:
        bar.say(str(error), "bad")
        return
    _copy(command := printable(shlex.join(words)), command, bar)


def copy_call(session: Session, bar: JobBar) -> None:
    from trtviz.snippet import torch_tensorrt_call

    def show(code: str) -> None:
        _copy(code, "a script that compiles the model with Torch-TensorRT", bar)
        lines = [[Styled(line)] for line in code.splitlines()]
        bar.app.push_screen(Reader("Copied: a Torch-TensorRT script", lines))

    bar.run("Writing the script", partial(torch_tensorrt_call, session, session.settings), show)


def _copy(text: str, what: str, bar: JobBar) -> None:
    bar.app.copy_to_clipboard(text)
    bar.say(f"Copied: {what}")
