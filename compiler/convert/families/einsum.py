"""Einstein sums, as matrix products. TensorRT's own layer lacks ellipses and repeated labels."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import ops

from compiler.convert.families.matrix import multiply
from compiler.convert.network import Network
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import (
    narrow,
    permute,
    product,
    reduce,
    reshape,
    size,
    sizes,
    squeeze,
)
from compiler.convert.tensor import Size, Tensor

aten = ops.aten
ELLIPSIS_LABELS = "01234567"


class Term(NamedTuple):
    """A tensor, and one label for each of its axes."""

    x: Tensor
    labels: str

    def sizes(self, labels: str) -> list[Size]:
        """Size 1 stands in for a label that it lacks."""
        return [size(self.x, self.labels.index(a)) if a in self.labels else 1 for a in labels]

    def arranged(self, labels: str) -> Tensor:
        order = [self.labels.index(label) for label in labels if label in self.labels]
        x = permute(self.x, order)
        return x if len(order) == len(labels) else reshape(x, self.sizes(labels))

    def summed(self, keep: Collection[str]) -> "Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in keep]
        return Term(reduce(self.x, "SUM", axes), _among(self.labels, keep))


@converter(aten.einsum)
def einsum(
    net: Network, equation: str, tensors: Sequence[Tensor], *, path: Sequence[int] | None = None
) -> Tensor:
    if net.dtype == torch.bool:
        raise Decline("TensorRT cannot sum bools")
    dtype = net.dtype if net.dtype.is_floating_point else torch.int64
    inputs, output = _parse(equation, [x.rank for x in tensors])
    terms = [_simplified(Term(x.to(dtype), labels)) for x, labels in zip(tensors, inputs)]
    steps = iter(path or ())
    while len(terms) > 1:
        first, second = sorted((next(steps, 0), next(steps, len(terms) - 1)))
        right, left = terms.pop(second), terms.pop(first)
        terms.append(_contract(left, right, output + "".join(term.labels for term in terms)))
    return terms[0].summed(output).arranged(output)


@converter(aten.bilinear)
def bilinear(
    net: Network, first: Tensor, second: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    y = einsum(net, "...i,...j,oij->...o", [first, second, weight])
    return y if bias is None else y + bias


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each input and of the output, with digits for the axes of ellipses."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    written = left.split(",")
    counts = [rank - len(labels.replace("...", "")) for labels, rank in zip(written, ranks)]
    broadcast = ELLIPSIS_LABELS[: max(counts)]
    inputs = [
        labels.replace("...", broadcast[len(broadcast) - count :])
        for labels, count in zip(written, counts)
    ]
    if not arrow:
        uses = Counter(filter(str.isalpha, left))
        output = "..." + "".join(sorted(label for label in uses if uses[label] == 1))
    return inputs, output.replace("...", broadcast)


def _simplified(term: Term) -> Term:
    """Without axes of size 1, which broadcast, and with each label once."""
    ones = [axis for axis, length in enumerate(term.x.shape) if length == 1]
    labels = "".join(label for axis, label in enumerate(term.labels) if axis not in ones)
    term = Term(squeeze(term.x, ones), labels)
    for label in dict.fromkeys(labels):
        while term.labels.count(label) > 1:
            term = _diagonal(term, label)
    return term


def _diagonal(term: Term, label: str) -> Term:
    pair = [term.labels.index(label), term.labels.rindex(label)]
    others = [axis for axis in range(term.x.rank) if axis not in pair]
    x = permute(term.x, others + pair)
    *rest, length, _ = sizes(x)
    diagonal = narrow(reshape(x, [*rest, length * length]), -1, 0, length, length + 1)
    return Term(diagonal, "".join(term.labels[axis] for axis in others) + label)


def _contract(left: Term, right: Term, keep: str) -> Term:
    left, right = left.summed(keep + right.labels), right.summed(keep + left.labels)
    shared = _among(left.labels, right.labels)
    batch, inner = _among(shared, keep), _without(shared, keep)
    rows, columns = _without(left.labels, shared), _without(right.labels, shared)
    labels = batch + rows + columns
    if not inner:
        return Term(left.arranged(labels) * right.arranged(labels), labels)
    first, second = _matrices(left, batch, rows, inner), _matrices(right, batch, inner, columns)
    shape = [*left.sizes(batch + rows), *right.sizes(columns)]
    return Term(reshape(multiply(first, second), shape), labels)


def _matrices(term: Term, batch: str, rows: str, columns: str) -> Tensor:
    shape = [*term.sizes(batch), product(term.sizes(rows)), product(term.sizes(columns))]
    return reshape(term.arranged(batch + rows + columns), shape)


def _among(labels: str, others: Collection[str]) -> str:
    return "".join(label for label in labels if label in others)


def _without(labels: str, others: Collection[str]) -> str:
    return "".join(label for label in labels if label not in others)
