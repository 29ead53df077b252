"""Refusing a bad file of inputs before the model is lowered, which can take minutes."""

from collections.abc import Callable

from compiler.base import cache
from compiler.base.fingerprint import code_digest, file_stamps, inputs_stamp
from compiler.pt2.archive import Archive
from compiler.settings.options import Settings


def check_once(archive: Archive, settings: Settings, check: Callable[[], None]) -> None:
    """``check`` needs torch, so that it passed is kept: a lowered model still opens without it."""
    sources = (*settings.inputs, *settings.calibration)
    if not sources:
        return
    stamps = inputs_stamp(sources), file_stamps(n for n in settings.imports if n.endswith(".py"))
    chosen = settings.inputs, settings.of("load", "build")
    key = cache.digest("batches", archive.identity, chosen, stamps, code_digest())
    if cache.fetch("analyses", key) is None:
        check()
        cache.store("analyses", key, b"fit")
