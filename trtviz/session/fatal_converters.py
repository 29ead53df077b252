"""Outliving a converter that crashes or hangs while it is only being tried."""

from typing import Any

from compiler.protocol.events import ConverterStarted
from compiler.protocol.progress import Progress
from compiler.protocol.requests import Request
from compiler.protocol.results import ConverterCrash
from trtviz.session.executors import Executor, WorkerLost


class FatalConverters:
    """Remembers the nodes that cost a worker its life, so that the next one leaves them alone."""

    def __init__(self) -> None:
        self.nodes: dict[str, ConverterCrash] = {}

    def run(self, executor: Executor, request: Request, progress: Progress) -> Any:
        suspects: set[str] = set()
        while True:
            try:
                return executor.run(request._replace(crashes=dict(self.nodes)), progress)
            except WorkerLost as lost:
                if not isinstance(lost.during, ConverterStarted):
                    raise
                node = lost.during.node
                # One death proves nothing: a process can be killed at any moment.
                if lost.fault == "hang" or node in suspects:
                    self.nodes[node] = ConverterCrash(lost.fault, str(lost))
                suspects.add(node)
