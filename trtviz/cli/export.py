"""``trtviz export``."""

from pathlib import Path

from compiler.base.errors import InputError
from trtviz.cli import compare_models, export_results
from trtviz.cli.call import Call, Parser
from trtviz.compare import ModelComparison
from trtviz.maps import DETAILS, OVERLAYS, TIME_LIMIT, export_map
from trtviz.maps.formats import ENDINGS, map_kind
from trtviz.maps.subject import PREVIOUS
from trtviz.session.session import Session

PASSED_ON = (
    "detail",
    "block",
    "node",
    "radius",
    "depth",
    "expand",
    "diff",
    "overlay",
    "profile",
    "fold",
    "time_limit",
    "force",
)


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE", help=ENDINGS)
    add("--stage", metavar="NAME", help="any stage that `trtviz show` takes (default partitioned)")
    add("--detail", choices=DETAILS, help="by default, the finest that fits on two screens")
    add("--block", metavar="NAME", help="only this block")
    add("--node", metavar="NAME", help="only this node's neighbourhood")
    add("--radius", type=int, default=3, metavar="N", help="its reach, in edges (default 3)")
    add("--depth", type=int, metavar="N", help="open modules to N levels, and no further")
    add("--expand", action="append", default=[], metavar="MODULE", help="open this module too")
    add("--diff", nargs="?", const=PREVIOUS, metavar="STAGE", help="what changed since STAGE")
    add("--overlay", choices=OVERLAYS, help="put this figure on each box")
    add("--profile", type=Path, metavar="FILE", help="saved timings, for the time overlay")
    add("--no-fold", dest="fold", action="store_false", help="draw every instance of a repeat")
    add(
        "--time-limit",
        type=float,
        default=TIME_LIMIT,
        metavar="SECONDS",
        help=f"stop the layout after this long (default {TIME_LIMIT:g})",
    )
    export_results.add_arguments(parser)
    parser.add_view_only()
    parser.add_outputs(lambda call: {"output": map_kind(call.arguments.output)})


def run(call: Call) -> int:
    newer = compare_models.other_model(call)
    export_results.check(call, compares_settings=call.arguments.other is not None and not newer)
    stage = _view_only_stage(call) if call.arguments.view_only else call.arguments.stage
    if newer is None:
        return _export(call, call.session, stage, None)
    with compare_models.compared(call, newer) as (session, found):
        return _export(call, session, stage, found)


def _export(call: Call, session: Session, stage: str | None, since: ModelComparison | None) -> int:
    options = {name: getattr(call.arguments, name) for name in PASSED_ON}
    options |= export_results.options(call, session, call.arguments.other is not None and not since)
    result = export_map(
        session, call.arguments.output, stage=stage, since=since, progress=call.progress, **options
    )
    call.warn(*result.warnings)
    data = {**result._asdict(), "path": str(result.path)}
    call.answer(data, [f"Wrote {result.path} ({result.stage}, by {result.detail})."])
    if result.stage == "partitioned":
        session.partition().check()
    return 0


def _view_only_stage(call: Call) -> str:
    given = call.arguments
    lowers = given.block or given.diff or given.profile or given.overlay in ("error", "time")
    if lowers or given.stage not in (None, "exported"):
        raise InputError(
            "--view-only shows only the exported graph, and this map needs the model to be "
            "lowered. Drop --view-only if you trust the file."
        )
    return "exported"
