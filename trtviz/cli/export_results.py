"""The options of ``trtviz export`` that only an interactive map takes."""

from typing import Any

from compiler.base.errors import InputError
from trtviz.bisection import bisect
from trtviz.cli.call import Call, Parser
from trtviz.cli.compare import OTHER_SIDE, other_settings
from trtviz.compare import compare_settings
from trtviz.maps.page import Outcome
from trtviz.session.session import Session


def add_arguments(parser: Parser) -> None:
    text = "draw what changed in this newer model; or in .html, include a comparison of settings"
    parser.add_argument("--with", dest="other", metavar=OTHER_SIDE, help=text)
    add = parser.add_argument_group("for a map in .html").add_argument
    add("--verify", action="store_true", help="verify the model, and include the result")
    add("--bisect", action="store_true", help="search for a fault, and include the result")
    add("--no-source", dest="source", action="store_false", help="leave out paths and source lines")
    parser.taking_flags.add("--with")


def check(call: Call, compares_settings: bool) -> None:
    given = call.arguments
    if given.verify or given.bisect or compares_settings:
        asked = "--verify, --bisect and --with for settings"
        if given.output.suffix.lower() != ".html":
            raise InputError(f"{asked} are for a map that ends in .html.")
        if given.view_only:
            raise InputError(f"--view-only runs nothing. Drop it, or {asked}.")


def options(call: Call, session: Session, compares_settings: bool) -> dict[str, Any]:
    """The keywords for ``export_map``. This runs the checks that were asked for."""
    given = call.arguments
    results: list[Outcome] = []
    if compares_settings:
        other = other_settings(given.other.strip(), call.settings)
        results.append(compare_settings(session, call.settings, other, call.progress))
    if given.verify:
        results.append(session.verify(progress=call.progress))
    if given.bisect:
        results.append(bisect(session, progress=call.progress))
    return {"source": given.source, "results": results}
