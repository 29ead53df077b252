"""Searching for settings that get past a failed pass. Each is lowered and partitioned for real."""

import math
import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from compiler.base.errors import CheckFailed, InputError
from compiler.base.text import plural
from compiler.graph.lowered import LoweredModel
from compiler.graph.snapshot import Node
from compiler.graph.stopped import PassFailed
from compiler.protocol.progress import Progress, Step, silent
from compiler.settings.options import OPTIONS, Settings
from compiler.targets.torchtrt.options import DRY_RUN_FAILS
from trtviz.session.session import Session

AUTOCASTS = frozenset(["autocast", "rule_based_autocast"])
"""Skipping one of these would be ``--precision fp32`` under another name."""
KEPT = ("precision", "target", "library", "validate_passes", "imports", "trust", "program")
"""Settings that are never simply dropped."""
ROUNDS = 4
"""How often one kind of change is added to, while the failure only moves on."""
EARLIER_PASSES = 3
Remedy = Callable[[Settings, LoweredModel], Settings]


class Attempt(NamedTuple):
    change: str
    """The flags that were added or dropped."""
    settings: Settings
    passed: bool
    outcome: str
    stopped: LoweredModel | None = None
    """The stages, if a pass failed again."""


def search(session: Session, stopped: LoweredModel, progress: Progress = silent) -> list[Attempt]:
    """Everything that was tried, in order. The more a change gives up, the later it comes."""
    finder, settings = _Search(session, stopped, progress), session.settings
    if not finder.keep_in_fp32():
        finder.first_of(_without_each_setting(settings))
    finder.follow(_skipping_it)
    if not (finder.has_passed or finder.first_of(_skipping_earlier(settings, stopped))):
        if settings.precision != "fp32" and math.isfinite(settings.max_output_threshold):
            finder.attempt(settings.replace(max_output_threshold=math.inf))  # it runs the model
        finder.first_of(_other_precisions(settings))
        if not settings.abilities.is_own:
            finder.attempt(settings.replace(target="trtviz", skip_passes=()))
    return list(finder.attempts.values())


class _Search:
    def __init__(self, session: Session, stopped: LoweredModel, progress: Progress) -> None:
        self.session, self.stopped, self.progress = session, stopped, progress
        self.given = session.settings
        self.attempts: dict[Settings, Attempt] = {}

    @property
    def has_passed(self) -> bool:
        return any(attempt.passed for attempt in self.attempts.values())

    def keep_in_fp32(self) -> bool:
        """The node alone; and if that only moves the failure to another node, each such op."""
        has_cast = any(stage.name in AUTOCASTS for stage in self.stopped.stages)
        if self.given.precision == "fp32" or not (has_cast and (node := _node_of(self.stopped))):
            return False
        names = node.origin.nodes or (node.name,)
        attempt = self.attempt(self.given.replace(fp32_nodes=(*self.given.fp32_nodes, *names)))
        has_moved = attempt.stopped and _place(attempt.stopped) != _place(self.stopped)
        return self.follow(_keeping_its_op) if has_moved else attempt.passed

    def follow(self, remedy: Remedy) -> bool:
        """Apply a remedy to the failure, then to the next one that this uncovers, and so on."""
        settings, stopped = self.given, self.stopped
        for _ in range(ROUNDS):
            if (changed := remedy(settings, stopped)) == settings:
                break
            attempt = self.attempt(changed)
            if attempt.stopped is None:
                return attempt.passed
            settings, stopped = changed, attempt.stopped
        return False

    def first_of(self, choices: Iterable[Settings]) -> bool:
        return any(self.attempt(settings).passed for settings in choices)

    def attempt(self, settings: Settings) -> Attempt:
        if settings not in self.attempts:
            self.attempts[settings] = self._try(_change(self.given, settings), settings)
        return self.attempts[settings]

    def _try(self, change: str, settings: Settings) -> Attempt:
        def progress(step: Step) -> None:
            self.progress(step._replace(text=f"Trying {change}. {step.text}"))

        try:
            partition = self.session.partition(settings, progress)
        except PassFailed as error:
            return Attempt(change, settings, False, self._told(error.lowering), error.lowering)
        except (CheckFailed, InputError) as error:
            return Attempt(change, settings, False, str(error))
        nodes, _, placed, engines = partition.summary
        outcome = f"{plural(engines, 'engine')}, {placed:,} of {plural(nodes, 'node')} in TensorRT"
        later = (warning for warning in partition.warnings if warning.startswith(DRY_RUN_FAILS))
        return Attempt(change, settings, True, ". But ".join([outcome, *later]))

    def _told(self, stopped: LoweredModel) -> str:
        assert stopped.failure and self.stopped.failure
        failure = stopped.failure
        if (
            _place(stopped) == _place(self.stopped)
            and failure.message == self.stopped.failure.message
        ):
            return "fails in the same place"
        at = f" at {failure.node}" if failure.node else ""
        return f"{failure.name} fails{at}: {failure.message}"


def _place(stopped: LoweredModel) -> tuple[str, str | None]:
    assert stopped.failure is not None
    return stopped.failure.name, stopped.failure.node


def _node_of(stopped: LoweredModel) -> Node | None:
    _, name = _place(stopped)
    node = stopped.lowered[name] if name else None
    return node if node and node.kind == "op" else None


def _keeping_its_op(settings: Settings, stopped: LoweredModel) -> Settings:
    node = _node_of(stopped)
    ops = (node.origin.ops or (node.op,)) if node else ()
    return settings.replace(fp32_ops=(*settings.fp32_ops, *ops))


def _skipping_it(settings: Settings, stopped: LoweredModel) -> Settings:
    name, _ = _place(stopped)
    return _skipping(settings, name) if name in _skippable(stopped) else settings


def _skipping_earlier(settings: Settings, stopped: LoweredModel) -> Iterator[Settings]:
    """One of them may have made what the failed pass chokes on: first the node's own maker."""
    node, skippable = _node_of(stopped), _skippable(stopped)
    names = [s.name for s in reversed(stopped.stages[:-1]) if s.changed and s.name in skippable]
    names.sort(key=lambda name: not (node and node.origin.made_by == name))
    return (_skipping(settings, name) for name in names[:EARLIER_PASSES])


def _skippable(stopped: LoweredModel) -> set[str]:
    assert stopped.failure is not None
    return set(stopped.failure.skippable) - AUTOCASTS


def _skipping(settings: Settings, name: str) -> Settings:
    return settings.replace(skip_passes=(*settings.skip_passes, name))


def _without_each_setting(settings: Settings) -> Iterator[Settings]:
    for name in settings.differences():
        if OPTIONS[name].phase in ("load", "lower") and name not in KEPT:
            yield settings.replace(**{name: OPTIONS[name].default})


def _other_precisions(settings: Settings) -> Iterator[Settings]:
    if settings.precision != "fp32":
        yield settings.replace(precision="bf16" if settings.precision == "fp16" else "fp16")
        yield settings.replace(precision="fp32")


def _change(old: Settings, new: Settings) -> str:
    parts = []
    for name, value in new.differences(old).items():
        flag, before = OPTIONS[name].flag, getattr(old, name)
        if value == OPTIONS[name].default and name not in KEPT:
            parts.append(f"without {flag}")
        elif isinstance(value, tuple):
            parts += [f"{flag} {shlex.quote(item)}" for item in value if item not in before]
        else:
            parts.append(f"{flag} {value}")
    return " ".join(parts)
