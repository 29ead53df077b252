"""The last settings used for each model, so that a dropped terminal loses nothing."""

import tomllib
from pathlib import Path

from compiler.base import cache, state
from compiler.base.errors import InputError
from compiler.settings.file import settings_from, settings_text
from compiler.settings.options import Settings


def keep_settings(model: Path, settings: Settings) -> None:
    # Another file may take this path, and trust in one file says nothing of the next.
    state.write("settings", _key(model), settings_text(settings.replace(trust=False)).encode())


def last_settings(model: Path, current: Settings) -> Settings | None:
    """The settings to offer: none, if they are the defaults or are in use already."""
    data = state.read("settings", _key(model))
    try:
        kept = settings_from(tomllib.loads((data or b"").decode()))
    except (InputError, ValueError):  # damaged, or written by a later release
        return None
    offer = kept.replace(trust=current.trust, program=current.program)
    return offer if kept.differences() and offer != current else None


def _key(model: Path) -> str:
    return cache.digest("settings", str(model.resolve()))
