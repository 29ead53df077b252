"""A refusal is worded far from the command that shows it, and may name a flag which that lacks."""

import argparse
import shlex

VIEW_ONLY = "--view-only"


def for_command(message: str, arguments: argparse.Namespace) -> str:
    """Most commands lack ``--view-only``, and the rest refuse it beside some other flags."""
    given = vars(arguments)
    if given.get("view_only") or not given.get("model"):
        return message
    program = ["--program", given["program"]] if given.get("program") else []
    command = shlex.join(["trtviz", str(given["model"]), *program, VIEW_ONLY])
    return message.replace(VIEW_ONLY, f"`{command}`")
