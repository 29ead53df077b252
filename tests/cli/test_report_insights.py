"""The report says what precision bought, and warns of mistakes in the export."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from compiler.pt2.archive import Archive
from compiler.pt2.exported import read_exported
from compiler.pt2.mistakes import export_mistakes
from tests.support import export

X = torch.ones(2, 4, 8)


class DropPath(nn.Module):
    def forward(self, x):
        return x * torch.empty_like(x).bernoulli_(0.5) if self.training else x + 1


class Attention(nn.Module):
    def forward(self, x):
        with torch.no_grad():
            return F.scaled_dot_product_attention(x, x, x, dropout_p=0.1 * self.training)


class Difference(nn.Module):
    def forward(self, first, second):
        return (first - 2 * second).reshape(first.shape[0] * 4, -1)


def mistakes(folder, model, *inputs, **options):
    torch.export.save(torch.export.export(model, inputs, **options), folder / "model.pt2")
    return " ".join(export_mistakes(read_exported(Archive(folder / "model.pt2")).snapshot))


@pytest.mark.parametrize(
    ("layer", "matters"),
    [
        (nn.Dropout(inplace=True), True),
        (nn.Dropout1d(), True),
        (nn.BatchNorm1d(4), True),
        (nn.InstanceNorm1d(4, track_running_stats=True), True),
        (nn.GRU(8, 2, 2, dropout=0.1), True),
        (nn.RReLU(), True),
        (DropPath(), True),
        (Attention(), True),
        (nn.Dropout(0.0), False),
        (nn.BatchNorm1d(4, track_running_stats=False), False),
        (nn.InstanceNorm1d(4), False),
    ],
)
@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_training_mode_is_told_where_it_matters(layer, matters, tmp_path):
    assert ("eval()" in mistakes(tmp_path, layer.train(), X.clone())) == matters
    assert not mistakes(tmp_path, layer.eval(), X.clone())


@pytest.mark.parametrize("axes", [None, [{0: torch.export.Dim.AUTO}] * 2])
def test_one_example_for_two_inputs_is_told(axes, tmp_path):
    assert "never reads its input " in mistakes(tmp_path, Difference(), X, X, dynamic_shapes=axes)
    assert not mistakes(tmp_path, Difference(), X, X.clone(), dynamic_shapes=axes)


def test_shares_and_rules(trtviz):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 30, bias=False), nn.Linear(30, 24, bias=False)).eval()
    path = export(model, X)
    plain = trtviz("report", path, "--json").data
    assert (plain["precision"], plain["kept_in_fp32"]) == ({"fp32": 1.0}, [])

    flags = path, "--precision", "fp16", "--max-depth-of-reduction", 10
    mixed = trtviz("report", *flags, "--json").data
    assert mixed["precision"] == {"fp32": 0.75, "fp16": 0.25}
    assert mixed["kept_in_fp32"] == [
        {"rule": "max_depth_of_reduction", "nodes": 1, "share": 0.75, "modules": {"1": 0.75}}
    ]
    text = trtviz("report", *flags).out
    assert "75.0% in fp32, 25.0% in fp16" in text
    assert "75.0%  max_depth_of_reduction (1 node)" in text


def test_a_cached_report_still_warns(trtviz):
    path = export(lambda x, unused: x.sin(), X, X.clone())
    for _ in range(2):
        assert "never reads" in trtviz("report", path, "--json").data["warnings"][0]
