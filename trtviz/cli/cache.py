"""``trtviz cache``."""

from compiler.base import cache
from compiler.base.text import scaled
from trtviz.cli.call import Call, Parser
from trtviz.text.tables import table


def add_arguments(parser: Parser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    text = "with clear: also the saved settings, bisect progress and profiles"
    parser.add_argument("--all", action="store_true", help=text)


def run(call: Call) -> int:
    if call.arguments.action == "clear":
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
    ]
    call.answer({"folder": str(folder), "bytes": total, "cap": cap, "shelves": shelves}, lines)
    return 0


def _clear(call: Call, shelf: cache.Shelf) -> None:
    cache.clear(shelf)
    if cache.entries(shelf):
        call.warn(
            f"Some of {cache.cache_folder() / shelf} could not be removed. Check its permissions."
        )
