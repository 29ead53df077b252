"""The options of ``trtviz export`` that only an interactive map takes."""

from typing import Any

from compiler.base.errors import InputError
from trtviz.bisection import bisect
from trtviz.cli.call import Call, Parser
from trtviz.cli.compare import other_settings
from trtviz.compare import compare_settings
from trtviz.maps.page import Outcome


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument_group("for a map in .html").add_argument
    add("--verify", action="store_true", help="verify the model, and include the result")
    add("--bisect", action="store_true", help="search for a fault, and include the result")
    add("--with", dest="other", metavar='FILE.toml|"FLAGS"', help="include a comparison with these")
    add("--no-source", dest="source", action="store_false", help="leave out paths and source lines")
    parser.taking_flags.add("--with")


def options(call: Call) -> dict[str, Any]:
    """The keywords for ``export_map``. This runs the checks that were asked for."""
    given = call.arguments
    if given.verify or given.bisect or given.other is not None:
        if given.output.suffix.lower() != ".html":
            raise InputError("--verify, --bisect and --with are for a map that ends in .html.")
        if given.view_only:
            raise InputError("--view-only runs nothing. Drop it, or --verify, --bisect and --with.")
    results: list[Outcome] = []
    if given.other is not None:
        other = other_settings(given.other.strip(), call.settings)
        results.append(compare_settings(call.session, call.settings, other, call.progress))
    if given.verify:
        results.append(call.session.verify(progress=call.progress))
    if given.bisect:
        results.append(bisect(call.session, progress=call.progress))
    return {"source": given.source, "results": results}
