"""The light and dark themes. Hues follow Okabe and Ito, so colour-blind users can tell them apart.

Each colour has a name, which is both a word of a ``Styled``'s role and a CSS variable (``$torch``).
"""

from functools import cache

from rich.style import Style
from textual.theme import Theme

COLOURS = {
    # name: (dark, light)
    "ink": ("#d8dee9", "#1f2630"),
    "muted": ("#8993a4", "#5f6b7a"),
    "edge": ("#66738a", "#8793a3"),
    "faint": ("#4c566a", "#aab3bf"),
    "paper": ("#14181f", "#fbfcfd"),
    "band": ("#1e242e", "#e9edf2"),
    "cursor": ("#2f3b50", "#d2e0f3"),
    "key": ("#7db4f5", "#0b62b8"),
    "tensorrt": ("#35c9a0", "#007a5c"),
    "torch": ("#f5a83a", "#b35c00"),
    "stranded": ("#eb9fb9", "#a8406f"),
    "good": ("#35c9a0", "#007a5c"),
    "warn": ("#e8d35a", "#806a00"),
    "bad": ("#ff7a6b", "#c42b1c"),
    "upstream": ("#62c0f7", "#0072b2"),
    "downstream": ("#b49cff", "#6a3fd1"),
    "marked": ("#4a4218", "#fbeea6"),
    "added": ("#12302b", "#dcf5ec"),
    "removed": ("#3a2022", "#fde4e0"),
}


def _palette(dark: bool) -> dict[str, str]:
    return {name: pair[not dark] for name, pair in COLOURS.items()}


def _theme(name: str, dark: bool) -> Theme:
    colours = _palette(dark)
    return Theme(
        name=name,
        dark=dark,
        primary=colours["key"],
        secondary=colours["downstream"],
        accent=colours["key"],
        success=colours["good"],
        warning=colours["warn"],
        error=colours["bad"],
        foreground=colours["ink"],
        background=colours["paper"],
        surface=colours["band"],
        panel=colours["band"],
        variables={
            **colours,
            "block-cursor-background": colours["cursor"],
            "block-cursor-foreground": colours["ink"],
            "scrollbar": colours["faint"],
            "scrollbar-background": colours["paper"],
            "footer-background": colours["band"],
            "footer-key-foreground": colours["key"],
        },
    )


DARK, LIGHT = _theme("trtviz-dark", True), _theme("trtviz-light", False)


@cache
def style_of(role: str, dark: bool) -> Style:
    """A role is a Rich style with our names for colours, such as ``bold torch on cursor``."""
    colours = _palette(dark)
    return Style.parse(" ".join(colours.get(word, word) for word in role.split()))
