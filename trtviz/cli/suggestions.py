"""A refusal is worded far from the command that shows it, and may name a flag which that lacks."""

import argparse
import shlex

VIEW_ONLY = "--view-only"


def for_command(message: str, arguments: argparse.Namespace) -> str:
    """Only the commands that can show an exported graph take ``--view-only``."""
    given = vars(arguments)
    if "view_only" in given or not given.get("model"):
        return message
    program = ["--program", given["program"]] if given.get("program") else []
    command = shlex.join(["trtviz", str(given["model"]), *program, VIEW_ONLY])
    return message.replace(VIEW_ONLY, f"`{command}`")
