"""``trtviz report``."""

from collections.abc import Iterator
from itertools import chain

from compiler.base.errors import InputError
from compiler.base.text import percent, plural
from compiler.partition.result import Partition
from trtviz.cli.call import Call, Parser
from trtviz.cli.report_data import exported_data, report_data
from trtviz.cli.report_graphs import graphs_data, graphs_lines
from trtviz.cli.report_stopped import report_stopped
from trtviz.cli.report_text import exported_lines, report_lines


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    parser.add_view_only()
    text = "if a pass fails, do not try other settings"
    parser.add_argument("--no-search", action="store_true", help=text)
    gate = parser.add_argument_group("gates for CI, which exit with status 1")
    gate.add_argument("--max-engines", type=int, metavar="N", help="fail with more engines")
    gate.add_argument(
        "--min-coverage",
        type=_share,
        metavar="X",
        help="fail with a smaller share of the nodes in TensorRT: 0.9, 90 or 90%%",
    )


def run(call: Call) -> int:
    return report(call, call.arguments.max_engines, call.arguments.min_coverage)


def report(call: Call, max_engines: int | None = None, min_coverage: float | None = None) -> int:
    session = call.session
    if call.arguments.view_only:
        if max_engines is not None or min_coverage is not None:
            raise InputError(
                "The gates need a partition, which --view-only does not make. Drop one."
            )
        lines = chain(exported_lines(session), graphs_lines(session))
        call.answer(exported_data(session) | graphs_data(session), lines)
        return 0
    if (lowering := session.lowering_so_far(call.progress)).failure:
        return report_stopped(call, lowering)
    partition = session.partition(progress=call.progress)
    failures = list(_failures(partition, max_engines, min_coverage))
    call.warn(*partition.warnings)
    data = {**report_data(session), "failures": failures} if call.arguments.json else {}
    lines = chain(report_lines(session), graphs_lines(session, partition))
    call.answer(data | graphs_data(session, partition), lines)
    for failure in failures:
        call.fail(failure)
    return int(bool(failures))


def _share(text: str) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = -1
    if not 0 <= number <= 100:
        raise InputError(f"--min-coverage must be a share such as 0.9, 90 or 90%, not {text!r}.")
    return number / 100 if number > 1 or text.endswith("%") else number


def _failures(
    partition: Partition, max_engines: int | None, min_coverage: float | None
) -> Iterator[str]:
    nodes, _, placed, engines = partition.summary
    if failure := partition.full_compilation_failure():
        yield failure
    if max_engines is not None and engines > max_engines:
        yield f"The model has {plural(engines, 'engine')}, over --max-engines {max_engines}."
    if min_coverage is not None and nodes and placed / nodes < min_coverage:
        share = percent(placed, nodes)
        yield f"{share} of the nodes are in TensorRT, under --min-coverage {100 * min_coverage:g}%."
