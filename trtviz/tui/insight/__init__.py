"""The screens that look at the model as a whole: advice, comparison, profile and export."""

from trtviz.tui.insight.advice import AdviceScreen
from trtviz.tui.insight.compare import CompareScreen
from trtviz.tui.insight.export import ExportScreen
from trtviz.tui.insight.profile import ProfileScreen

__all__ = ["AdviceScreen", "CompareScreen", "ExportScreen", "ProfileScreen"]
