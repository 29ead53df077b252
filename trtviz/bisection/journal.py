"""A search's trials on disk, so that it can go on after a restart.

This is no stored format. Trials say nothing of another compiler, so a journal lives in the cache,
under a key that any change to the compiler or the release makes void. Nothing migrates it.
"""

import dataclasses
import json
import os
from collections.abc import Iterable
from typing import NamedTuple

from compiler.base import cache
from compiler.base.fingerprint import file_stamps, inputs_stamp
from compiler.protocol.bisecting import Finding, finding_from
from compiler.settings.options import Settings
from trtviz.bisection.search import Plan
from trtviz.bisection.trials import Mark, Trial
from trtviz.session.lowering_cache import lowering_key
from trtviz.session.session import Session
from trtviz.version import VERSION


class JournalEntry(NamedTuple):
    asked: str
    """A digest of the probe. An entry counts only if the search asks the same again."""
    finding: Finding
    mark: Mark | None


class Journal:
    """Keyed by the model, the settings, the plan, our code and the libraries."""

    def __init__(self, session: Session, settings: Settings, plan: Plan) -> None:
        everything = lowering_key(session.archive, settings), settings, dataclasses.astuple(plan)
        tf32 = os.environ.get("NVIDIA_TF32_OVERRIDE")
        inputs = inputs_stamp(settings.inputs)
        self.key = f"bisect-{cache.digest(*everything, inputs, tf32, VERSION)}"
        self.plugin_stamps: dict[str, str] = {}

    def read(self) -> list[JournalEntry]:
        """Nothing, if one of the user's imported files has changed since."""
        if (data := cache.fetch("sessions", self.key)) is None:
            return []
        record = json.loads(bytes(data))
        if file_stamps(record["plugins"]) != record["plugins"]:
            return []
        self.plugin_stamps = record["plugins"]
        return [
            JournalEntry(asked, finding_from(row), mark) for asked, row, mark in record["trials"]
        ]

    def write(self, trials: Iterable[Trial]) -> None:
        entries = list(map(entry_of, trials))
        record = {"plugins": self.plugin_stamps, "trials": entries}
        cache.store("sessions", self.key, json.dumps(record).encode())

    def forget(self) -> None:
        cache.forget("sessions", self.key)


def entry_of(trial: Trial) -> JournalEntry:
    return JournalEntry(cache.digest(trial.question.probe), trial.finding, trial.mark)
