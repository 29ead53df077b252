"""The report on a model whose lowering a pass has stopped."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from compiler.graph.diff import node_line
from compiler.graph.lowered import FailedPass, LoweredModel
from compiler.graph.snapshot import Snapshot
from compiler.graph.stopped import failure_sentence
from compiler.partition.model_precision import precision_name
from trtviz.cli.call import Call
from trtviz.cli.report_data import FORMAT, node_data, stage_data
from trtviz.cli.report_graphs import graphs_data
from trtviz.cli.report_text import stage_lines
from trtviz.ways_past import Attempt, search

JSON_KEYS = ("name", "node", "source", "message")
CHANGE_CELLS = 32


def report_stopped(call: Call, stopped: LoweredModel) -> int:
    assert stopped.failure is not None
    sizes = call.session.sizes()
    failure = stopped.failure
    graph, sentence = sizes.graph(stopped.lowered), failure_sentence(failure)
    is_searching = not getattr(call.arguments, "no_search", False)
    attempts = search(call.session, stopped, call.progress) if is_searching else []
    data = {
        "format": FORMAT,
        "error": sentence,
        "failed_pass": {key: getattr(failure, key) for key in JSON_KEYS},
        "raised_at": failure.raised_at or None,
        "settings": call.settings.differences(),
        "stages": list(map(stage_data, stopped.stages)),
        "nodes": list(map(node_data, graph.ops)),
        "ways_past": [_attempt_data(attempt) for attempt in attempts if attempt.passed],
        "tried_in_vain": [_attempt_data(attempt) for attempt in attempts if not attempt.passed],
        **graphs_data(call.session),
    }
    title = call.settings.abilities.title
    precision = precision_name(stopped.stages[0].snapshot, call.settings.precision)
    lines = [f"{call.session.path.name}   {precision}   {title}"]
    lines += [*_failure_lines(graph, failure), "", "Stages", *stage_lines(stopped)]
    lines += _attempt_lines(attempts) if is_searching else ()
    call.answer(data, [*lines, "", _next_step(call, failure)])
    call.fail(sentence)
    return 2 if failure.is_refusal else 1


def _attempt_data(attempt: Attempt) -> dict[str, Any]:
    return {
        "change": attempt.change,
        "flags": attempt.settings.flags(),
        "settings": attempt.settings.differences(),
        "outcome": attempt.outcome,
    }


def _failure_lines(graph: Snapshot, failure: FailedPass) -> Iterator[str]:
    yield f"The pass {failure.name} failed, so there is no partition."
    node = graph[failure.node] if failure.node else None
    source = node.origin.source if node else None
    rows = [
        ("Error", failure.message),
        ("Raised at", failure.raised_at),
        ("Node", node_line(node) if node else "not known: the error points to none"),
        ("Module", node and node.origin.module),
        ("Source", failure.source),
        ("", source and str(source) == failure.source and source.code),
    ]
    yield from (f"  {label:<11}{text}" for label, text in rows if text)


def _attempt_lines(attempts: Sequence[Attempt]) -> Iterator[str]:
    if passed := [attempt for attempt in attempts if attempt.passed]:
        yield from ("", "Ways past it. Each was lowered and partitioned, but not verified.")
        yield from map(_attempt_line, passed)
    else:
        yield from ("", "No setting was found that gets past it.")
    if failed := [attempt for attempt in attempts if not attempt.passed]:
        yield from ("", "Tried in vain", *map(_attempt_line, failed))


def _attempt_line(attempt: Attempt) -> str:
    """Not a table, which one long row would make too wide for all."""
    return f"  {attempt.change:<{CHANGE_CELLS}}  {attempt.outcome}"


def _next_step(call: Call, failure: FailedPass) -> str:
    words = ["trtviz", "show", str(call.session.path), *call.settings.flags()]
    last = ["--trace", failure.node] if failure.node else ["--stage", failure.name]
    return f"To look closer: {shlex.join([*words, *last])}"
