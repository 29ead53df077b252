"""The commands, their JSON and their exit statuses."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.support import export, save
from tools.cases import export_case
from trtviz.cli.main import COMMANDS


def test_report_json(trtviz, demo):
    ran = trtviz("report", demo, "--json")
    report = ran.data
    assert (ran.status, report["format"], report["warnings"]) == (0, 1, [])
    assert report["library"].startswith("TensorRT-RTX")
    assert report["stages"][0]["name"] == "exported"
    assert [block["name"] for block in report["blocks"]] == [
        "_run_on_acc_0",
        "_run_on_gpu_1",
        "_run_on_acc_2",
    ]
    nodes = {node["name"]: node for node in report["nodes"]}
    assert sorted(nodes) == sorted(name for block in report["blocks"] for name in block["nodes"])
    assert report["summary"] == {
        "nodes": len(nodes),
        "supported": len(nodes) - 2,
        "in_tensorrt": len(nodes) - 5,
        "engines": 2,
    }
    lgamma = nodes["lgamma"]
    assert (lgamma["placement"], lgamma["module"]) == ("torch", "gate")
    assert lgamma["reason"]["code"] == "no_converter"
    assert "demo.py:" in lgamma["source"]
    assert nodes["sigmoid"]["inputs"] == ["lgamma"]
    assert nodes["sigmoid"]["reason"]["code"] == "small_block"


def test_the_report_of_one_node_is_in_the_singular(trtviz):
    ran = trtviz("report", export(torch.exp, torch.randn(3)), "--min-block-size", "1")
    assert "Of 1 node, 1 is supported" in ran.out


def test_with_no_terminal_the_model_alone_prints_the_report(trtviz, demo):
    ran = trtviz(demo, "--exclude-op", "gelo")
    assert ran.out == trtviz("report", demo).out
    assert "2 engines" in ran.out
    assert "no layer for the function aten.lgamma.default" in ran.out
    assert "gelo matches nothing" in ran.err


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (["--max-engines", "2", "--min-coverage", "0.9"], 0),
        (["--max-engines", "1"], 1),
        (["--min-coverage", "99"], 1),
        (["--min-coverage", "1"], 1),
        (["--min-coverage", "1%"], 0),
        (["--require-full-compilation"], 1),
    ],
)
def test_gates(trtviz, demo, flags, status):
    ran = trtviz("report", demo, "--json", *flags)
    assert ran.status == len(ran.data["failures"]) == status


def test_flags_add_to_a_settings_file(trtviz, demo, tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text('exclude-op = "gelu"\nmin_block_size = 9\n')
    flags = ["--exclude-op", "relu", "--min-block-size", "1"]
    settings = trtviz("report", demo, "--json", "--settings", file, *flags).data["settings"]
    assert settings == {"min_block_size": 1, "exclude_ops": ["gelu", "relu"]}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["report", "absent.pt2"], "does not exist"),
        (["reprot", "DEMO"], "Did you mean report"),
        (["report"], "required: model"),
        (["report", "DEMO", "--min-block-size", "0"], "1 or more"),
        (["report", "DEMO", "--partitioner", "globl"], "Did you mean global"),
        (["report", "DEMO", "--min-coverage", "most"], "such as 0.9"),
        (["show", "DEMO", "--stage", "clean_op"], "Did you mean clean_up"),
        (["show", "DEMO", "--block", "acc_9"], "no block"),
        (["show", "DEMO", "--all"], "-o DIR"),
        (["profile", "DEMO", "--load", "DEMO"], "is not a profile"),
    ],
)
def test_bad_usage_gets_one_line_and_status_2(trtviz, demo, words, said):
    ran = trtviz(*[demo if word == "DEMO" else word for word in words], "--json")
    assert ran.status == 2
    assert said in ran.data["error"]
    assert len(ran.err.splitlines()) == 1


def test_show_a_stage_a_diff_and_a_block(trtviz, demo):
    assert "aten.dropout" in trtviz("show", demo, "--stage", "exported").out
    changes = trtviz("show", demo, "--stage", "remove_mutation", "--diff").out.splitlines()
    assert any(line.startswith("- ") and "aten.relu_.default" in line for line in changes)
    assert any(line.startswith("+ ") and "aten.relu.default" in line for line in changes)
    assert not any("gelu" in line for line in changes)
    block = trtviz("show", demo, "--block", "gpu_1", "--json").data
    assert [node["name"] for node in block["nodes"] if node["kind"] == "op"][::4] == [
        "lgamma",
        "lgamma_1",
    ]


def test_show_all_writes_every_stage(trtviz, demo, tmp_path):
    assert trtviz("show", demo, "--all", "-o", tmp_path).status == 0
    names = [path.stem[3:] for path in sorted(tmp_path.iterdir())]
    assert names == trtviz("show", demo, "--list").out.split()
    assert "trt.convolution" in next(tmp_path.glob("*acc_0.network.txt")).read_text()


def test_only_changed_blocks_are_rebuilt(trtviz, demo, tmp_path):
    first = trtviz("build", demo, "-o", tmp_path, "--json", "--exclude-op", "gelu").data
    assert len(first["engines"]) == 5
    second = trtviz("build", demo, "-o", tmp_path, "--json", "--exclude-node", "gelu").data
    # The last engine is _run_on_acc_8 in one build and _run_on_acc_4 in the other.
    assert [engine["cached"] for engine in second["engines"]] == [True, False, True]
    files = {path.stem: path.stat().st_size for path in tmp_path.glob("*.engine")}
    assert files == {engine["block"]: engine["bytes"] for engine in second["engines"]}


def test_a_failed_build_leaves_the_folder_alone(trtviz, tmp_path):
    plugin = Path(__file__).parents[2] / "examples" / "naive_deconvolution.py"
    model = save(export_case("dilated_deconv"))
    ran = trtviz("build", model, "--import", plugin, "-o", tmp_path, "--json")
    assert ran.status == 1
    assert [failure["block"] for failure in ran.data["failed"]] == ["_run_on_acc_0"]
    assert ran.err == ""
    assert not list(tmp_path.iterdir())


def test_verify_passes_in_fp32_and_fails_on_the_overflow(trtviz, demo):
    good = trtviz("verify", demo, "--runner", "emulator")
    assert good.status == 0
    assert good.out.startswith("Emulated")
    bad = trtviz("verify", demo, "--json", "--precision", "fp16", "--max-output-threshold", "inf")
    assert (bad.status, bad.data["passed"]) == (1, False)
    assert bad.data["outputs"][0]["max_abs_error"] > 0.1
    assert [block["passed"] for block in bad.data["blocks"]] == [True, True, False]


def test_without_a_gpu_nothing_is_timed(trtviz, demo, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    ran = trtviz("profile", demo)
    assert (ran.status, ran.out) == (2, "")
    assert "needs a GPU" in ran.err


def test_doctor_gives_a_remedy_for_each_gap(trtviz, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    checks = {check["name"]: check for check in trtviz("doctor", "--json").data["checks"]}
    assert checks["building"]["ok"]
    assert not checks["GPU"]["ok"]
    assert all(check["ok"] or check["remedy"] for check in checks.values())


def test_cache_clear_keeps_what_cannot_be_made_again(trtviz, tmp_path, monkeypatch):
    from compiler.base import cache

    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path))
    cache.store("engines", "a", b"engine")
    cache.store("sessions", "b", b"settings")
    assert trtviz("cache", "--json").data["shelves"]["engines"]["entries"] == 1
    trtviz("cache", "clear")
    assert (cache.fetch("engines", "a"), cache.fetch("sessions", "b")) == (None, b"settings")
    assert trtviz("cache", "clear", "--all", "--json").data["bytes"] == 0


def test_help_version_and_view_only_import_no_torch_and_start_no_process(demo):
    calls = [["--help"], ["--version"], *([name, "--help"] for name in COMMANDS)]
    calls += [[name, str(demo), "--view-only"] for name in ("report", "show", "open")]
    script = f"""
import subprocess, sys
from trtviz.cli.main import main
subprocess.Popen.__init__ = None
for words in {calls!r}:
    try:
        assert main(words) == 0, words
    except SystemExit as stop:
        assert stop.code == 0, words
assert not {{"torch", "tensorrt_rtx"}} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "aten.lgamma.default" in done.stdout
