"""The documented converter and pass, loaded as a user loads them."""

import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
EXPORT = """
import sys, torch
sys.path.append(sys.argv[1])
from soft_clip_converter import soft_clip

class Model(torch.nn.Module):
    def forward(self, x):
        return soft_clip(x, 2.0) ** 2 + soft_clip(x, -1.0)

torch.export.save(torch.export.export(Model(), (torch.randn(3, 4),)), sys.argv[2])
"""


def test_the_examples_work_through_import(trtviz, tmp_path):
    model = tmp_path / "model.pt2"
    subprocess.run([sys.executable, "-c", EXPORT, EXAMPLES, model], check=True)
    flags = ["--json", "--min-block-size", "1", "--import", EXAMPLES / "soft_clip_converter.py"]
    flags += ["--import", EXAMPLES / "square_pass.py"]
    report = trtviz("report", model, *flags).data
    nodes = {node["name"]: node for node in report["nodes"]}
    assert nodes["soft_clip"]["placement"] == "tensorrt"
    assert "the limit must be positive" in nodes["soft_clip_1"]["reason"]["message"]
    assert nodes["pow_1"]["op"] == "aten.mul.Tensor"
    assert {stage["name"]: stage["changed"] for stage in report["stages"]}["square_by_product"]
    assert trtviz("verify", model, *flags).data["passed"]
