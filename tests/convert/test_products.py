import pytest
import torch
from torch import nn, randn
from torch.nn import functional

from tests.convert.layer_cases import ANY, Each, check

PRECISIONS = [torch.float32, torch.float16, torch.bfloat16]
MATMUL_SHAPES = [
    ((4,), (4,)),
    ((4,), (4, 3)),
    ((3, 4), (4,)),
    ((4,), (2, 4, 3)),
    ((2, 3, 4), (4,)),
    ((2, 1, 3, 4), (5, 4, 2)),
    ((3, 4), (2, 4, 3)),
    ((2, 3, 0), (0, 5)),
]
EQUATIONS = [
    ("ij,jk", (2, 3), (3, 4)),
    ("ba", (2, 3)),
    ("Ba,aA", (2, 3), (3, 4)),
    ("ii", (3, 3)),
    ("iji->ij", (3, 2, 3)),
    ("iii,i->i", (3, 3, 3), (3,)),
    ("i,j->ji", (2,), (3,)),
    ("b h q d, b h k d -> b h q k", (2, 3, 4, 5), (2, 3, 6, 5)),
    ("...ij,...jk->...ik", (2, 1, 3, 4), (5, 4, 2)),
    ("i...j,j...->...", (2, 3, 4), (4, 3)),
    ("i...->i", (2, 3, 4)),
    ("ij,ij->i", (1, 3), (2, 1)),
    ("ij,jk->ik", (1, 1), (3, 1)),
    ("ab,bc,cd,->da", (2, 3), (3, 4), (4, 5), ()),
    ("abc,cbd->ad", (2, 3, 4), (4, 3, 5)),
]


@pytest.mark.parametrize("dtype", [*PRECISIONS, torch.int64])
def test_matmul_of_every_rank(dtype):
    pairs = [[(randn(shape) * 3).to(dtype) for shape in shapes] for shapes in MATMUL_SHAPES]
    check(lambda pairs: [first @ second for first, second in pairs], pairs)


def test_products_with_a_bias():
    def products(matrix, batch, vector, invalid):
        return (
            torch.addmm(vector, matrix, matrix, beta=0.5, alpha=2),
            torch.addmm(invalid, matrix, matrix, beta=0),
            torch.baddbmm(matrix, batch, batch, beta=-1, alpha=0.25),
            torch.addbmm(matrix, batch, batch),
            torch.addmv(vector, matrix, vector, alpha=3),
            torch.outer(vector, vector),
            torch.dot(vector, vector),
            functional.linear(batch, vector),
            functional.linear(vector, matrix, vector),
        )

    check(products, randn(4, 4), randn(2, 4, 4), randn(4), torch.full((4,), torch.nan))


def test_einsum():
    def sums(operands):
        return [torch.einsum(row[0], *given) for row, given in zip(EQUATIONS, operands)]

    check(sums, [[randn(shape) for shape in shapes] for _, *shapes in EQUATIONS])


def test_products_of_dynamic_sizes():
    linear, bilinear = nn.Linear(4, 3), nn.Bilinear(4, 4, 2)
    model = Each(
        linear,
        lambda x: x @ x.mT,
        lambda x: torch.einsum("bik,bjk->ijb", x, x),
        lambda x: torch.einsum("bii->bi", x @ x.mT),
    )
    check(model, randn(2, 5, 4), dynamic=(({0: ANY, 1: ANY},),), also=[(randn(3, 7, 4),)])
    check(bilinear, randn(2, 5, 4), randn(2, 5, 4))
