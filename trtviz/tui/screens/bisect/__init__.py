"""The screens for bisecting."""

from trtviz.tui.screens.bisect.screen import BisectScreen

__all__ = ["BisectScreen"]
