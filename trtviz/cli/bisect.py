"""``trtviz bisect``."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from compiler.base.errors import InputError
from compiler.base.text import listed, plural
from compiler.protocol.bisecting import NodeError, error_text
from compiler.settings.file import SETTINGS_FILE, write_settings
from trtviz.bisection import (
    Bisection,
    Bisector,
    Culprit,
    Plan,
    Reproducer,
    node_errors,
    resolve_scope,
    write_reproducer,
)
from trtviz.bisection.bisector import refuse_reference
from trtviz.bisection.reproducer_folder import reproducer_kind
from trtviz.bisection.strategies import STRATEGIES
from trtviz.bisection.trials import Trial
from trtviz.cli.call import Call, Parser
from trtviz.text.tables import table

SHOWN_TRIALS = 60
TRIED_WIDTH = 60
LONG_FLAGS = 800
"""So many characters would push the fix off a small terminal, so they go before it."""


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    add = parser.add_argument_group("bisecting").add_argument
    add("--strategy", default=Plan.strategy, metavar="|".join(STRATEGIES), help="(default binary)")
    add("--all", "--find-all", action="store_true", help="find every culprit, not just the first")
    text = "search only this block, module, node or range FIRST..LAST (repeatable)"
    add("--scope", action="append", help=text)
    text = f"runs that tell a steady result from one that comes and goes (default {Plan.repeats})"
    add("--repeats", type=int, default=Plan.repeats, metavar="N", help=text)
    text = "a shell command judges each trial: status 0 is good, 125 cannot tell, others are bad"
    add("--check", dest="judge", default="", metavar="COMMAND", help=text)
    text = "trials to run at once (by default, up to 4 if there are idle cores and free memory)"
    add("--jobs", type=int, metavar="N", help=text)
    add("--restart", action="store_true", help="do not resume a search that was interrupted")
    add("--save", type=Path, metavar="FILE.toml", help="write the settings with the fix applied")
    add("--reproducer", type=Path, metavar="DIR", help="write the smallest failing subgraph")
    add("--anonymous", action="store_true", help="give it random weights and inputs, and no paths")
    add("--errors", action="store_true", help="only list each node's error and range of values")
    parser.add_outputs(
        lambda call: {"save": SETTINGS_FILE, "reproducer": reproducer_kind(call.settings)}
    )


def run(call: Call) -> int:
    arguments = call.arguments
    if arguments.anonymous and not arguments.reproducer:
        raise InputError("--anonymous is for a reproducer. Add --reproducer DIR.")
    refuse_reference(call.settings)
    if arguments.errors:
        return _list_errors(call)
    bisector = _bisector(call)
    result = bisector.finish(call.progress)
    warnings = call.session.partition().warnings if call.session.is_partitioned() else ()
    call.warn(*filter(None, dict.fromkeys((*warnings, result.failure.warning))))
    if arguments.save and result.fix_verified:
        write_settings(result.settings, arguments.save, force=arguments.force)
    elif arguments.save:
        call.warn(f"There is no fix, so {arguments.save} was not written.")
    reproducer = _reproducer(call, result) if arguments.reproducer else None
    bisector.forget()
    data = {**result.data(), "log": [_trial_data(trial) for trial in bisector.trials]}
    if reproducer:
        data["reproducer"] = {**reproducer._asdict(), "folder": str(reproducer.folder)}
    call.answer(data, _lines(result, bisector.trials, arguments.save, reproducer))
    return int(result.fault is not None)


def _bisector(call: Call) -> Bisector:
    arguments = call.arguments
    scope = resolve_scope(call.session, arguments.scope, progress=call.progress)
    plan = Plan(arguments.strategy, arguments.all, scope, arguments.repeats, arguments.judge)
    bisector = Bisector(
        call.session, plan=plan, resume=True, jobs=arguments.jobs, progress=call.progress
    )
    if arguments.restart or bisector.question is None:
        bisector.back(len(bisector.trials))
    elif bisector.trials:
        call.tell(f"Resuming after {plural(len(bisector.trials), 'trial')}. --restart begins anew.")
    return bisector


def _reproducer(call: Call, result: Bisection) -> Reproducer | None:
    folder, anonymous = call.arguments.reproducer, call.arguments.anonymous
    if not result.subgraph:
        call.warn(f"There is no culprit, so {folder} was not written.")
        return None
    return write_reproducer(
        call.session,
        result,
        folder,
        anonymous=anonymous,
        force=call.arguments.force,
        progress=call.progress,
    )


def _trial_data(trial: Trial) -> dict[str, Any]:
    question, finding = trial.question, trial.finding
    facts = {"verdict": trial.verdict, "fault": finding.fault, "max_abs_error": finding.error}
    return {"purpose": question.purpose, "tried": str(question), **facts, "why": trial.why}


def _lines(
    result: Bisection, trials: Sequence[Trial], saved: Path | None, reproducer: Reproducer | None
) -> Iterator[str]:
    yield f"{plural(result.trials, 'trial')}, and {result.cure_trials:,} for the cure"
    rows = [_trial_row(number, trial) for number, trial in enumerate(trials, 1)]
    yield from table(rows[:SHOWN_TRIALS], "><<<<")
    if len(rows) > SHOWN_TRIALS:
        yield f"  and {len(rows) - SHOWN_TRIALS:,} more"
    yield from ("", *result.fault_sentences())
    for culprit in result.culprits:
        yield from ("", *_culprit_lines(culprit, result.pass_name))
    if result.fault:
        yield from ("", *_fix_lines(result, saved))
    if reproducer:
        yield from ("", reproducer.sentence, f"  {reproducer.command}")


def _fix_lines(result: Bisection, saved: Path | None) -> list[str]:
    sentences = list(result.fix_sentences())
    if not result.fix_verified:
        return sentences
    use = f"  Saved: pass --settings {saved}" if saved else f"  Add: {result.fix_flags}"
    return [use, "", *sentences] if len(use) > LONG_FLAGS else [*sentences, use]


def _trial_row(number: int, trial: Trial) -> tuple[str, ...]:
    purpose, verdict, tried, why = trial.row()
    if len(tried) > TRIED_WIDTH:
        tried = f"{tried[: TRIED_WIDTH - 3]}..."
    return str(number), purpose, verdict, why, tried


def _culprit_lines(culprit: Culprit, pass_name: str | None) -> Iterator[str]:
    title = f"Rewritten by {pass_name}" if pass_name else "Culprit"
    place = f" in {culprit.module}" if culprit.module else ""
    yield f"{title}: {culprit.name} ({culprit.op}){place}"
    if culprit.together_with:
        yield f"  It fails only together with {listed(culprit.together_with)}."
    if culprit.source:
        yield f"  {culprit.source}  {culprit.code}"
    if culprit.values:
        yield from table(culprit.values.rows(), "<>>")


def _list_errors(call: Call) -> int:
    by_name, runner = node_errors(call.session, progress=call.progress)
    errors = list(by_name.values())
    nodes = [
        {**e._asdict(), "expected": e.expected._asdict(), "actual": e.actual._asdict()}
        for e in errors
    ]
    rows = [("node", "error", "own error", "values", ""), *map(_error_row, errors)]
    where = "Emulated on the CPU" if runner == "emulator" else "Run on the GPU"
    heading = f"{where}. Errors are shares of the size of each node's values."
    call.answer({"runner": runner, "nodes": nodes}, (heading, *table(rows, "<>><<")))
    return int(not all(node.passed for node in errors))


def _error_row(node: NodeError) -> tuple[str, ...]:
    return node.name, *map(error_text, (node.error, node.own_error)), str(node.actual), node.remark
