"""What is put off for speed. Exporting imports dynamo, so each check has a process of its own."""

import subprocess
import sys

import pytest
import torch
from torch import nn

from tests.support import export
from trtviz.cli.main import main
from trtviz.session.session import Session

LOWERING = """
from pathlib import Path
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel

program = LoadedModel(Path(sys.argv[1]), Settings()).lowered(Settings()).program
assert "torch._dynamo" not in sys.modules
result = program.output.args[0]
assert program.infer(torch.ops.aten.t.default, [result], {}).shape == (3, 2)
assert type(program.fakes.mode).__name__ == "FakeTensorMode"
assert result.meta["val"].fake_mode is program.fakes.mode
"""
LATE_OP = """
from compiler.program.ops import resolve

assert resolve("flex_lib.zeros_and_scatter.default")
"""
LATE_TYPE = """
from compiler.program.pickles import unpickled

with open(sys.argv[1], "rb") as stream:
    assert unpickled(stream, trust=False).shape == (4,)
"""


class Picking(nn.Linear):
    def forward(self, x):
        return super().forward(x).relu_()[:, torch.tensor([0, -1, 1])]


def run_alone(code, *arguments):
    command = [sys.executable, "-c", f"import sys, torch\n{code}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_static_model_is_lowered_without_dynamo_and_its_fakes_still_work():
    run_alone(LOWERING, export(Picking(4, 5), torch.ones(2, 4)))


def test_an_op_that_dynamo_registers_is_found():
    run_alone(LATE_OP)


def test_a_tensor_that_dynamo_has_marked_needs_no_trust(tmp_path):
    tensor = torch.ones(4)
    torch._dynamo.mark_dynamic(tensor, 0, min=2, max=8)
    torch.save(tensor, tmp_path / "marked.pt")
    run_alone(LATE_TYPE, tmp_path / "marked.pt")


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_cached_report_does_not_read_the_graph(flags, monkeypatch, capsys):
    dynamic = ({0: torch.export.Dim("batch", max=9)},)
    command = ["report", str(export(torch.sin, torch.ones(3, 4), dynamic=dynamic)), *flags]
    assert main(command) == 0
    fresh = capsys.readouterr().out
    monkeypatch.setattr(Session, "exported", None)
    assert main(command) == 0
    assert capsys.readouterr().out == fresh
    assert "max 9" in fresh or '"max": 9' in fresh
