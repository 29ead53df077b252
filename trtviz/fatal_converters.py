"""Outliving a converter that crashes or hangs while it is only being tried."""

from typing import Any

from compiler.graph.analysis import Fatality, Trying
from compiler.progress import Progress, Step
from compiler.worker import Request
from trtviz.worker import Executor, WorkerLost


class FatalConverters:
    """Remembers the nodes that cost a worker its life, so that the next one leaves them alone."""

    def __init__(self) -> None:
        self.nodes: dict[str, Fatality] = {}

    def run(self, executor: Executor, request: Request, progress: Progress) -> Any:
        last, crashed = Step(""), set()

        def follow(step: Step) -> None:
            nonlocal last
            last = step
            progress(step)

        while True:
            last = Step("")
            try:
                return executor.run(request._replace(fatal=dict(self.nodes)), follow)
            except WorkerLost as lost:
                if not isinstance(last.detail, Trying):
                    raise
                # One death proves nothing: a process can be killed at any moment.
                if lost.fault == "hang" or last.detail in crashed:
                    self.nodes[last.detail.node] = Fatality(lost.fault, str(lost))
                crashed.add(last.detail)
