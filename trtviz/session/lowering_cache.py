"""Keeping lowered models on disk, so that a model that was lowered once opens without torch."""

import json
from collections.abc import Mapping
from contextlib import suppress

from compiler.base import cache
from compiler.base.fingerprint import (
    code_digest,
    file_stamps,
    has_tensorrt,
    import_locations,
    inputs_stamp,
    library_stamps,
)
from compiler.graph.codec import decode_lowering, encode_lowering
from compiler.graph.lowered import LoweredModel
from compiler.pt2.archive import Archive
from compiler.pt2.exported import MALFORMED, collector_paused
from compiler.settings.options import Settings


def lowering_key(archive: Archive, settings: Settings) -> str:
    inputs = inputs_stamp(settings.calibration)
    surroundings = code_digest(), library_stamps(), import_locations(settings.imports)
    return cache.digest(archive.identity, settings.of("load", "lower"), inputs, surroundings)


def recall(key: str) -> tuple[LoweredModel, dict[str, str]] | None:
    """The lowered model, and the stamps of the users' files that it rests on."""
    if (data := cache.fetch("analyses", key)) is None:
        return None
    with collector_paused(), suppress(*MALFORMED):
        entry = json.loads(bytes(data))
        if file_stamps(entry["plugins"]) == entry["plugins"]:
            return decode_lowering(entry["analysis"]), entry["plugins"]
    return None


def remember(key: str, lowering: LoweredModel, plugin_stamps: Mapping[str, str]) -> None:
    if not lowering.library and has_tensorrt():
        return  # it would not import, and what mends that, such as a driver, is in no key
    with collector_paused():
        entry = {"plugins": plugin_stamps, "analysis": encode_lowering(lowering)}
        cache.store("analyses", key, json.dumps(entry, separators=(",", ":")).encode())
