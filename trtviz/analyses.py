"""Keeping analyses on disk, so that a model that was lowered once opens without torch."""

import json
from collections.abc import Mapping
from contextlib import suppress

from compiler import cache
from compiler.fingerprint import (
    code_digest,
    file_stamps,
    has_tensorrt,
    import_locations,
    inputs_stamp,
    library_stamps,
)
from compiler.graph.analysis import Analysis
from compiler.graph.archive import Archive
from compiler.graph.codec import decode_analysis, encode_analysis
from compiler.graph.exported import MALFORMED, collector_paused
from compiler.settings import Settings


def analysis_key(archive: Archive, settings: Settings) -> str:
    inputs = inputs_stamp(settings.inputs)
    surroundings = code_digest(), library_stamps(), import_locations(settings.imports)
    return cache.digest(archive.identity, settings.of("load", "lower"), inputs, surroundings)


def recall(key: str) -> tuple[Analysis, dict[str, str]] | None:
    """The analysis, and the stamps of the users' files that it rests on."""
    if (data := cache.fetch("analyses", key)) is None:
        return None
    with collector_paused(), suppress(*MALFORMED):
        entry = json.loads(bytes(data))
        if file_stamps(entry["plugins"]) == entry["plugins"]:
            return decode_analysis(entry["analysis"]), entry["plugins"]
    return None


def remember(key: str, analysis: Analysis, plugin_stamps: Mapping[str, str]) -> None:
    if not analysis.library and has_tensorrt():
        return  # it would not import, and what mends that, such as a driver, is in no key
    with collector_paused():
        entry = {"plugins": plugin_stamps, "analysis": encode_analysis(analysis)}
        cache.store("analyses", key, json.dumps(entry, separators=(",", ":")).encode())
