"""A refusal is worded far from the command that shows it, and may name a flag which that lacks."""

import argparse
import shlex
from pathlib import Path

from compiler.base.errors import InputError

VIEW_ONLY = "--view-only"


def for_command(message: str, arguments: argparse.Namespace) -> str:
    """Most commands lack ``--view-only``, and the rest refuse it beside some other flags."""
    given = vars(arguments)
    if VIEW_ONLY not in message or given.get("view_only") or not given.get("model"):
        return message
    if not (model := _viewable(Path(given["model"]), given.get("reference"))):
        return message
    program = ["--program", given["program"]] if given.get("program") else []
    command = shlex.join(["trtviz", str(model), *program, VIEW_ONLY])
    return message.replace(VIEW_ONLY, f"`{command}`")


def _viewable(model: Path, reference: str | None) -> Path | None:
    """Only ``verify`` takes a built folder, and what it refuses is the model that was built."""
    from trtviz.session.built_folder import is_built_folder, model_of  # slow to import

    if not is_built_folder(model):
        return model
    try:
        return Path(reference) if reference else model_of(model)
    except InputError:
        return None
