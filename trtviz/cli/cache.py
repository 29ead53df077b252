"""``trtviz cache``."""

from compiler.base import cache, state
from compiler.base.text import scaled
from trtviz.cli.call import Call, Parser
from trtviz.text.tables import table


def add_arguments(parser: Parser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    text = "with clear: also bisect progress, and your resumed settings, consents and profiles"
    parser.add_argument("--all", action="store_true", help=text)


def run(call: Call) -> int:
    state.carry_over()
    if call.arguments.action == "clear":
        if call.arguments.all:
            _clear_state(call)
        for shelf in cache.shelves():
            if call.arguments.all or shelf not in cache.KEPT:
                _clear(call, shelf)
    found = {shelf: cache.entries(shelf) for shelf in cache.shelves()}
    sizes = {shelf: sum(entry.size for entry in entries) for shelf, entries in found.items()}
    folder, total, cap = cache.cache_folder(), sum(sizes.values()), cache.cache_cap()
    shelves = {shelf: {"entries": len(found[shelf]), "bytes": sizes[shelf]} for shelf in found}
    lines = [
        f"{folder} holds {scaled(total, 'B')}; the cap is {scaled(cap, 'B')}.",
        *table(((shelf, len(found[shelf]), scaled(sizes[shelf], "B")) for shelf in found), "<>>"),
        "TRTVIZ_CACHE_DIR moves it, TRTVIZ_CACHE_GB caps it, `trtviz cache clear` empties it.",
        f"Resumed settings, consents and profiles are in {state.state_folder()}.",
    ]
    totals = {"folder": str(folder), "bytes": total, "cap": cap, "shelves": shelves}
    call.answer({**totals, "state_folder": str(state.state_folder())}, lines)
    return 0


def _clear_state(call: Call) -> None:
    for section in state.SECTIONS:
        for key in state.keys(section):
            state.forget(section, key)
    if any(map(state.keys, state.SECTIONS)):
        call.warn(f"Some of {state.state_folder()} could not be removed. Check its permissions.")


def _clear(call: Call, shelf: cache.Shelf) -> None:
    cache.clear(shelf)
    if cache.entries(shelf):
        call.warn(
            f"Some of {cache.cache_folder() / shelf} could not be removed. Check its permissions."
        )
