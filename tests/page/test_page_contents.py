"""What the file of an interactive map holds, and what it must not."""

import json
import threading

import pytest
import torch

from compiler.base.errors import InputError
from compiler.protocol.progress import silent
from compiler.settings.options import Settings
from tests.maps.map_support import Written, any_model, chain, stack_of
from tests.page.browsing import data_in
from tests.support import export
from trtviz.bisection import bisect
from trtviz.cli.main import main
from trtviz.maps import export_map
from trtviz.maps.page.nesting import PIECE, Fold, by_block, by_module
from trtviz.maps.page.privacy import without_paths
from trtviz.maps.subject import stage_subject
from trtviz.session.executors import Cancelled
from trtviz.session.session import Session


class Secretive(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.full((3,), 1234.5))

    def forward(self, x):
        trade_secret = torch.sin(x * self.scale)
        return {"logits": trade_secret.relu_()}


def folds_in(children):
    for fold in (child for child in children if isinstance(child, Fold)):
        yield from (fold, *folds_in(fold.children))


def test_a_real_model_gives_away_no_values_and_on_request_no_source(tmp_path):
    model = export(Secretive(), torch.full((3,), 6789.25))
    settings = Settings(exclude_ops="sin", min_block_size=1, runner="emulator")
    with Session(model, settings, in_process=True) as session:
        results = [session.verify(), bisect(session)]
        export_map(session, tmp_path / "whole.html", results=results, overlay="error")
        export_map(session, tmp_path / "bare.html", results=results, source=False)
    whole, bare = (json.dumps(data_in(tmp_path / name)) for name in ("whole.html", "bare.html"))
    for told in ("trade_secret", "test_page_contents", __file__):
        assert told in whole and told not in bare
    assert "1234.5" not in whole and "6789.25" not in whole
    assert all(told in bare for told in ("ok logits", "No fault", "remove_mutation", "excluded"))
    assert set(data_in(tmp_path / "whole.html")["view-partitioned"]["overlays"]) == {
        "precision",
        "error",
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/home/ann/net.py", line 3', 'File "<path>", line 3'),
        ("at models/net.py:12.", "at <path>."),
        (r"--import=C:\ann\ops", "--import=<path>"),
        ("--inputs 'my data/set one'", "--inputs '<path>'"),
        ("relu/activation_3: f32[(s0 + 1)//2] / 2", "relu/activation_3: f32[(s0 + 1)//2] / 2"),
        ("model.pt2 and neck.pyramid", "model.pt2 and neck.pyramid"),
    ],
)
def test_paths_are_taken_out_of_messages(text, expected):
    assert without_paths({"key": [text, 1]}, ["my data/set one"]) == {"key": [expected, 1]}


@pytest.mark.parametrize("nest", [by_module, by_block])
@pytest.mark.parametrize("snapshot", [stack_of(150), chain(*(f"op{n}x" for n in range(200)))])
def test_each_node_is_in_one_box_and_no_fold_is_crowded(nest, snapshot):
    top = Fold("piece", "", "", nest(stage_subject(Written(snapshot), "partitioned", silent)))
    assert sorted(node.name for node in top.nodes) == sorted(node.name for node in snapshot.ops)
    assert max(len(fold.children) for fold in folds_in([top])) <= 2 * PIECE


@pytest.mark.parametrize(
    ("options", "opening"),
    [
        ({"node": "sin_1"}, {"view": "partitioned", "by": "modules", "node": "sin_1"}),
        ({"block": "gpu_1"}, {"view": "partitioned", "by": "blocks", "fold": "gpu_1"}),
        ({"diff": "exported"}, {"view": "asked", "by": "modules"}),
    ],
)
def test_the_page_opens_on_what_was_asked_for(options, opening, tmp_path):
    export_map(Written(stack_of(2), min_block_size=1), tmp_path / "map.html", **options)
    data = data_in(tmp_path / "map.html")
    assert data["page"]["opening"] == opening and f"view-{opening['view']}" in data


def test_the_exported_graph_is_not_lowered_and_gives_the_same_file_each_time(tmp_path):
    session, path = Written(stack_of(2)), tmp_path / "map.html"
    export_map(session, path, stage="exported")
    first = path.read_bytes()
    export_map(session, path, stage="exported")
    assert path.read_bytes() == first and not session.is_lowered()
    assert b"content=\"default-src 'none';" in first and b"unsafe-inline" not in first


def test_a_cancelled_export_writes_nothing(tmp_path):
    (cancel := threading.Event()).set()
    with pytest.raises(Cancelled):
        export_map(Written(stack_of(2)), tmp_path / "map.html", cancel=cancel)
    assert not list(tmp_path.iterdir())


def test_another_html_file_is_not_replaced(tmp_path):
    (path := tmp_path / "index.html").write_text("<!doctype html><p>Mine")
    with pytest.raises(InputError):
        export_map(Written(stack_of(2)), path)
    assert path.read_text().endswith("Mine")


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["-o", "map.svg", "--verify"], "ends in .html"),
        (["-o", "map.html", "--bisect", "--view-only"], "runs nothing"),
    ],
)
def test_results_are_refused_before_any_work(flags, told, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["export", str(any_model()), *flags]) == 2
    assert told in capsys.readouterr().err and not list(tmp_path.iterdir())
