"""How a worker uses a metric that is a function in the front's process: it has the front call it.

So any callable will do, and no code is sent. Only such a front imports torch, to read the tensors.
"""

import importlib
import io
import threading
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from compiler.base.errors import InputError, first_line
from compiler.settings.given_metrics import given_function
from compiler.settings.metrics import parse_metric

_ONE_AT_A_TIME = threading.Lock()
"""Trials run side by side, and the user's function may not expect that."""
_front: Connection | None = None


class ScoreWanted(NamedTuple):
    name: str
    tensors: bytes
    """The expected and the actual value, as ``torch.save`` wrote them."""

    def answer(self) -> bool | float:
        function, torch = given_function(self.name), importlib.import_module("torch")
        expected, actual = torch.load(io.BytesIO(self.tensors), weights_only=True)
        try:
            with _ONE_AT_A_TIME, torch.no_grad():
                score = function(expected, actual)
            number = float(score)
            return bool(number) if torch.as_tensor(score).dtype == torch.bool else number
        except Exception as error:
            raise InputError(
                f"The metric {parse_metric(self.name).title} failed with {first_line(error)}. It "
                "must take (expected, actual), and give one bool or one number."
            ) from error


def score_through(front: Connection) -> None:
    """Called once, by a worker process."""
    global _front
    _front = front


def given_score(name: str) -> Callable[[Any, Any], Any]:
    return partial(_ask, _front, name) if _front else given_function(name)


def _ask(front: Connection, name: str, expected: Any, actual: Any) -> bool | float:
    stream = io.BytesIO()
    importlib.import_module("torch").save((expected, actual), stream)
    front.send(ScoreWanted(name, stream.getvalue()))
    score: bool | float = front.recv()
    return score
