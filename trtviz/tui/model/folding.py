"""Folding nodes by repeated layer, by module or by block."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import takewhile

from compiler.graph.repeats import Repeat, find_repeats
from compiler.graph.snapshot import Node
from trtviz.tui.model.listing import Fold, FoldGroup, Row
from trtviz.tui.model.pages import Page

MODES = ("nothing", "repeats", "modules", "blocks")
Groups = Callable[[Node], tuple[FoldGroup, ...]]
"""The groups that a node is in, outermost first."""


class Folding:
    """Every group is folded until it is opened. What is open stays open from stage to stage."""

    def __init__(self, mode: str = MODES[0]) -> None:
        self.mode = mode
        self.opened: set[FoldGroup] = set()
        self._known: tuple[Page, Groups] | None = None

    def rows(self, page: Page, nodes: Sequence[Node]) -> Sequence[Row]:
        if self.mode == "nothing":
            return nodes
        groups, rows = self._groups(page), list[Row]()
        for node in nodes:
            closed = next((group for group in groups(node) if group not in self.opened), None)
            if closed is None:
                rows.append(node)
            elif rows and isinstance(last := rows[-1], Fold) and last.group == closed:
                last.nodes.append(node)
            else:
                rows.append(Fold(closed, [node]))
        if self.mode == "blocks":
            return rows
        return [
            row.nodes[0] if isinstance(row, Fold) and len(row.nodes) == 1 else row for row in rows
        ]

    def open_around(self, page: Page, node: Node) -> None:
        self.opened.update(self._groups(page)(node))

    def close_around(self, page: Page, node: Node) -> bool:
        """Fold the innermost open group that holds ``node``, if there is one."""
        around = list(takewhile(self.opened.__contains__, self._groups(page)(node)))
        self.opened.difference_update(around[-1:])
        return bool(around)

    def _groups(self, page: Page) -> Groups:
        if self._known is None or self._known[0] is not page:
            self._known = page, GROUPINGS[self.mode](page)
        return self._known[1]


def _by_block(page: Page) -> Groups:
    block_of = page.partition.block_of if page.partition else {}
    return lambda node: (
        (FoldGroup("block", block_of[node.name].short_name),)
        if node.kind == "op" and node.name in block_of
        else ()
    )


def _by_repeat(page: Page) -> Groups:
    """An opened repeat shows its first layer, and the others as one row."""
    groups: dict[str, tuple[FoldGroup, ...]] = {}
    for repeat in _repeats(page):
        others = repeat._replace(indices=repeat.indices[1:])
        for index, instance in enumerate(repeat.instances):
            own = (_group(repeat), _group(others)) if index else (_group(repeat),)
            groups.update({name: groups.get(name, ()) + own for name in instance})
    return lambda node: groups.get(node.name, ())


def _by_module(page: Page) -> Groups:
    repeats = {
        f"{repeat.container}.{index}".lstrip("."): _group(repeat)
        for repeat in _repeats(page)
        for index in repeat.indices
    }

    @cache
    def around(modules: tuple[tuple[str, str], ...]) -> tuple[FoldGroup, ...]:
        paths = [path for path, _ in modules if path]
        return tuple(
            g for path in paths for g in (repeats.get(path), FoldGroup("module", path)) if g
        )

    # A module that holds nearly everything would only be a row to open.
    sizes = Counter(group for node in page.snapshot.ops for group in around(node.origin.modules))
    whole = {g for g, size in sizes.items() if g.times == 1 and size > 0.8 * len(page.snapshot.ops)}
    inner = cache(lambda modules: tuple(g for g in around(modules) if g not in whole))
    return lambda node: inner(node.origin.modules) if node.kind == "op" else ()


def _repeats(page: Page) -> list[Repeat]:
    reasons = page.partition.reasons if page.partition else {}
    return find_repeats(page.snapshot, lambda node: node.name in reasons)


def _group(repeat: Repeat) -> FoldGroup:
    count = len(repeat.indices)
    return FoldGroup(
        "repeat", repeat.title if count > 1 else repeat.title.rpartition("-")[0], count
    )


GROUPINGS: dict[str, Callable[[Page], Groups]] = {
    "nothing": lambda page: lambda node: (),
    "repeats": _by_repeat,
    "modules": _by_module,
    "blocks": _by_block,
}
