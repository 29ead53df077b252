"""The screens that look at the model as a whole: advice, comparison, profile and export."""

from trtviz.tui.insight.export import ExportScreen

__all__ = ["ExportScreen"]
