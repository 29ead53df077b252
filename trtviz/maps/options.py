"""The values that a map's options may take, and which options go together."""

from collections.abc import Mapping, Sequence

from compiler.base.errors import InputError, did_you_mean
from trtviz.maps.formats import PICTURES

DETAILS = ("blocks", "modules", "nodes")
OVERLAYS = ("precision", "error", "time")
FORMATS_TAKING = {
    "--depth": PICTURES,
    "--expand": PICTURES,
    "--no-fold": PICTURES,
    "--detail": (*PICTURES, "html"),
    "--overlay": (*PICTURES, "html"),
    "--no-source": ("html",),
    "A result": ("html",),
}


def check_values(detail: str | None, overlay: str | None, radius: int, limit: float) -> None:
    for name, given, choices in (("detail", detail, DETAILS), ("overlay", overlay, OVERLAYS)):
        if given is not None and given not in choices:
            hint = did_you_mean(given, choices)
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {given!r}.{hint}")
    if radius < 0:
        raise InputError(f"The radius must be 0 or more, not {radius}.")
    if not limit > 0:
        raise InputError(f"The time limit must be more than 0 seconds, not {limit:g}.")


def check_opening(detail: str | None, depth: int | None, expand: Sequence[str]) -> None:
    if depth is not None and depth < 1:
        raise InputError(f"The depth must be 1 or more, not {depth}.")
    if (depth or expand) and detail not in (None, "modules"):
        flag = "--depth" if depth else "--expand"
        raise InputError(
            f"{flag} opens modules, so it does not go with --detail {detail}. Drop one."
        )


def check_format_takes(kind: str, given: Mapping[str, object]) -> None:
    """No option that was given is ignored."""
    for option, formats in FORMATS_TAKING.items():
        if given[option] and kind not in formats:
            endings = ", ".join(f".{name}" for name in formats)
            raise InputError(f"{option} is not for a .{kind} file. Drop it, or use {endings}.")


def check_edit_options(
    kind: str, stage: str | None, overlay: str | None, others: Mapping[str, object]
) -> None:
    """A map of two models is a diff of their exported graphs, and takes none of ``others``."""
    if kind == "graphml":
        raise InputError("GraphML holds one model. Export each of the two, or use another format.")
    refused = {
        "--stage": stage not in (None, "exported"),
        f"--overlay {overlay}": overlay not in (None, "precision"),
        **others,
    }
    for option, is_given in refused.items():
        if is_given:
            raise InputError(f"A map of two models shows their exported graphs. Drop {option}.")
