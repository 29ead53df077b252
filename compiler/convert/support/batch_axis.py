"""Whether a node reduces, moves, joins, slices or reshapes axis 0, for ``--implicit-batch``."""

from typing import Any

import torch
from torch import fx

from compiler.program.ops import arguments, is_pointwise, op_name
from compiler.program.private import same_size
from compiler.program.program import fake_of, weight_of

AXIS_ARGUMENTS = (
    "dim",
    "dims",
    "dim0",
    "dim1",
    "dim2",
    "axis0",
    "axis1",
    "dimension",
    "source",
    "destination",
)
ALL_AXES_BY_DEFAULT = frozenset(
    [
        "sum",
        "mean",
        "prod",
        "amax",
        "amin",
        "max",
        "min",
        "argmax",
        "argmin",
        "any",
        "all",
        "var",
        "std",
        "var_mean",
        "std_mean",
        "logsumexp",
        "linalg_vector_norm",
        "norm",
        "nansum",
        "count_nonzero",
        "aminmax",
        "median",
        "roll",
    ]
)
ADD_AN_AXIS = ("unsqueeze", "stack")


def touches_batch_axis(node: fx.Node) -> bool:
    source, result = _first_tensor(node.args[:1]), _first_tensor([node])
    if source is None or result is None or not source.dim():
        return False
    name, given = op_name(node.target).split(".")[1], arguments(node)
    if name == "permute":
        return bool(given["dims"][0] % source.dim())
    if name in ("t", "numpy_T"):
        return source.dim() > 1
    if name == "flatten":
        return given["start_dim"] % source.dim() == 0 and given["end_dim"] % source.dim() != 0
    if name in ("index", "index_put"):
        return given["indices"][0] is not None
    if axes := _axes(given):
        rank = source.dim() + 1 if name in ADD_AN_AXIS else source.dim()
        return any(axis % rank == 0 for axis in axes)
    if name in ALL_AXES_BY_DEFAULT and "other" not in given:
        return True
    if is_pointwise(node.target):
        return False
    return not (result.dim() and same_size(source.shape[0], result.shape[0]))


def _first_tensor(candidates: Any) -> torch.Tensor | None:
    """The first tensor, unless it is a weight, which has no batch axis."""
    first = next(iter(candidates), None)
    fake = None if weight_of(first) else fake_of(first)
    if isinstance(fake, list | tuple):
        return _first_tensor(fake)
    return fake if isinstance(fake, torch.Tensor) else None


def _axes(given: dict[str, Any]) -> list[int]:
    values = (given.get(name) for name in AXIS_ARGUMENTS)
    flat = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [item for item in flat if isinstance(item, int)]
