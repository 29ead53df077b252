"""``trtviz compare`` with another model."""

import json
import re
import shutil
from functools import cache

import pytest
import torch
from torch import nn
from torch.export import Dim

from compiler.settings.options import Settings
from tests.support import export
from trtviz.cli.main import main
from trtviz.compare import compare_models, wording
from trtviz.compare.models import Unknown
from trtviz.maps import export_map
from trtviz.session import session as sessions
from trtviz.session.executors import InProcess
from trtviz.session.session import Session

X = torch.linspace(1, 2, 8).reshape(2, 4)


class Net(nn.Module):
    def __init__(self, middle, bias=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last, self.middle = nn.Linear(4, 4), nn.Linear(4, 4), middle
        self.last.bias.data += bias

    def forward(self, x):
        return self.last(self.middle(self.first(x).exp()).cos())


@cache
def file_of(middle, bias=0.0):
    return export(Net(middle, bias), X)


def compared(old, new, **settings):
    settings = Settings(min_block_size=1, **settings)
    with Session(old, settings, in_process=True) as a, Session(new, in_process=True) as b:
        return compare_models(a, b)


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs in this process, in a folder that has old.pt2 and new.pt2."""
    monkeypatch.setattr(sessions, "Worker", InProcess)
    monkeypatch.chdir(tmp_path)
    shutil.copy(file_of(torch.lgamma), "old.pt2")
    shutil.copy(file_of(torch.log), "new.pt2")

    def run(line):
        status = main([*line.split(), "--min-block-size=1"])
        return status, "".join(capsys.readouterr())

    return run


def test_the_command_tells_nodes_blockers_engines_and_outputs(command):
    status, text = command("compare old.pt2 --with new.pt2 --json")
    data = json.loads(text)
    assert status == 0 and data["headline"] == "lgamma is gone: 2 → 1 engines"
    assert [[node["name"] for node in data[key]] for key in ("added", "removed", "changed")] == [
        ["log"],
        ["lgamma"],
        [],
    ]
    assert [blocker["op"] for blocker in data["blockers_gone"]] == ["aten.lgamma.default"]
    assert data["blockers_new"] == [] and data["rebuild"] == ["_run_on_acc_0"]
    assert data["outputs_agree"] is False and data["unknown"] == {}
    _, text = command("compare new.pt2 --with old.pt2")
    assert "lgamma is new, in PyTorch: 1 → 2 engines" in text and "outputs DIFFER" in text
    assert re.search(r"Added: 1 node\n +lgamma .*test_compare_models.py:\d+", text)


def test_it_is_a_map_from_either_command_and_never_replaces_a_model(command, tmp_path):
    for line in ("compare old.pt2 --with new.pt2", "export old.pt2 --with new.pt2 --view-only"):
        assert command(f"{line} -o edit.dot")[0] == 0
        drawn = (tmp_path / "edit.dot").read_text()
        assert "− lgamma" in drawn and "+ log" in drawn and "changes since old.pt2" in drawn
        assert ("2 → 1 engines" in drawn) == ("view-only" not in line)
    (tmp_path / "link.dot").symlink_to("new.pt2")
    status, text = command("compare old.pt2 --with new.pt2 -o link.dot --force")
    assert status == 2 and "never replaced" in text


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("compare old.pt2 --with neww.pt2", "neww.pt2 does not exist"),
        ("compare old.pt2 --with=--precision=fp16 -o a.svg", "are for two models"),
        ("export old.pt2 --with new.pt2 --view-only -o a.graphml", "GraphML holds one model"),
        ("export old.pt2 --with new.pt2 --stage decompose -o a.svg", "Drop --stage"),
    ],
)
def test_bad_input_is_refused(command, line, complaint):
    status, text = command(line)
    assert status == 2 and complaint in text


def test_the_engines_to_rebuild_are_those_that_a_build_makes(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path))
    files = file_of(torch.lgamma), file_of(torch.lgamma, bias=1.0)
    found = compared(*files)
    assert wording.headline(found) == "No node changed, 1 weight changed: still 2 engines"
    for file in files:
        with Session(file, found.new.settings, in_process=True) as session:
            built = [result.block for result in session.build() if not result.cached]
    assert built == [block.name for block in found.rebuild] == ["_run_on_acc_2"]


def test_renamed_and_reordered_inputs_and_outputs_agree_and_rebuild_nothing():
    class Old(nn.Module):
        def forward(self, x, scale):
            return {"low": x.sin() * scale, "high": x.cos()}

    class New(nn.Module):
        def forward(self, scale, pixels):
            low = pixels.sin() * scale
            return {"high": pixels.cos(), "low": low}

    batch, scale = {0: Dim("batch", max=8)}, torch.tensor(3.0)
    old = export(Old(), X, scale, dynamic=(batch, None))
    found = compared(old, export(New(), scale, X, dynamic=(None, batch)))
    assert found.outputs.passed and len(found.outputs.cases) > 1 and found.rebuild == ()


def test_a_difference_that_an_example_of_zeros_hides_is_found():
    zeros = torch.zeros(4)
    assert not compared(export(torch.sin, zeros), export(torch.tanh, zeros)).outputs.passed


def test_agreeing_outputs_do_not_vouch_for_a_branch_that_was_not_taken():
    def branching(scale):
        return export(lambda x: torch.cond(x.sum() < 0, lambda y: y * scale, torch.cos, (x,)), X)

    found = compared(branching(2), branching(3))
    assert found.outputs.passed and "may not enter" in wording.agreement(found)
    details = [wording.details(found, change) for change in found.edit.changed]
    assert details == ["(…, 2) → (…, 3)", "its body"]


def test_other_signatures_get_a_plain_answer():
    old = export(torch.sin, X)
    answers = {
        export(torch.sin, X.T): "The input args_0 was f32[2,4], and is now f32[4,2].",
        export(torch.add, X, X + 1): "takes 1 input (args_0), and the new one 2 inputs",
        export(lambda x: (x.sin(), x), X): "gives 1 output (output), and the new one 2 outputs",
    }
    for new, answer in answers.items():
        assert answer in compared(old, new).outputs.why
    reshaped = compared(old, export(lambda x: x.sin().flatten(), X))
    assert list(wording.differing_outputs(reshaped)) == ["output: it is f32[8], not f32[2,4]"]
    assert compared(old, export(torch.sin, X.half())).outputs.passed


def test_an_exclusion_follows_its_node_and_is_no_new_blocker():
    old, new = export(lambda x: x.exp() * 2, X), export(lambda x: (x * 1.0).exp() * 2, X)
    found = compared(old, new, exclude_nodes="mul")
    assert found.new.settings.exclude_nodes == ("mul_1",) and found.blockers == ([], [])
    assert wording.agreement(found) == "The outputs agree in PyTorch: equal on 1 batch."


def test_a_version_that_cannot_be_lowered_is_still_compared_and_drawn(tmp_path):
    def prints(x):
        torch.ops.aten._print("refused without trust")
        return x.exp()

    with Session(export(prints, X), in_process=True) as new:
        found = compare_models(Session(export(torch.exp, X), in_process=True), new)
        export_map(new, tmp_path / "edit.html", since=found)
    assert [change.node.short_op for change in found.edit.added] == ["_print"]
    assert isinstance(found.outputs, Unknown) and "cannot be lowered" in found.rebuild.why
