"""Two things side by side: two settings for one model, or two versions of a model."""

from trtviz.compare.models import ModelComparison, Version, compare_models
from trtviz.compare.settings import (
    ComparedRow,
    SettingsComparison,
    Side,
    compare_settings,
    loaded_like,
)

__all__ = [
    "ComparedRow",
    "ModelComparison",
    "SettingsComparison",
    "Side",
    "Version",
    "compare_models",
    "compare_settings",
    "loaded_like",
]
