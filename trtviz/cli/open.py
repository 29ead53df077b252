"""``trtviz MODEL``."""

import os
import sys

from trtviz.cli.call import Call, Parser


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    parser.add_view_only()


def run(call: Call) -> int:
    if call.arguments.json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        from trtviz.cli.report import report

        return report(call)
    # Textual reads this when imported. At its own 60, a key press waits up to 17 ms for each frame.
    os.environ.setdefault("TEXTUAL_FPS", "250")
    from trtviz.tui.app import run_tui

    call.erase_progress()
    run_tui(call.session, view_only=call.arguments.view_only, settings_file=call.arguments.settings)
    return 0
