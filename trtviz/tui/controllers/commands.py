"""The main screen's keys as a list, from which both the help and the command palette are made."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from textual.binding import Binding
from textual.command import DiscoveryHit, Hit, Hits, Provider
from textual.dom import DOMNode
from textual.keys import key_to_character

from compiler.partition.result import without_prefix
from trtviz.tui.controllers.overlays import OVERLAYS
from trtviz.tui.kit.dialog import literal
from trtviz.tui.kit.key_bar import KEY_NAMES
from trtviz.tui.kit.lines import Line, Styled
from trtviz.tui.model.placement import ENGINE_STATES
from trtviz.tui.model.query import FIELDS
from trtviz.tui.panes.browser import Browser
from trtviz.tui.panes.inspection import heading

LEGEND = [
    ("●", "tensorrt", "in TensorRT; the engine is named at the right"),
    ("◆", "torch", "in PyTorch on its own account; the reason is at the right"),
    ("○", "stranded", "supported, but stranded in a block below the minimum size"),
    ("▼ □ ■", "muted", "input, weight, output"),
    ("⊞", "", "a fold; ×24 counts layers that are alike"),
    ("1 2 3", "upstream", "the selected node's inputs and users; the digit goes there"),
    ("↑", "muted", "reads a node too far up to draw the edge"),
    ("█ ▂", "tensorrt", "in the strip, tall is TensorRT and low is PyTorch; a click goes there"),
    *(
        (look.glyph, look.role, f"the engine is {look.word}")
        for look in ENGINE_STATES.values()
        if look.glyph.strip()
    ),
]


class Command(NamedTuple):
    section: str
    keys: str
    title: str
    action: str
    owner: DOMNode


def commands_of(screen: DOMNode) -> Iterator[Command]:
    browser = screen.query_one(Browser)
    owners = {
        "Change, build and report": screen,
        "Stages and edges": browser,
        "Search and fold": browser.pane,
        "Move": browser.pane.view,
    }
    for section, owner in owners.items():
        for binding in type(owner).BINDINGS:
            if isinstance(binding, Binding) and binding.description:
                keys = " ".join(map(_key_text, binding.key.split(",")))
                yield Command(section, keys, binding.description, binding.action, owner)


def help_lines(screen: DOMNode) -> Iterator[Line]:
    yield [Styled("n goes to what falls back, and says why. ctrl+p finds any command by name.")]
    section = ""
    for command in commands_of(screen):
        if command.section != section:
            yield from heading(section := command.section)
        yield [Styled(f"  {command.keys:<16}  ", "bold key"), Styled(command.title)]
    yield from heading("Signs")
    yield from ([Styled(f"  {sign:<16}  ", role), Styled(text)] for sign, role, text in LEGEND)
    yield from heading("Search and filter")
    yield [
        Styled("  "),
        Styled(f"A word matches a name, op or module. The fields are {', '.join(FIELDS)}."),
    ]
    yield [
        Styled("  "),
        Styled("op:conv dtype:f16    reason:small    block:acc_2 -module:attention", "key"),
    ]


class Commands(Provider):
    async def discover(self) -> Hits:
        for title, action, owner in self._entries():
            yield DiscoveryHit(literal(title), self._runner(action, owner), title)

    async def search(self, query: str) -> Hits:
        matcher = self.matcher(query)
        for title, action, owner in self._entries():
            if score := matcher.match(title):
                yield Hit(score, literal(title), self._runner(action, owner), title)

    def _entries(self) -> Iterator[tuple[str, str, DOMNode]]:
        for command in commands_of(self.screen):
            yield f"{command.title}  ({command.keys})", command.action, command.owner
        for name in OVERLAYS[1:]:
            yield f"Overlay: {name}", f"overlay({name!r})", self.screen
        for name in self.screen.query_one(Browser).pages.names:
            yield f"Stage: {without_prefix(name)}", f"stage({name!r})", self.screen

    def _runner(self, action: str, owner: DOMNode) -> Callable[[], object]:
        return partial(self.app.run_action, action, owner)


def _key_text(key: str) -> str:
    character = next((k for k, name in KEY_NAMES.items() if name == key), key_to_character(key))
    return character if character and character.isprintable() and character != " " else key
