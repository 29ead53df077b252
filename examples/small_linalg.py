"""Solving, determinants and Cholesky factors in ops that an engine has.

Copy what you need into your model. Each function takes a batch of square matrices whose size is
fixed. Export unrolls one step for each row, so they suit sizes of up to a few dozen. Where torch
raises an error for a singular matrix, these give inf or NaN.
"""

import torch


def solve(a, b):
    """``torch.linalg.solve(a, b)``, for a matrix ``b`` with the same batch axes as ``a``."""
    reduced, _ = _eliminated(torch.cat([a, b], -1))
    return reduced[..., a.shape[-1] :]


def determinant(a):
    """``torch.linalg.det(a)``."""
    _, product = _eliminated(a)
    return product


def cholesky(a):
    """``torch.linalg.cholesky(a)``."""
    rows, columns = torch.arange(a.shape[-1], device=a.device), []
    for step in range(a.shape[-1]):
        column = torch.where(rows >= step, a[..., step] / a[..., step, step, None].sqrt(), 0)
        a = a - column[..., :, None] * column[..., None, :]
        columns.append(column)
    return torch.stack(columns, -1)


def _eliminated(matrix):
    """Gauss-Jordan elimination with row pivoting: what is left, and the determinant."""
    rows, product = torch.arange(matrix.shape[-2], device=matrix.device)[:, None], 1
    for step in range(matrix.shape[-2]):
        sizes = torch.where(rows >= step, matrix[..., step : step + 1].abs(), -1)
        best = sizes.argmax(-2, keepdim=True)
        pivot_row = torch.where(rows == best, matrix, 0).sum(-2, keepdim=True)
        matrix = torch.where(rows == best, matrix[..., step : step + 1, :], matrix)
        pivot = pivot_row[..., step : step + 1]
        product = product * torch.where(best == step, pivot, -pivot)
        # Past a pivot of 0 the determinant must stay 0, and a solution must not look sound.
        scaled = pivot_row / pivot
        removed = matrix[..., step : step + 1] * torch.where(pivot == 0, 0, scaled)
        matrix = torch.where(rows == step, scaled, matrix - removed)
    return matrix, product[..., 0, 0]
