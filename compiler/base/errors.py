"""Errors meant for the user. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable


class TrtvizError(Exception):
    """A failure that is shown as one line, with no traceback."""

    exit_status = 1


class InputError(TrtvizError):
    """A file, flag or setting that cannot be used."""

    exit_status = 2


class CheckFailed(TrtvizError):
    """The model failed a conversion, a build, a run or a comparison."""


def nearest(word: str, choices: Iterable[str], count: int = 3) -> list[str]:
    return difflib.get_close_matches(word, sorted(set(choices)), count, cutoff=0.5)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no choice is near."""
    names = nearest(word, choices)
    return f" Did you mean {' or '.join(names)}?" if names else ""


def first_line(error: BaseException) -> str:
    """An exception in one line; its type is given unless the message was written for users."""
    text = next(iter(str(error).strip().splitlines()), "")
    return text if isinstance(error, TrtvizError) else f"{type(error).__name__}: {text}"
