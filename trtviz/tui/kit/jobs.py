"""Slow work, on a thread of its own."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from compiler.protocol.progress import Progress, Step

Returned = TypeVar("Returned")


class BackgroundJob(Generic[Returned]):
    """Starts at once, so it can begin before the app does. A ``JobBar`` shows it and its end."""

    def __init__(self, title: str, work: Callable[[Progress], Returned]) -> None:
        self.title, self.step = title, Step(title)
        self.started = time.monotonic()
        self.outcome: Future[Returned] = Future()
        # A daemon, unlike Textual's own workers, so that quitting never waits for it.
        threading.Thread(target=self._run, args=[work], name=title, daemon=True).start()

    def _run(self, work: Callable[[Progress], Returned]) -> None:
        try:
            self.outcome.set_result(work(self._note))
        except Exception as error:
            self.outcome.set_exception(error)

    def _note(self, step: Step) -> None:
        self.step = step
