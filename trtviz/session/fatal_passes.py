"""Outliving a pass that kills the worker, so that the stages before it are not lost."""

from collections.abc import Callable

from compiler.protocol.events import PassStarted
from compiler.protocol.requests import Lower, StampedLowering
from trtviz.session.executors import WorkerLost


def lower_in_worker(run: Callable[[Lower], StampedLowering]) -> StampedLowering:
    """One death proves nothing. After two in the same pass, the third worker stops at it."""
    job, suspects = Lower(), set()
    while True:
        try:
            return run(job)
        except WorkerLost as lost:
            if not isinstance(lost.during, PassStarted) or lost.during.name == job.fatal_pass:
                raise
            if lost.during.name in suspects:
                job = Lower(lost.during.name, str(lost))
            suspects.add(lost.during.name)
