"""Bessel functions, polygamma and orthogonal polynomials, against torch's own."""

from functools import partial

import torch
from torch import special

from tests.convert.elementwise_support import SPECIAL, by_name, check_table, reasons_for

SIZES = torch.cat([torch.logspace(-6, 1.9, 60), torch.tensor([2.0, 4.0, 5.0])])
CHEBYSHEV = [f"{prefix}chebyshev_polynomial_{k}" for prefix in ("", "shifted_") for k in "tuvw"]
OTHERS = "hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p"


def in_float64(function):
    """Eager is then the true value, where its fp32 kernel would lose digits. Export sees fp32."""

    def call(*inputs):
        if torch.compiler.is_exporting():
            return function(*inputs)
        return function(*(x.double() for x in inputs)).float()

    return call


def test_bessel_functions():
    x = torch.cat([SIZES, -SIZES, torch.tensor(SPECIAL)])
    names = "i0 i1 i0e i1e modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0"
    check_table(by_name(f"{names} scaled_modified_bessel_k1", special), x, atol=0)
    waves = by_name("bessel_j0 bessel_j1 bessel_y0 bessel_y1 spherical_bessel_j0", special)
    check_table({name: in_float64(function) for name, function in waves.items()}, x)


def test_polygamma():
    table = {order: in_float64(partial(torch.polygamma, order)) for order in (1, 2, 3, 8)}
    x = torch.cat([SIZES[20:], -SIZES[20:60], torch.tensor([0.0, 1e6, torch.nan])])
    check_table(table, x, atol=0)
    check_table({"digamma": torch.digamma}, torch.cat([SIZES, -SIZES, torch.tensor(SPECIAL)]))


def test_chebyshev_polynomials_whose_degree_is_a_tensor():
    x = torch.tensor([-7.5, -1.001, -1, -0.999, -0.3, 0, 0.4, 0.5, 0.97, 1, 1.2, 3])[:, None]
    degrees = torch.tensor([-2, -0.5, 0, 1, 2.9, 3, 6, 7, 12, 21])
    table = {name: in_float64(getattr(special, name)) for name in CHEBYSHEV}
    check_table(table, x, degrees, atol=2e-5)


def test_polynomials_of_a_fixed_degree():
    def degrees_of(function):
        return lambda x: [function(x, degree) for degree in (-1, 0, 1, 5)]

    functions = by_name(" ".join([*CHEBYSHEV[1:5], OTHERS]), special)
    x = torch.tensor([-2.5, -1, 0, 0.3, 1, 4])
    check_table({name: degrees_of(function) for name, function in functions.items()}, x, atol=1e-5)


def test_a_recurrence_of_unknown_length_is_declined():
    [reason] = reasons_for(special.legendre_polynomial_p, torch.rand(3), torch.arange(3))
    assert "only a fixed degree" in reason
