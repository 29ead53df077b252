"""``trtviz compare``."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compiler.base.errors import InputError
from compiler.base.outputs import Kind
from compiler.base.text import listed, plural
from compiler.settings.options import Settings
from trtviz.cli import compare_models
from trtviz.cli.call import Call, Parser
from trtviz.compare import SettingsComparison, Side, compare_settings, loaded_like
from trtviz.maps import export_map
from trtviz.maps.formats import map_kind
from trtviz.text.tables import table

OTHER_SIDE = 'NEW.pt2|FILE.toml|"FLAGS"'


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    parser.add_argument(
        "--with",
        dest="other",
        required=True,
        metavar=OTHER_SIDE,
        help="a newer version of the model; or other settings, which start from the defaults",
    )
    parser.taking_flags.add("--with")
    text = "also draw what changed between two models: .svg, .dot, .png, .pdf or .html"
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help=text)
    parser.add_view_only()
    parser.add_outputs(_outputs)


def _outputs(call: Call) -> dict[str, Kind]:
    return {"output": map_kind(call.arguments.output)} if call.arguments.output else {}


def run(call: Call) -> int:
    newer = compare_models.other_model(call)
    return _two_models(call, newer) if newer else _two_settings(call)


def _two_models(call: Call, newer: Path) -> int:
    with compare_models.compared(call, newer) as (session, found):
        data = compare_models.data_of(found)
        lines = [f"{call.arguments.model} → {newer}", *compare_models.lines_of(found)]
        if path := call.arguments.output:
            force = call.arguments.force
            drawn = export_map(session, path, since=found, force=force, progress=call.progress)
            call.warn(*drawn.warnings)
            data["map"] = str(drawn.path)
            lines += ["", f"Wrote {drawn.path}."]
    call.answer(data, lines)
    return 0


def _two_settings(call: Call) -> int:
    if call.arguments.output or call.arguments.view_only:
        raise InputError(
            "-o and --view-only are for two models. For a map with two settings, use "
            "`trtviz export MODEL -o map.html --with ...`."
        )
    other = other_settings(call.arguments.other.strip(), call.settings)
    found = compare_settings(call.session, call.settings, other, call.progress)
    call.warn(*dict.fromkeys(found.first.partition.warnings + found.second.partition.warnings))
    call.answer(_data(found), _lines(found))
    return 0


def other_settings(given: str, first: Settings) -> Settings:
    parser = Parser(prog="trtviz compare")
    parser.add_settings()
    try:
        words = shlex.split(given) if given[:1] in "-" else [f"--settings={given}"]
        arguments = parser.parse_args(words)
        arguments.trust = arguments.trust or first.trust or None
        arguments.imports = arguments.imports or list(first.imports)
        return loaded_like(Call(arguments).settings, first)
    except (ValueError, InputError) as error:
        raise InputError(f"In --with: {error}") from error


def _data(found: SettingsComparison) -> dict[str, Any]:
    return {
        "a": _side_data(found.first),
        "b": _side_data(found.second),
        "names": "exported" if found.by_exported_names else "lowered",
        "left_tensorrt": found.changes.left,
        "joined_tensorrt": found.changes.joined,
        "rebuild": [block.name for block in found.changes.to_build],
    }


def _side_data(side: Side) -> dict[str, Any]:
    moves = [{**move._asdict(), "reason": move.reason._asdict()} for move in side.only_here]
    return {
        "settings": side.partition.settings.differences(),
        "summary": side.partition.summary._asdict(),
        "cost": side.cost._asdict(),
        "only_here": moves,
    }


def _lines(found: SettingsComparison) -> Iterator[str]:
    first, second = found.titles
    rows = [("", first, second), *found.setting_rows, ("", "", ""), *found.figure_rows]
    yield from table(rows, "<<<")
    yield ""
    if not found.setting_rows:
        yield "The two sides have the same settings."
    if found.by_exported_names:
        yield "The sides lower the model differently, so nodes go by their exported names."
    yield from (f"{found.changes}.", found.rebuilding)
    yield from _moves(found.first, first, second)
    yield from _moves(found.second, second, first)


def _moves(side: Side, title: str, other: str) -> Iterator[str]:
    if count := sum(len(move.nodes) for move in side.only_here):
        yield from ("", f"Only {title} has in TensorRT: {plural(count, 'node')}")
    for move in side.only_here:
        yield f"  {move.title}"
        yield f"    In {other}: {move.reason.message} ({move.reason.code})"
        yield f"    Nodes: {listed(move.nodes)}"
        yield from [f"    Where: {listed(move.sources, 3)}"] if move.sources else []
