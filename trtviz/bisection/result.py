"""What a search found, as data and in sentences."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from compiler.graph.bodies import every_graph, inner_ops
from compiler.graph.snapshot import Snapshot
from compiler.protocol.bisecting import Finding, Fix, NodeError, with_fix
from compiler.protocol.results import Cause, Fault
from compiler.settings.options import OPTIONS, Settings
from trtviz.bisection import sentences
from trtviz.bisection.asking import Conclusion, Nature
from trtviz.bisection.layout import Layout
from trtviz.bisection.trials import Trial


class Culprit(NamedTuple):
    name: str
    op: str = ""
    source: str | None = None
    module: str = ""
    code: str = ""
    """The text of the source line."""
    together_with: tuple[str, ...] = ()
    """Other culprits without which this one does not fail."""
    values: NodeError | None = None
    """What it gives beside what it should, where the results are wrong."""


@dataclass(frozen=True)
class Bisection:
    fault: Fault | None
    pass_name: str | None
    intermittent: bool
    culprits: tuple[Culprit, ...]
    trials: int
    """Trials that compiled something, not counting the fix's."""
    fix: Mapping[str, Any]
    """The settings that the fix changes, each with its whole new value."""
    fix_verified: bool
    settings: Settings
    """The settings that were searched, with the fix applied and selectors for their nodes."""
    cure_trials: int
    engines_before: int
    engines_after: int | None
    runner: str
    failure: Finding
    subgraph: tuple[str, ...]
    """The first culprits, and the nodes that join them or that they are fused with."""
    fix_entries: Fix
    """The fix as the entries that it adds."""
    later_faults: tuple[Finding, ...]
    is_scoped: bool
    cause: Cause | None = None
    """Why the results are wrong, as ``verify`` would say."""
    nature: Nature = ""
    fixed_nodes: tuple[str, ...] = ()
    """The nodes that the fix's entries mean."""
    fp32_share: float = 0.0
    """The share of the FLOPs that the fix moves to fp32."""
    unseen_batches: int | None = None
    """On how many batches that the search did not see the fix passed. None until it is tried."""
    refuted: tuple[Fix, Finding] | None = None
    """The latest fix that failed on such a batch, and how."""

    @property
    def fix_flags(self) -> str:
        """The flags to add to those that were searched."""
        words: list[str] = []
        for name, value in self.fix.items():
            flag = OPTIONS[name].flag
            words += [w for item in value for w in (flag, item)] if value else [f"--no-{flag[2:]}"]
        return shlex.join(words)

    def data(self) -> dict[str, Any]:
        """The JSON of ``trtviz bisect``."""
        keys = ("name", "op", "source", "module", "together_with")
        more: tuple[str, ...] = (
            "cure_trials",
            "engines_before",
            "engines_after",
            "runner",
            "cause",
        )
        more += ("fp32_share", "unseen_batches")
        return {
            "fault": self.fault,
            "pass": self.pass_name,
            "intermittent": self.intermittent,
            "culprits": [{key: getattr(c, key) for key in keys} for c in self.culprits],
            "trials": self.trials,
            "fix": dict(self.fix),
            "fix_verified": self.fix_verified,
            "message": self.failure.message,
            **{key: getattr(self, key) for key in more},
        }

    def fault_sentences(self) -> Iterator[str]:
        """What is wrong. The first sentence stands alone."""
        return sentences.about_fault(self)

    def fix_sentences(self) -> Iterator[str]:
        return sentences.about_fix(self)


def summarise(
    known: Conclusion,
    trials: Sequence[Trial],
    settings: Settings,
    graphs: Sequence[Snapshot],
    layout: Layout,
    lasting: Callable[[Settings], Settings],
) -> Bisection:
    """``graphs`` are the stages, in which the culprits are looked up.

    ``lasting`` is the session's: the fix is there to be saved, and used on later exports.
    """
    fixed = lasting(with_fix(settings, known.fix))
    changes = fixed.differences(lasting(settings))
    for_fix = [trial.question.purpose in ("cure", "trim") for trial in trials if trial.builds]
    first, failure = known.first, known.first.failure
    if first.blamed:
        failure = failure._replace(message=first.blamed.message)
    in_fp32 = tuple(entry for entry in known.fix if entry.setting.startswith("fp32"))
    return Bisection(
        fault=failure.fault,
        pass_name=first.blamed.pass_name if first.blamed else None,
        intermittent=known.intermittent,
        culprits=tuple(_culprits(known, graphs)),
        trials=for_fix.count(False),
        fix={k: list(v) if isinstance(v, tuple) else v for k, v in changes.items()},
        fix_verified=known.passing is not None,
        settings=fixed,
        cure_trials=for_fix.count(True),
        engines_before=failure.engines,
        engines_after=known.passing.engines if known.passing else None,
        runner=failure.runner,
        failure=failure,
        subgraph=_outermost(first.groups[0].subgraph, graphs) if first.groups else (),
        fix_entries=known.fix,
        later_faults=tuple(map(sentences.titled, known.later)),
        is_scoped=bool(trials) and trials[0].question.probe.kind == "nodes",
        cause=failure.cause,
        nature=first.nature,
        fixed_nodes=layout.changed(known.fix),
        fp32_share=layout.share(layout.changed(in_fp32)),
        unseen_batches=known.unseen,
        refuted=known.refuted,
    )


def _outermost(names: Sequence[str], graphs: Sequence[Snapshot]) -> tuple[str, ...]:
    """With each branch or loop in the place of the nodes within it, which cannot be cut out."""
    holders = {
        inner.name: node.name for g in graphs[-1:] for node in g.ops for inner in inner_ops(node)
    }
    return tuple({holders.get(name, name): None for name in names})


def _culprits(known: Conclusion, graphs: Sequence[Snapshot]) -> Iterator[Culprit]:
    graphs = [*graphs, *(body for graph in graphs[-1:] for body in every_graph(graph))]
    values = {node.name: node for node in known.values}
    for group in known.first.groups:
        for name in group.culprits:
            others = () if known.first.blamed else tuple(n for n in group.culprits if n != name)
            culprit = Culprit(name, together_with=others, values=values.get(name))
            if node := next((graph[name] for graph in reversed(graphs) if name in graph), None):
                frame = node.origin.source
                source, code = (str(frame), frame.code) if frame else (None, "")
                culprit = Culprit(name, node.op, source, node.origin.module, code, *culprit[5:])
            yield culprit
