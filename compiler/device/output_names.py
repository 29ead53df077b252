"""The names of an engine's outputs. One that TensorRT writes over an input also names that."""

import re
from collections.abc import Iterable

OUTPUT = re.compile(r"output(\d+)(?:_over_input(\d+))?")


def output_name(position: int, overwritten: int | None = None) -> str:
    return f"output{position}" + ("" if overwritten is None else f"_over_input{overwritten}")


def output_position(name: str) -> int | None:
    """None for an input or a check."""
    found = OUTPUT.fullmatch(name)
    return int(found[1]) if found else None


def overwritten_inputs(names: Iterable[str]) -> dict[int, int]:
    """For each output that shares an input's memory: its position, and the input's."""
    matches = filter(None, map(OUTPUT.fullmatch, names))
    return {int(found[1]): int(found[2]) for found in matches if found[2]}
