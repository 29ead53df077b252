"""From a failure to its culprits and a verified fix. No torch: the worker runs the trials."""

from collections.abc import Sequence

from compiler.protocol.bisecting import NodeError, NodeErrors
from compiler.protocol.progress import Progress, silent
from compiler.protocol.requests import MeasureNodeErrors
from compiler.settings.options import Settings
from trtviz.bisection.bisector import Bisector
from trtviz.bisection.reproducer import Reproducer, write_reproducer
from trtviz.bisection.result import Bisection, Culprit
from trtviz.bisection.scope import resolve_scope
from trtviz.bisection.search import Plan
from trtviz.bisection.worst_batch import worst_batch
from trtviz.session.session import Session

__all__ = [
    "Bisection",
    "Bisector",
    "Culprit",
    "NodeError",
    "NodeErrors",
    "Plan",
    "Reproducer",
    "bisect",
    "node_errors",
    "resolve_scope",
    "write_reproducer",
]


def bisect(
    session: Session,
    settings: Settings | None = None,
    *,
    strategy: str = "binary",
    find_all: bool = False,
    scope: str | Sequence[str] | None = None,
    repeats: int = Plan.repeats,
    check: str = "",
    jobs: int | None = None,
    progress: Progress = silent,
) -> Bisection:
    """Run a whole search. ``scope`` is a block, a module, a range ``first..last``, or nodes."""
    nodes = resolve_scope(session, scope, settings, progress)
    plan = Plan(strategy, find_all, nodes, repeats, check)
    return Bisector(session, settings, plan, jobs=jobs).finish(progress)


def node_errors(
    session: Session, settings: Settings | None = None, progress: Progress = silent
) -> NodeErrors:
    """The error and the range of values of each lowered node that gives a tensor.

    Each node is made an output of its engine for this, so TensorRT fuses less than it would.
    """
    session.partition(settings, progress).check()
    settings = settings or session.settings
    if source := worst_batch(session, settings, progress):
        settings = settings.replace(inputs=source)
    return session.run(MeasureNodeErrors(), progress, settings)
