"""``trtviz bisect``, with a real worker."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import tomlkit
import torch

from compiler.worker.demo import Demo
from tests.support import save
from tools.cases import export_case
from trtviz.cli.main import main

FP16 = ("--precision", "fp16", "--max-output-threshold", "inf")


@pytest.fixture
def bisect(capfd):
    def run(*words):
        capfd.readouterr()
        status = main(["bisect", *map(str, words), "--json"])
        return status, json.loads(capfd.readouterr().out, parse_constant=pytest.fail)

    return run


def names(answer):
    return [culprit["name"] for culprit in answer["culprits"]]


def test_a_refused_deconvolution_and_its_anonymous_reproducer(bisect, tmp_path):
    folder = tmp_path / "bug report"
    model = save(export_case("dilated_deconv"))
    plugin = Path(__file__).parents[2] / "examples" / "naive_deconvolution.py"
    status, answer = bisect(model, "--import", plugin, "--reproducer", folder, "--anonymous")
    assert (status, answer["fault"], names(answer)) == (1, "build", ["conv_transpose2d"])
    [(setting, [selector])] = answer["fix"].items()
    assert (setting, selector.partition("@")[0]) == ("unbuildable_nodes", "conv_transpose2d")
    assert (answer["fix_verified"], answer["engines_after"]) == (True, 2)
    assert answer["trials"] <= 13  # for its 15 nodes

    with zipfile.ZipFile(folder / "model.pt2") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    with zipfile.ZipFile(model) as archive:
        weights = [archive.read(name) for name in archive.namelist() if "/weight_" in name]
    assert not any(secret in content for secret in (b"cases.py", b"compiler/", *weights))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = answer["reproducer"]["command"].replace("trtviz build", "python -m trtviz build")
    modules = os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])
    variables = os.environ | {"PATH": path, "PYTHONPATH": modules}
    ran = subprocess.run(command, shell=True, env=variables, capture_output=True, text=True)
    assert ran.returncode == 1
    assert "Strided & Dilated" in ran.stdout


def test_an_fp16_overflow_blames_the_pow_and_its_fix_verifies(bisect, tmp_path):
    model = save(export_case("fp16_norm_overflow"))
    status, answer = bisect(model, *FP16)
    assert (status, answer["fault"], answer["pass"]) == (1, "accuracy", None)
    assert [culprit["op"] for culprit in answer["culprits"]] == ["aten.pow.Tensor_Scalar"]
    assert answer["fix_verified"]
    assert list(answer["fix"]) == ["fp32_nodes"]
    (tmp_path / "fix.toml").write_text(tomlkit.dumps(answer["fix"]))
    status, answer = bisect(model, *FP16, "--settings", tmp_path / "fix.toml", "--repeats", 1)
    assert (status, answer["fault"], answer["culprits"], answer["fix"]) == (0, None, [], {})


def test_the_demos_overflow_in_words(tmp_path, capfd):
    model, fix = tmp_path / "demo.pt2", tmp_path / "fix.toml"
    torch.export.save(torch.export.export(Demo().eval(), (torch.randn(1, 3, 32, 32),)), model)
    assert main(["bisect", str(model), *FP16, "--save", str(fix), "--repeats", "1"]) == 1
    said = capfd.readouterr().out
    assert "Culprit: pow_1" in said
    assert "Verified on the whole model" in said
    assert "fp32_nodes" in fix.read_text()


def test_a_script_judges_each_trial(bisect, branches, tmp_path):
    script = tmp_path / "judge.sh"
    script.write_text(
        'test -s "$TRTVIZ_OUTPUTS" && test -s "$TRTVIZ_SETTINGS" || exit 127\n'
        'if grep -q sigmoid "$TRTVIZ_TRIAL"; then echo "too slow"; exit 3; fi\n'
    )
    status, answer = bisect(branches, "--check", f"sh {script}", "--repeats", 1)
    assert (status, names(answer), answer["fix_verified"]) == (1, ["sigmoid"], True)
    assert "too slow" in answer["message"]


def test_a_converter_that_segfaults_as_soon_as_it_is_tried(bisect, branches, tmp_path):
    plugin = tmp_path / "segfault.py"
    plugin.write_text(
        "import ctypes, trtviz\ntrtviz.converter('aten.tanh')(lambda net, x: ctypes.string_at(0))\n"
    )
    status, answer = bisect(branches, "--import", plugin)
    assert (status, answer["fault"], names(answer)) == (1, "crash", ["tanh"])
    assert "SIGSEGV" in answer["message"]
    assert answer["fix_verified"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--strategy", "linear"], "binary, sequential, accumulate"),
        (["--anonymous"], "--reproducer"),
        (["--repeats", "0"], "1 or more"),
    ],
)
def test_bad_usage(bisect, branches, words, said):
    status, answer = bisect(branches, *words)
    assert status == 2
    assert said in answer["error"]
