"""The top line: the model, its main settings, and what runs it."""

from compiler.base.text import plural
from compiler.partition.model_precision import precision_name
from trtviz.tui.kit.key_bar import hint_line
from trtviz.tui.kit.line_view import LineView
from trtviz.tui.kit.lines import Line, Styled, joined, spread, width_of
from trtviz.tui.model.workspace import Workspace

SHOWN = ("partitioner", "min_block_size", "precision")
EXCLUSIONS = ("exclude_ops", "exclude_nodes", "exclude_modules")


class Header(LineView):
    DEFAULT_CSS = "Header { height: 1; padding: 0 1; background: $band; }"
    BACKGROUND = "band"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace

    def line(self, index: int, width: int) -> Line:
        """The library, and then the lesser settings, give way on a narrow screen."""
        workspace = self.workspace
        left = [[Styled(workspace.session.path.name, "bold")], *_settings(workspace)]
        right = [*_notices(workspace), *_machine(workspace)]
        while len(right) > 1 and width_of(joined([*left, *right])) > width:
            del right[-2]
        return spread(joined(left), [Styled(" "), *joined(right)], width)


def _settings(workspace: Workspace) -> list[Line]:
    settings = workspace.settings
    if workspace.view_only:
        return []
    precision = precision_name(workspace.session.exported.snapshot, settings.precision)
    parts = [
        [Styled(settings.partitioner, "", "screen.cycle('partitioner')")],
        [Styled(f"min block {settings.min_block_size}", "", "screen.settings")],
        [Styled(precision, "", "screen.cycle('precision')")],
    ]
    if not settings.abilities.is_own:
        parts.insert(0, [Styled(settings.target, "bold warn", "screen.settings")])
    if excluded := sum(len(getattr(settings, name)) for name in EXCLUSIONS):
        parts.append([Styled(f"{excluded} excluded", "torch", "screen.settings")])
    if others := settings.differences().keys() - {*SHOWN, *EXCLUSIONS, "target"}:
        parts.append([Styled(f"{len(others)} more set", "muted", "screen.settings")])
    return parts


def _notices(workspace: Workspace) -> list[Line]:
    notices = [hint_line(("r", "resume last settings"))] if workspace.resumable else []
    if workspace.is_replaced:
        notices.append([Styled("! file changed (R)", "bold warn", "screen.retry")])
    if workspace.partition and (count := len(workspace.partition.warnings)):
        notices.append([Styled(f"! {plural(count, 'warning')} (W)", "warn", "screen.messages")])
    return notices


def _machine(workspace: Workspace) -> list[Line]:
    if workspace.view_only:
        return [[Styled("view only", "warn")]]
    lowering = workspace.lowering
    library = [[Styled(lowering.library or "support unchecked", "muted")]] if lowering else []
    if workspace.gpu is None:
        return library
    device = (workspace.gpu or "no GPU") + (": emulator" if workspace.is_emulated else "")
    return [*library, [Styled(device, "muted")]]
