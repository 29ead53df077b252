"""Complex arithmetic and views, as pairs of reals in one engine."""

import pytest
import torch
from torch.export import Dim
from torch.nn import functional

from tests.convert.elementwise_support import by_name, check_table
from tests.lowering.lowering_support import lowered


def on_pairs(table):
    """Each function of two complex tensors, as one that takes and gives real ones."""

    def as_real(result):
        if isinstance(result, list | tuple):
            return [as_real(item) for item in result]
        return torch.view_as_real(result.resolve_conj()) if result.is_complex() else result

    def wrapped(function):
        return lambda x, y: as_real(function(*map(torch.view_as_complex, (x, y))))

    return {name: wrapped(function) for name, function in table.items()}


def of_first(names):
    return {name: lambda z, w, f=function: f(z) for name, function in by_name(names).items()}


def assigned(z, w):
    result = torch.zeros(z.shape[0], 6, dtype=torch.complex64)
    result[:, 1:3] = z[:, :2] * w[:, 2:]
    result[:, 5] = 2j
    result[0] += 1
    result.real[:, 0] = w.imag[:, 0]
    return result


ARITHMETIC = {
    **of_first("abs angle sgn conj neg reciprocal square sqrt rsqrt exp expm1 log log10"),
    **of_first("sin cos tan sinh cosh tanh sigmoid isreal"),
    **by_name("add sub mul div eq ne pow"),
    "alpha": lambda z, w: (torch.add(z, w, alpha=2 - 1j), torch.rsub(z, w.real, alpha=3)),
    "numbers": lambda z, w: (z * 2, 1j * z.real, 3 - z, z / (1 + 2j), 2j / z, z + z.shape[0]),
    "reals": lambda z, w: (z * w.real, w.real - z, w.real / z, z / w.imag, z.real[0] + w[:, :1]),
    "powers": lambda z, w: (z**0, z**3, z**-2, z**0.3, 2**z, z**1j),
    "polar": lambda z, w: torch.polar(z.real, w.imag[0]) * torch.complex(w.real[:, :1], z.imag),
    "casts": lambda z, w: (z.real.cfloat() * w, z.bool(), (z.real > 0) * w, z.imag.type_as(w)),
    "fused": lambda z, w: (torch.addcmul(z, w, z, value=2), torch.lerp(z, w, 0.25)),
}
LINEAR = {
    "views": lambda z, w: (z.T, z.mH, z.flatten()[1::3], z[:, None].expand(-1, 2, -1), z[-1]),
    "axes": lambda z, w: (z.movedim(0, 1), z.movedim((0, 1), (1, 0)), z.diff(prepend=w)),
    "joins": lambda z, w: (torch.cat([z, w.real]), torch.stack([z, w], -1), z.chunk(2, 1)[1]),
    "moves": lambda z, w: (z.flip(0), z.roll(1, 1), z.repeat(2, 1), z.tril(), z.unbind(1)),
    "picks": lambda z, w: (z[:, w.real[0].argsort()], z.gather(1, w.abs().argmax(1, True))),
    "masks": lambda z, w: (torch.where(w.real > 0, z, 1), z.masked_fill(w.imag > 0, 2 - 1j)),
    "pads": lambda z, w: (functional.pad(z, (1, 2), value=3), functional.pad(z, (2, 0), "reflect")),
    "sums": lambda z, w: (z.sum(), z.mean(0), z.cumsum(1), z.var(1), z.std(), z.norm(dim=1)),
    "like": lambda z, w: (torch.ones_like(z), z.new_full((2,), 1j), z.real.reshape_as(w)),
    "bits": lambda z, w: (z.view(torch.float32), z.real.contiguous().view(torch.complex64) * 2),
    "assigned": assigned,
    "products": lambda z, w: (z @ w.mH, torch.vdot(z[0], w[1]), torch.outer(z[0], w.real[0])),
    "einsum": lambda z, w: torch.einsum("ij,kj,k->i", z, w, z[:, 0]),
    "linear": lambda z, w: (
        functional.linear(z, w[:2], w[0, :2]),
        torch.addmm(z[0], z.T, w, beta=2),
    ),
    "convolution": lambda z, w: functional.conv1d(z[:, None], w[:2, None, :3], w[0, :2], padding=1),
}


def test_arithmetic():
    check_table(on_pairs(ARITHMETIC), torch.randn(3, 4, 2), torch.randn(3, 4, 2), atol=1e-5)


def test_linear_ops_leave_nothing_complex():
    def every(x, y):
        return [function(x, y) for function in on_pairs(LINEAR).values()]

    graph = lowered(every, torch.randn(3, 4, 2), torch.randn(3, 4, 2)).graph
    assert [node.name for node in graph.nodes if "complex" in node.value.dtype] == []


@pytest.mark.slow
def test_linear_ops_in_an_engine():
    check_table(on_pairs(LINEAR), torch.randn(3, 4, 2), torch.randn(3, 4, 2), atol=1e-5)


@pytest.mark.slow
def test_dynamic_sizes():
    every = LINEAR | ARITHMETIC
    table = {
        name: every[name] for name in ("views", "joins", "like", "assigned", "reals", "numbers")
    }
    first, second = ([torch.randn(rows, 4, 2) for _ in range(2)] for rows in (3, 5))
    dynamic = [{0: Dim("rows", min=3, max=9)}] * 2
    check_table(on_pairs(table), *first, dynamic=dynamic, also=[second], atol=1e-5)


def test_zeros_axes_and_extreme_sizes():
    values = torch.tensor([0.0, -0.0, 1, -4, 1e-25, -3e25])
    z = torch.cartesian_prod(values, values)
    table = {
        **of_first("abs angle sgn sqrt log isfinite"),
        "root": lambda z, w: (z**0.25).abs(),
        "saturated": lambda z, w: (torch.tanh(z.real + 1j), torch.sigmoid(z.real.abs() + 1j)),
    }
    check_table(on_pairs(table), z, z.clone(), atol=1e-30)
    # Its modulus is 1. With a GPU's fused multiply-add, the part that cancels is not exactly 0.
    turns = {"quotient": lambda z, w: z / torch.where(z == 0, 1, z.conj())}
    check_table(on_pairs(turns), z, z.clone(), atol=torch.finfo(torch.float32).eps)
