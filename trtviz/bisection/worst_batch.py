"""Choosing the one batch that a search runs on."""

from contextlib import suppress

from compiler.base.errors import CheckFailed
from compiler.protocol.progress import Progress
from compiler.protocol.requests import PickBatch
from compiler.settings.options import Settings
from trtviz.session.session import Session


def on_worst_batch(session: Session, settings: Settings, progress: Progress) -> Settings:
    """Settings whose first batch is the worst that fails, of those that ``verify`` would run."""
    with suppress(CheckFailed):  # the model does not compile, as the first trial will find
        if source := session.run(PickBatch(), progress, settings.replace(reference="")):
            return settings.replace(inputs=source)
    return settings
