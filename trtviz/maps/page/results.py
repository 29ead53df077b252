"""What verifying, bisecting and comparing found, as sections of the page."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from compiler.base.errors import InputError
from compiler.base.text import listed
from compiler.protocol.results import Comparison, Verification
from trtviz.bisection import Bisection
from trtviz.compare import ModelComparison, SettingsComparison, wording

Outcome: TypeAlias = Verification | Bisection | SettingsComparison | ModelComparison
LISTED_WEIGHTS = 8


class Entry(NamedTuple):
    text: str
    node: str = ""
    """The node that a click on the text goes to."""


def section_of(outcome: Outcome, source: bool) -> dict[str, Any]:
    if isinstance(outcome, Verification):
        title = f"Verify: {'passed' if outcome.passed else 'FAILED'}"
        entries = _verification(outcome)
    elif isinstance(outcome, Bisection):
        title, entries = "Bisect", _bisection(outcome, source)
    elif isinstance(outcome, SettingsComparison):
        title, entries = "Comparison", _comparison(outcome)
    elif isinstance(outcome, ModelComparison):
        title, entries = f"Changes since {outcome.old.name}", _edit(outcome)
    else:
        kind = type(outcome).__name__
        raise InputError(f"A map shows the results of verify, bisect and compare, not a {kind}.")
    return {"title": title, "entries": [entry._asdict() for entry in entries]}


def _verification(found: Verification) -> Iterator[Entry]:
    yield Entry("Emulated on the CPU." if found.runner == "emulator" else "Run on the GPU.")
    yield from map(Entry, found.warnings)
    for output in found.outputs:
        yield Entry(_judged(output), output.name)
        if output.over_the_set:
            yield Entry(output.over_the_set)
    yield from (Entry(f"{cause}: {remedy}") for cause, remedy in found.remedies.items())
    for block in found.blocks:
        if block.worst and not block.passed:
            yield Entry(f"{_judged(block.worst)} (leaving {block.block})", block.worst.name)


def _judged(value: Comparison) -> str:
    return f"{'ok' if value.passed else 'FAIL'} {value.label or value.name}: {value}"


def _bisection(found: Bisection, source: bool) -> Iterator[Entry]:
    yield from map(Entry, found.fault_sentences())
    if found.pass_name:
        yield Entry(f"The pass at fault is {found.pass_name}.")
    for culprit in found.culprits:
        place = f" at {culprit.source}" if source and culprit.source else ""
        yield Entry(f"Culprit: {culprit.name} ({culprit.op}){place}", culprit.name)
    yield from map(Entry, found.fix_sentences())
    if found.fix_verified:
        yield Entry(f"Add: {found.fix_flags}")


def _comparison(found: SettingsComparison) -> Iterator[Entry]:
    titles = found.titles
    for label, first, second in (*found.setting_rows, *found.figure_rows):
        yield Entry(f"{label}: {first} in {titles[0]}, {second} in {titles[1]}")
    yield from (Entry(f"{found.changes}."), Entry(found.rebuilding))
    for side, own, other in zip((found.first, found.second), titles, reversed(titles)):
        for move in side.only_here:
            text = f"Only {own} has in TensorRT {move.title}. In {other}: {move.reason.message}"
            yield Entry(text, move.nodes[0])


def _edit(found: ModelComparison) -> Iterator[Entry]:
    yield from map(Entry, (*wording.summary(found), *wording.differing_outputs(found)))
    yield from map(Entry, wording.warnings(found))
    for change in found.blockers[1]:
        yield Entry(f"{wording.new_words(change)}. {change.reason.message}", change.nodes[0].name)
    if weights := [wording.weight_words(*pair) for pair in found.edit.weights]:
        yield Entry(f"Changed weights: {listed(weights, LISTED_WEIGHTS)}")
