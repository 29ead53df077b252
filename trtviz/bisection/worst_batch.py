"""Choosing the one batch that a search runs on."""

from contextlib import suppress

from compiler.base.errors import CheckFailed
from compiler.protocol.progress import Progress
from compiler.protocol.requests import PickBatch
from compiler.settings.options import Settings
from trtviz.session.session import Session


def worst_batch(session: Session, settings: Settings, progress: Progress) -> str:
    """The worst that fails, of the batches that ``verify`` would run. Empty for the first.

    If the set passes, it is one that passes by itself.
    """
    with suppress(CheckFailed):  # the model does not compile, as the first trial will find
        return session.run(PickBatch(), progress, settings.replace(reference=""))
    return ""
