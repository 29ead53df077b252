"""What a search found, as data and in sentences."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from compiler.base.text import listed, plural
from compiler.graph.snapshot import Snapshot
from compiler.protocol.bisecting import Finding, Fix, NodeError, with_fix
from compiler.protocol.results import Fault
from compiler.settings.options import OPTIONS, Settings
from trtviz.bisection.search import PATIENCE, Conclusion
from trtviz.bisection.trials import Trial

FAULTS: dict[Fault, str] = {
    "convert": "conversion fails",
    "build": "the builder refuses an engine",
    "crash": "the process crashes",
    "hang": "the process hangs",
    "run": "the model fails to run",
    "accuracy": "the results are wrong",
}
FIX_PHRASES = {
    "fp32_nodes": "keep {} in fp32",
    "exclude_nodes": "keep {} in PyTorch",
    "unbuildable_nodes": "keep {} in PyTorch",
    "skip_passes": "skip the pass {}",
}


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
    """The fewest nodes that were seen to fail: the first culprits, and what joins them."""
    fix_entries: Fix
    """The fix as the entries that it adds."""
    later_faults: tuple[Finding, ...]
    is_scoped: bool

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
        more = ("cure_trials", "engines_before", "engines_after", "runner")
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
        emulated = self.runner == "emulator" and self.failure.phase == "run"
        if self.fault is None:
            what = "the scope" if self.is_scoped else "the model"
            how = "emulated" if emulated else "on the GPU"
            yield f"No fault: {what} built, and passed {plural(self.trials, 'trial')} ({how})."
            return
        yield f"Fault: {FAULTS[self.fault]}{' (emulated)' if emulated else ''}."
        yield self.failure.message
        if self._culprits_are_within_tolerance():
            yield (
                "Each culprit's own result is within tolerance, so later nodes may be magnifying "
                "a small error."
            )
        if self.intermittent:
            yield (
                "The fault comes and goes: the same trial both failed and passed. So a trial is "
                f"good only if it passes {PATIENCE} times in a row."
            )

    def fix_sentences(self) -> Iterator[str]:
        if self.fault is None:
            return
        if not (self.culprits or self.pass_name):
            yield "No culprit: no set of nodes could be shown to cause this failure."
        if not self.fix_verified:
            yield "No cure: neither fp32, nor PyTorch, nor skipping a pass makes the model pass."
            return
        yield f"Fix: {', and '.join(_in_words(self.fix_entries))}."
        if self._fix_spares_the_culprits():
            yield (
                "It names no culprit: errors that add up can be cut in more than one place. "
                "The model may pass only narrowly, so verify it on other inputs too."
            )
        for later in self.later_faults:
            yield f"It also cures a failure that the first one hid. {later.message}"
        before, after = self.engines_before, self.engines_after or 0
        cost = "as before" if before == after else f"where there {_were(before)}"
        how = "emulated" if self.runner == "emulator" else "on the GPU"
        yield f"Verified on the whole model ({how}): {plural(after, 'engine')}, {cost}."

    def _culprits_are_within_tolerance(self) -> bool:
        """A script that judges has its own idea of wrong, so our tolerance says nothing then."""
        passed = [culprit.values and culprit.values.passed for culprit in self.culprits]
        return bool(passed) and all(passed) and self.failure.symptom != "judged"

    def _fix_spares_the_culprits(self) -> bool:
        if self.fault != "accuracy" or self.pass_name or not self.culprits:
            return False
        return {c.name for c in self.culprits}.isdisjoint(entry.name for entry in self.fix_entries)


def summarise(
    known: Conclusion,
    trials: Sequence[Trial],
    settings: Settings,
    graphs: Sequence[Snapshot],
    lasting: Callable[[Settings], Settings],
) -> Bisection:
    """``graphs`` are the stages, in which the culprits are looked up.

    ``lasting`` is the session's: the fix is there to be saved, and used on later exports.
    """
    fixed = lasting(with_fix(settings, known.fix))
    changes = fixed.differences(lasting(settings))
    for_fix = [trial.question.purpose in ("cure", "trim") for trial in trials if trial.builds]
    failure = known.first
    if known.blamed:
        failure = failure._replace(message=known.blamed.message)
    return Bisection(
        fault=failure.fault,
        pass_name=known.blamed.pass_name if known.blamed else None,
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
        subgraph=known.groups[0].subgraph if known.groups else (),
        fix_entries=known.fix,
        later_faults=tuple(known.later_faults),
        is_scoped=bool(trials) and trials[0].question.probe.kind == "nodes",
    )


def _culprits(known: Conclusion, graphs: Sequence[Snapshot]) -> Iterator[Culprit]:
    values = {node.name: node for node in known.values}
    for group in known.groups:
        for name in group.culprits:
            others = () if known.blamed else tuple(n for n in group.culprits if n != name)
            culprit = Culprit(name, together_with=others, values=values.get(name))
            if node := next((graph[name] for graph in reversed(graphs) if name in graph), None):
                frame = node.origin.source
                source, code = (str(frame), frame.code) if frame else (None, "")
                culprit = Culprit(name, node.op, source, node.origin.module, code, *culprit[5:])
            yield culprit


def _in_words(fix: Fix) -> Iterator[str]:
    for phrase in dict.fromkeys(FIX_PHRASES.values()):
        if names := [entry.name for entry in fix if FIX_PHRASES[entry.setting] == phrase]:
            yield phrase.format(listed(names, 8))


def _were(count: int) -> str:
    return "was 1" if count == 1 else f"were {count}"
