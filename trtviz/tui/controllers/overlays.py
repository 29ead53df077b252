"""A value beside each node: its precision, its time or its error."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from compiler.graph.snapshot import Node
from compiler.graph.values import DATA_TYPES
from compiler.protocol.bisecting import NodeErrors
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.model.workspace import Workspace
from trtviz.tui.panes.graph_pane import GraphPane
from trtviz.tui.panes.graph_view import MILD, Badge

OVERLAYS = ("none", "precision", "time", "error")
MEASURED = ("time", "error")
MEASURING = "Measuring errors"
FLOAT_HEAT = {"float64": 1.0, "float32": 0.6}
"""What is left in a wide type stands out."""


class Overlays:
    """The chosen overlay, kept true of the current stage and partition."""

    def __init__(self, workspace: Workspace, bar: JobBar, pane: GraphPane) -> None:
        self.workspace, self.bar, self.pane = workspace, bar, pane
        self.name = OVERLAYS[0]

    def choose(self, name: str = "") -> None:
        """The overlay of that name, or else the next."""
        self.name = name or OVERLAYS[(OVERLAYS.index(self.name) + 1) % len(OVERLAYS)]
        self.pane.overlay(lambda page: {})
        {
            "none": self._none,
            "precision": self._precision,
            "time": self._time,
            "error": self._error,
        }[self.name]()

    def expire(self) -> None:
        """Times and errors hold only for the partition that they were measured on."""
        if self.name in MEASURED:
            self.name = OVERLAYS[0]
            self.pane.overlay(lambda page: {})

    def _none(self) -> None:
        self.bar.say("No overlay.", keep=False)

    def _precision(self) -> None:
        self.pane.overlay(lambda page: precision_badges(page.snapshot.ops))
        self.bar.say(
            "Overlay: precision. The inspector's note names the rule that decided.", keep=False
        )

    def _time(self) -> None:
        from trtviz.profiling import saved_profile

        if self.workspace.is_settled and (profile := saved_profile(self.workspace.session)):
            self._show(time_badges(profile.node_times()), f"Overlay: time, on {profile.gpu}.")
        else:
            self.bar.say(
                "Overlay: time. This partition has no profile yet: P measures one, on a GPU.",
                "warn",
            )

    def _error(self) -> None:
        from trtviz.bisection import node_errors

        def measured(errors: NodeErrors) -> None:
            if self.name == "error" and self.workspace.settings == settings:
                where = "emulated" if errors.runner == "emulator" else "on the GPU"
                message = f"Overlay: error against eager, relative to each node's values; {where}."
                self._show(error_badges(errors), message)

        session, settings = self.workspace.session, self.workspace.settings
        if not self.workspace.is_settled:
            self.bar.say("Overlay: error. It needs the partition, and there is none yet.", "warn")
        elif not self.bar.is_doing(MEASURING):
            self.bar.run(MEASURING, partial(node_errors, session, settings), measured)

    def _show(self, badges: Mapping[str, Badge], message: str) -> None:
        self.pane.overlay(lambda page: badges)
        self.bar.say(message)


def precision_badges(nodes: Iterable[Node]) -> dict[str, Badge]:
    dtypes = ((node.name, next(node.value.parts(), node.value).dtype) for node in nodes)
    return {
        name: Badge(DATA_TYPES[dtype].short, FLOAT_HEAT.get(dtype, 0.0))
        for name, dtype in dtypes
        if dtype in DATA_TYPES and "float" in dtype
    }


def time_badges(milliseconds: Mapping[str, float]) -> dict[str, Badge]:
    return _scaled(milliseconds, lambda ms: f"{ms:.2f} ms" if ms >= 1 else f"{ms * 1e3:.1f} µs")


def error_badges(errors: NodeErrors) -> dict[str, Badge]:
    """The largest error is no cause for alarm if it is within its tolerance."""
    badges = _scaled(errors.shares, lambda error: f"{error:.1e}" if error else "0")
    return {
        name: Badge(text, heat * MILD) if errors.nodes[name].passed else Badge(f"{text} ✗", 1.0)
        for name, (text, heat) in badges.items()
    }


def _scaled(values: Mapping[str, float], text: Callable[[float], str]) -> dict[str, Badge]:
    most = max(filter(math.isfinite, values.values()), default=0) or 1
    return {
        name: Badge(text(value), value / most if math.isfinite(value) else 1.0)
        for name, value in values.items()
    }
