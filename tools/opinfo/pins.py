"""The status that each entry has reached, kept in ``pins.toml`` so that a loss is noticed."""

import re
import tomllib
from pathlib import Path
from typing import NamedTuple

from compiler.base.files import write_atomically
from tools.opinfo.statuses import DTYPES, is_worse, statuses

PATH = Path(__file__).with_name("pins.toml")
SAMPLES = 2
"""A pin is the status of an entry's first samples, this many of them."""


class Pins(NamedTuple):
    torch: str
    """The release whose samples were run. Another release has other entries and samples."""
    entries: dict[str, dict[str, str]]

    def status(self, name, dtype):
        return self.entries.get(name, {}).get(dtype)

    def is_lost(self, name, dtype, status):
        pinned = self.status(name, dtype)
        return pinned is not None and is_worse(status, pinned)


def release_in(versions):
    """The ``2.13`` of ``2.13.0+cpu``, or of a text whose first version is that."""
    return re.search(r"\d+\.\d+", versions)[0]


def read_pins():
    return Pins(**tomllib.loads(PATH.read_text()))


def losses(run):
    """A line for each entry that is worse than its pin, if the run is of the pinned samples."""
    pins = read_pins()
    if not has_pinned_samples(run) or release_in(run["versions"]) != pins.torch:
        return []
    return [
        f"{name} {dtype}: {status}, where {pins.status(name, dtype)} is pinned"
        for name, by_dtype in statuses([run]).items()
        for dtype, status in by_dtype.items()
        if status != "wrong" and pins.is_lost(name, dtype, status)
    ]


def has_pinned_samples(run):
    return run["finished"] and run["arguments"].split()[:2] == ["--samples", str(SAMPLES)]


def pin(run):
    """Entries that the run left out keep their pins, if those are of the same torch."""
    old, release = read_pins(), release_in(run["versions"])
    entries = old.entries if old.torch == release else {}
    for name, by_dtype in statuses([run]).items():
        right = {dtype: status for dtype, status in by_dtype.items() if status != "wrong"}
        entries.setdefault(name, {}).update(right)
    lines = [
        f"# Written by `python -m tools.opinfo --samples {SAMPLES} --pin`.",
        f'torch = "{release}"',
        "",
        "[entries]",
        *(_line(name, entries[name]) for name in sorted(entries)),
    ]
    write_atomically(PATH, "\n".join(lines) + "\n")


def _line(name, by_dtype):
    pairs = (f'{dtype} = "{by_dtype[dtype]}"' for dtype in DTYPES if dtype in by_dtype)
    return f'"{name}" = {{ {", ".join(pairs)} }}'
