"""Every setting, as a form that is made from ``OPTIONS``."""

from collections.abc import Iterator
from typing import Any

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, VerticalScroll
from textual.widgets import Input, Label

from compiler.base.errors import InputError
from compiler.base.text import printable
from compiler.graph.ranges import exported_sizes
from compiler.settings.options import OPTIONS, Option, Settings
from trtviz.session.session import Session
from trtviz.text.sizes import agreeing
from trtviz.tui.kit.choice import Choice
from trtviz.tui.kit.dialog import Dialog, literal
from trtviz.tui.kit.document import Document
from trtviz.tui.kit.lines import Styled

SECTIONS = {
    "partition": "Partitioning: answers at once",
    "lower": "Lowering: a change lowers again",
    "build": "Building",
    "run": "Running",
    "load": "Loading: a change lowers again",
}
FIXED = ("program",)
"""It chose which graph was read from the file, so it cannot change while that is open."""


class SettingsForm(Dialog[Settings]):
    DEFAULT_CSS = """
    SettingsForm > #frame { max-width: 100; max-height: 48; }
    SettingsForm VerticalScroll { scrollbar-size-vertical: 1; }
    SettingsForm Horizontal { height: 1; }
    SettingsForm Horizontal > Label { width: 27; padding-left: 1; }
    SettingsForm .section { text-style: bold; margin-top: 1; }
    SettingsForm .section:first-child { margin-top: 0; }
    SettingsForm .range { color: $muted; padding-left: 3; }
    SettingsForm Input, SettingsForm Choice { width: 1fr; }
    SettingsForm Input { background: $paper; }
    SettingsForm Input:focus { background: $cursor; background-tint: transparent; }
    SettingsForm #frame Document { height: 3; border-top: solid $faint; }
    """
    BINDINGS = [
        Binding("enter", "apply", "Apply", priority=True),
        Binding("down", "app.focus_next", priority=True),
        Binding("up", "app.focus_previous", priority=True),
    ]
    HINTS = (("enter", "apply"), ("tab", "next field"), ("space", "change a choice"))

    def __init__(self, session: Session) -> None:
        super().__init__("Settings")
        self.session, self.help = session, Document()
        self.help.can_focus = False
        self._refused: Input | Choice | None = None
        """The field that is about to get the focus, and must leave its error on show."""
        options = [option for option in OPTIONS.values() if option.name not in FIXED]
        self.fields = {o.name: _field(o, getattr(session.settings, o.name)) for o in options}

    def body(self) -> ComposeResult:
        with VerticalScroll(can_focus=False):
            for phase, title in SECTIONS.items():
                yield Label(title, classes="section")
                for name, field in self.fields.items():
                    if OPTIONS[name].phase == phase:
                        yield Horizontal(Label(name.replace("_", " ")), field)
                    if OPTIONS[name].phase == phase and name == "shape_ranges":
                        yield from (
                            Label(literal(text), classes="range") for text in self._ranges()
                        )
        yield self.help

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if (option := OPTIONS.get(event.widget.id or "")) and self._refused is not event.widget:
            commas = "; separate several with commas" if option.kind is tuple else ""
            self.help.show([[Styled(f"{option.flag}  ", "key"), Styled(option.help + commas)]])
        self._refused = None

    def action_apply(self) -> None:
        settings = self.session.settings
        for name, field in self.fields.items():
            try:
                if field.value != _text(getattr(settings, name)):
                    settings = settings.replace(**{name: _parsed(OPTIONS[name], field.value)})
                if name == "size_names":  # the later of the two that decide the ranges
                    self.session.sizes(settings)
                    name, field = "shape_ranges", self.fields["shape_ranges"]
                    self.session.ranges(settings)
            except InputError as error:
                self._refused = None if field.has_focus else field
                self.help.show([[Styled(f"✗ {error}", "bad")]])
                field.focus()
                return
        self.dismiss(settings)

    def _ranges(self) -> Iterator[str]:
        try:
            symbols, ranges = self.session.sizes().symbols, self.session.ranges()
        except InputError as error:
            yield str(error)
            return
        for symbol, _ in agreeing(symbols):
            span = ranges[symbol.name].along(symbol.axis)
            yield f"{symbol.label}={span}  (exported for {exported_sizes(symbol, symbol.axis)})"
        if not symbols:
            yield "This model's shapes are all fixed."


def _field(option: Option, value: Any) -> Input | Choice:
    if choices := ("off", "on") if option.kind is bool else option.choices:
        return Choice(choices, _text(value), id=option.name)
    hint = "automatic" if option.default is None else option.metavar
    return Input(_text(value), placeholder=hint, compact=True, id=option.name)


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return printable(", ".join(value))
    return (
        "" if value is None else printable(str(value)).removesuffix(".0" * isinstance(value, float))
    )


def _parsed(option: Option, text: str) -> Any:
    if option.kind is bool:
        return text == "on"
    if option.kind is tuple:
        return [item for item in text.split(",") if item.strip()]
    return text.strip() or option.default
