"""Metrics that are given in Python as functions.

Settings are text, so that they can be hashed, stored and sent. A function therefore stays in this
process, and the settings hold its name with a mark that means nothing to any other.
"""

import inspect
import re
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from compiler.base.errors import InputError
from compiler.base.fingerprint import is_installed
from compiler.settings.metrics import IGNORE, LIMITS, MARK, Metric, parse_metric

FORMS = (
    'Give text such as "logits=cosine:0.999", a function of (expected, actual), a pair '
    "(function, least), a list of these, or a dict of them by output."
)
REMEDY = "Define it with def at the top of a module other than the running script"

_FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""By marked name. Any copy of the settings may name one, so they last until the process ends."""


def as_texts(value: Any) -> list[str]:
    """The value of the setting ``metrics``, as ``--metric`` takes it."""
    return list(_texts(value, ""))


def given_function(name: str) -> Callable[..., Any]:
    if name not in _FUNCTIONS:
        raise InputError(
            f"The metric {name} stands for a function that another process was given. {REMEDY}, "
            "and pass --import with that module, and --metric with the function's name."
        )
    return _FUNCTIONS[name]


def is_storable(text: str) -> bool:
    metric = parse_metric(text)
    return not metric.is_given or _home(metric.name) is not None


def stored(texts: Iterable[str]) -> tuple[list[str], list[str]]:
    """The metrics as another process can read them, and the imports that they then need."""
    metrics, imports = [], []
    for text in texts:
        metric = parse_metric(text)
        if not metric.is_given:
            metrics.append(text)
            continue
        if (home := _home(metric.name)) is None:
            raise InputError(
                f"A settings file cannot hold the metric {metric.title}, since no other process "
                f"can import that function. {REMEDY}, or save the settings without it."
            )
        name, module = home
        metrics.append(metric._replace(name=name).text)
        imports.append(module)
    return metrics, imports


def _texts(value: Any, outputs: str) -> Iterator[str]:
    if isinstance(value, str):
        yield f"{outputs}={value}" if outputs else value
    elif callable(value):
        yield Metric(outputs or "*", _marked_name(value), None).text
    elif _is_pair(value):
        name = value[0] if isinstance(value[0], str) else _marked_name(value[0])
        yield from _texts(f"{name}:{float(value[1])!r}", outputs)
    elif isinstance(value, Mapping) and not outputs and all(map(_is_text, value)):
        for glob, metrics in value.items():
            yield from _texts(metrics, glob)
    elif isinstance(value, Iterable) and not isinstance(value, Mapping | bytes):
        for item in sorted(value, key=str) if isinstance(value, set) else value:
            yield from _texts(item, outputs)
    else:
        raise InputError(f"{value!r} is no metric. {FORMS}")


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _is_pair(value: Any) -> bool:
    if not isinstance(value, tuple | list) or len(value) != 2:
        return False
    metric, least = value
    is_number = isinstance(least, Real) and not isinstance(least, bool)
    return is_number and (isinstance(metric, str) or callable(metric))


def _marked_name(function: Callable[..., Any]) -> str:
    """The same for the same function, so that equal settings compare equal."""
    for name, known in _FUNCTIONS.items():
        if known is function or (inspect.ismethod(function) and function == known):
            return name
    inner = getattr(function, "func", function)  # a functools.partial
    title = re.sub(r"\W", "", str(getattr(inner, "__name__", type(inner).__name__))) or "function"
    if title in (IGNORE, *LIMITS):  # results are shown by the metric's name
        title = f"own_{title}"
    _FUNCTIONS[name := f"{title}{MARK}{secrets.token_hex(4)}"] = function
    return name


def _home(marked: str) -> tuple[str, str] | None:
    """A function's name for ``--metric`` and its module for ``--import``, if it has them."""
    function = _FUNCTIONS.get(marked)
    if not inspect.isfunction(function) or function.__module__ == "__main__":
        return None
    module, name = sys.modules.get(function.__module__), function.__name__
    file = getattr(module, "__file__", None)
    if module is None or file is None or vars(module).get(name) is not function:
        return None
    if module.__package__ or is_installed(file) or not file.endswith(".py"):
        return f"{module.__name__}.{name}", module.__name__
    stem = Path(file).stem
    return f"{stem}.{name}" if stem.isidentifier() else name, file
