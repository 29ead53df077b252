"""The screens for bisecting."""

from trtviz.tui.bisect.screen import BisectScreen

__all__ = ["BisectScreen"]
