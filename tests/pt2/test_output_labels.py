"""Outputs go by the names that the model gave them."""

from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch.utils import _pytree

from compiler.pt2.archive import Archive
from compiler.pt2.exported import read_exported
from compiler.pt2.output_labels import output_labels

Pair = namedtuple("Pair", "boxes scores")
_pytree._register_namedtuple(Pair, serialized_type_name="labels.Pair")


@dataclass
class Answer:
    loss: torch.Tensor | None
    logits: torch.Tensor
    states: tuple


torch.export.register_dataclass(Answer, serialized_type_name="labels.Answer")


class Returning(torch.nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.wrap = wrap

    def forward(self, x):
        return self.wrap(x.sin())


@pytest.mark.parametrize(
    ("wrap", "labels"),
    [
        (lambda y: y, "output"),
        (lambda y: (y, None, [y, y]), "output_0 output_1 output_2.0 output_2.1"),
        (lambda y: OrderedDict(z=y, a={3: y, "b": (y,)}), "z a.3 a.b.0"),
        (lambda y: [Pair(y, y)], "output_0.boxes output_0.scores"),
        (lambda y: Answer(None, y, (y, y)), "logits states.0 states.1"),
        (lambda y: {"a.b": y, "a": {"b": y}}, "a.b a.b_1"),
    ],
)
def test_labels(wrap, labels, tmp_path):
    path = tmp_path / "model.pt2"
    torch.export.save(torch.export.export(Returning(wrap), (torch.ones(2),)), path)
    assert output_labels(read_exported(Archive(path))) == tuple(labels.split())
