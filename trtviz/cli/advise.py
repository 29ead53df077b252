"""``trtviz advise``."""

from collections.abc import Iterator, Sequence
from typing import Any

from compiler.base.text import listed, percent, plural
from compiler.partition.advice import Advice, Blocker, advise, caveats
from compiler.partition.copies import Copies, copies_of
from compiler.partition.costs import CostModel
from compiler.partition.result import Partition
from trtviz.cli.call import Call, Parser
from trtviz.text.charts import sweep_rows
from trtviz.text.copies import copies_data, copies_sentence, state_lines
from trtviz.text.tables import table

BAR_CELLS = 20
SOURCES_SHOWN = 3


def add_arguments(parser: Parser) -> None:
    parser.add_model()


def run(call: Call) -> int:
    partition = call.session.partition(progress=call.progress)
    advice = advise(call.session.lowering(), call.settings)
    call.warn(*partition.warnings, *caveats(call.settings))
    copies = copies_of(partition, CostModel(call.session.lowering(), call.session.ranges()))
    data = {
        "summary": partition.summary._asdict(),
        "first": advice.first and _blocker_data(advice.first),
        "blockers": [_blocker_data(blocker) for blocker in advice.blockers],
        "pairs": [_blocker_data(pair) for pair in advice.pairs],
        "sweep": [point._asdict() for point in advice.sweep],
        "copies": copies_data(copies),
    }
    call.answer(data, [*_lines(partition, advice), *_copy_lines(copies)])
    partition.check()
    return 0


def _blocker_data(blocker: Blocker) -> dict[str, Any]:
    return {
        "op": blocker.op,
        "ops": blocker.ops,
        "nodes": blocker.nodes,
        "engines_after": blocker.after.engines,
        "in_tensorrt_after": blocker.after.in_tensorrt,
        "stranded_returning": blocker.stranded_returning,
        "reason": {"code": blocker.reason.code, "message": blocker.reason.message},
        "remedy": blocker.reason.remedy,
        "sources": blocker.sources,
    }


def _lines(partition: Partition, advice: Advice) -> Iterator[str]:
    nodes, _, placed, engines = partition.summary
    if not nodes:
        yield "The lowered graph has no operators: there is nothing to compile."
        return
    share = f"{placed:,} of {plural(nodes, 'node')} ({percent(placed, nodes)})"
    if first := advice.first:
        yield f"First: {first.subject}. Without {first.pronoun}, {first.outcome}."
    yield f"{plural(engines, 'engine')}, with {share} in TensorRT."
    if not advice.blockers:
        stranded = " Only --min-block-size keeps nodes out." if partition.has_stranded else ""
        yield f"No op blocks TensorRT.{stranded}"
    singly = _section("Blockers, best first", advice.blockers)
    together = _section("Ops that pay off together", advice.pairs)
    yield from (*together, *singly) if first in advice.pairs else (*singly, *together)
    yield from ("", "Each --min-block-size that changes the result")
    rows = sweep_rows(advice.sweep, nodes, partition.settings.min_block_size, BAR_CELLS)
    cells = [(*row.cells, "< now" if row.is_current else "") for row in rows]
    yield from table([("size", "engines", "", "nodes", "", ""), *cells], ">><><<")


def _copy_lines(copies: Copies) -> Iterator[str]:
    if copies.bytes_per_call:
        yield from ("", copies_sentence(copies), *state_lines(copies))


def _section(title: str, blockers: Sequence[Blocker]) -> Iterator[str]:
    for rank, blocker in enumerate(blockers, 1):
        yield from ("", title) if rank == 1 else ("",)
        yield f"{rank:>3}. {blocker.op}, {plural(len(blocker.nodes), 'node')}"
        yield f"     {blocker.payoff}"
        yield f"     Why    {blocker.reason.message}"
        yield f"     Try    {blocker.reason.remedy}"
        yield f"     Nodes  {listed(blocker.nodes)}"
        for index, source in enumerate(blocker.sources[:SOURCES_SHOWN]):
            yield f"     {'' if index else 'Where':<7}{source}"
        if (more := len(blocker.sources) - SOURCES_SHOWN) > 0:
            yield f"{'':12}and {plural(more, 'more line')}"
