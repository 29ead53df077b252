"""Tensors and Python numbers that are made from dynamic sizes."""

import math

import pytest
import torch
from torch.export import Dim

from compiler.settings.options import Settings
from tests.convert.elementwise_support import check_table, reasons_for
from tests.support import compiled, export

DYNAMIC = [{0: Dim("n", min=2, max=100)}]


def check_sizes(table):
    """The functions take a tensor and its dynamic length."""
    table = {name: lambda x, f=f: f(x, x.shape[0]) for name, f in table.items()}
    others = [(torch.randn(length, 3),) for length in (2, 100)]
    check_table(table, torch.randn(7, 3), dynamic=DYNAMIC, also=others)


@pytest.mark.parametrize("dtype", [torch.float16, torch.int64, torch.uint8, torch.bool], ids=str)
def test_filled_tensors(dtype):
    check_sizes(
        {
            "shape": lambda x, n: (torch.zeros(n, 2, dtype=dtype), torch.ones(1, n, dtype=dtype)),
            "like": lambda x, n: torch.full_like(x, 3, dtype=dtype),
            "new": lambda x, n: x.new_full((2, n), 2.5, dtype=dtype),
            "dynamic value": lambda x, n: torch.full((n,), n, dtype=dtype),
            "fill ignores NaN": lambda x, n: torch.fill(x.log(), 2).to(dtype),
            "eye": lambda x, n: (torch.eye(n, dtype=dtype), torch.eye(3, n, dtype=dtype)),
        }
    )


def test_ranges():
    check_sizes(
        {
            "plain": lambda x, n: (torch.arange(n), torch.arange(n, dtype=torch.float16)),
            "offset": lambda x, n: (torch.arange(n, 2 * n), torch.arange(n, n + 3)),
            "steps": lambda x, n: (torch.arange(1, 3 * n, 2), torch.arange(2 * n, 0, -2)),
            "fractions": lambda x, n: torch.arange(0.5, n),
            "linspace": lambda x, n: torch.linspace(x[0, 0], x[0, 1], 5),
        }
    )


def test_a_length_that_needs_float64_is_declined():
    x = torch.randn(7, 3)
    reasons = reasons_for(lambda x: torch.arange(0, x.shape[0], 0.1), x, dynamic=DYNAMIC)
    assert "float64" in reasons[0]


def test_symbolic_integers():
    check_sizes(
        {
            "arithmetic": lambda x, n: (n + 1, 3 - n, n * n, n**2, -n, x.numel()),
            "division": lambda x, n: (n // 3, (5 - n) // 3, n % 3),
            "extremes": lambda x, n: (torch.sym_max(n, 5), torch.sym_min(n, 5)),
            "rounding": lambda x, n: (math.trunc(n / 3), math.trunc(n * 1.5)),
            "as operands": lambda x, n: (x * n, x / n, x.clamp(max=n), x.int() + n, x > n),
            "as alpha": lambda x, n: torch.add(x, x, alpha=n),
        }
    )


def test_symbolic_floats():
    check_sizes(
        {
            "ratio": lambda x, n: x * (1 / n),
            "power": lambda x, n: x * n**-0.5,
            "root": lambda x, n: x / torch.sym_sqrt(n),
            "beyond fp16": lambda x, n: (x.half() * 1000) / (n * 1000),
        }
    )


def test_sizes_that_are_worked_out_from_sizes():
    sizes = {
        "integers": lambda n: (n * n + 1) // 3 % 50 + n**2,
        "extremes": lambda n: torch.sym_max(n, 5) + torch.sym_min(n, 9),
        "ratio": lambda n: math.trunc(n * 1.5) + math.trunc(n / 2),
        "root": lambda n: math.trunc(torch.sym_sqrt(n)),
    }
    check_sizes({name: lambda x, n, f=f: torch.arange(f(n) + 2) for name, f in sizes.items()})


def test_an_integer_that_depends_on_float64_rounding_stays_exact():
    def model(x):
        return x + math.trunc(x.shape[0] * 0.7)

    path = export(model, torch.zeros(7), dynamic=DYNAMIC)
    _, module = compiled(path, Settings(min_block_size=1))
    assert module(torch.zeros(90))[0] == 62
