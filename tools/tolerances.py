"""How close to eager PyTorch the tests and the OpInfo harness want a result.

The product has tolerances too. These are apart from them, so that loosening one there cannot hide
a converter's loss of accuracy.
"""

from typing import NamedTuple

import torch

from compiler.device.gpus import allows_tf32
from compiler.graph.bodies import every_op
from compiler.program.compare import Tolerance, compare

MASK_SIZE = 1e30
OUTLIER_FACTOR = 20


class Allowance(NamedTuple):
    of_element: float
    of_tensor: float
    """A share of the tensor's typical size, for elements that are small by cancellation."""


ALLOWANCES = {
    "float32": Allowance(5e-4, 2e-4),
    "tf32": Allowance(2e-3, 4e-3),
    "float16": Allowance(1e-2, 1.5e-2),
    "bfloat16": Allowance(4e-2, 6e-2),
}


def allowance_for(snapshot, runner):
    """That of the lowest precision in the graph. On a GPU, fp32 products are computed in TF32."""
    dtypes = {part.dtype for node in every_op(snapshot) for part in node.value.parts()}
    for dtype in ("bfloat16", "float16"):
        if dtype in dtypes:
            return ALLOWANCES[dtype]
    return ALLOWANCES["tf32" if runner == "gpu" and allows_tf32() else "float32"]


def difference(expected, actual, allowance):
    """How the first result that is out of tolerance differs. Empty if none is."""
    if len(actual) != len(expected):
        return f"{len(actual)} results, not {len(expected)}"
    for index, (wanted, got) in enumerate(zip(expected, actual)):
        atol = allowance.of_tensor * _typical_size(wanted)
        comparison = compare("", wanted, got, Tolerance(allowance.of_element, atol=atol))
        if not comparison.passed:
            return f"result {index}: {comparison}"
    return ""


def _typical_size(value):
    """The largest finite size, leaving out the fill of a mask and other outliers."""
    if not isinstance(value, torch.Tensor | float):
        return 0.0
    tensor = torch.as_tensor(value).detach().cpu()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    sizes = tensor.double().abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    if (sizes < MASK_SIZE).any():
        sizes = sizes[sizes < MASK_SIZE]
    if not sizes.numel():
        return 0.0
    return min(float(sizes.max()), OUTLIER_FACTOR * float(sizes.median()))
