"""The text of ``--metric``: which outputs it is for, and what it asks of them."""

import math
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from compiler.base.errors import InputError, did_you_mean
from compiler.base.text import listed

IGNORE = "ignore"
LIMITS = {"cosine": (-1.0, 1.0), "top1": (0.0, 1.0), "atol": (0.0, math.inf)}
"""The built-in metrics that take a limit, with the least and the greatest that make sense."""
MARK = "@"
"""It parts the name of a function that was given in Python from the digits that identify it."""
FORM = re.compile(
    rf"(?:(?P<outputs>.+?)\s*=\s*)?(?P<name>[\w.]+(?:{MARK}\w+)?)(?:\s*:\s*(?P<limit>\S+))?"
)
USAGE = (
    "Write OUTPUT=cosine:0.999, top1:0.99, atol:X, ignore, or FUNCTION[:LEAST], with the name of a "
    "function in a file that --import names."
)


class Metric(NamedTuple):
    outputs: str
    """A glob."""
    name: str
    limit: float | None

    def __str__(self) -> str:
        return self.title if self.limit is None else f"{self.title}:{self.limit:.12g}"

    @property
    def text(self) -> str:
        """As the setting holds it."""
        outputs = "" if self.outputs == "*" else f"{self.outputs}="
        return f"{outputs}{self.name}{'' if self.limit is None else f':{self.limit!r}'}"

    @property
    def title(self) -> str:
        return self.name.partition(MARK)[0]

    @property
    def is_given(self) -> bool:
        return MARK in self.name

    @property
    def is_users(self) -> bool:
        return self.name != IGNORE and self.name not in LIMITS

    def matches(self, names: Iterable[str]) -> bool:
        return any(name == self.outputs or fnmatchcase(name, self.outputs) for name in names)


def parse_metric(text: str) -> Metric:
    if not (found := FORM.fullmatch(text)):
        raise InputError(f"Cannot read the metric {text!r}. {USAGE}")
    name = found["name"]
    try:
        limit = None if found["limit"] is None else float(found["limit"])
    except ValueError:
        raise InputError(f"The limit of the metric {text!r} is not a number. {USAGE}") from None
    low, high = LIMITS.get(name, (-math.inf, math.inf))
    if limit is None and name in LIMITS:
        raise InputError(f"The metric {text!r} needs a limit. {USAGE}")
    if limit is not None and name == IGNORE:
        raise InputError(f"The metric {text!r} takes no limit. {USAGE}")
    if limit is not None and not low <= limit <= high:
        raise InputError(f"The limit of the metric {text!r} must be from {low:g} to {high:g}.")
    return Metric(found["outputs"] or "*", name, limit)


def metrics_by_output(texts: Iterable[str], outputs: Sequence[Sequence[str]]) -> list[list[Metric]]:
    """For each output, given by its names with its label first, the metrics that must all hold.

    ``ignore`` cancels the metrics before it, and one after it cancels ``ignore``.
    """
    chosen: list[list[Metric]] = [[] for _ in outputs]
    for metric in map(parse_metric, texts):
        places = [place for place, names in enumerate(outputs) if metric.matches(names)]
        if not places:
            labels = [names[0] for names in outputs]
            raise InputError(
                f"--metric {metric.outputs}={metric} matches no output. The model has "
                f"{listed(labels)}.{did_you_mean(metric.outputs, labels)}"
            )
        for place in places:
            kept = [m for m in chosen[place] if IGNORE not in (m.name, metric.name)]
            chosen[place] = [*kept, metric]
    if chosen and all(metrics and metrics[0].name == IGNORE for metrics in chosen):
        raise InputError("The metrics ignore every output, so nothing would be checked. Keep one.")
    return chosen
