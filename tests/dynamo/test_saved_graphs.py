"""The folder that the option ``save`` writes, and the commands on it."""

import importlib.util
import inspect
import json
import shutil

import pytest
import torch
from torch import nn

import trtviz
from compiler.targets.torch_program import load_with_torch
from tests.tui.driving import in_loop, opened
from trtviz.backend import BACKEND
from trtviz.cli.main import main
from trtviz.session.executors import InProcess

X = torch.randn(3, 4)


class Inner(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        y = self.linear(x).relu()
        print(end="")
        return y.tanh() + x


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Inner()

    def forward(self, x):
        x = self.inner(x).lgamma().cos()
        if x.sum() < 99:
            x.mul_(2)
        return x


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(n for n, line in enumerate(lines) if text in line)}"


PRINT, BRANCH = line_of(Inner.forward, "print"), line_of(Outer.forward, "if x.sum")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "graphs"
    options = {"save": path, "min_block_size": 1, "runner": "emulator"}
    torch.compiler.reset()
    with torch.no_grad():
        torch.compile(Outer(), backend=BACKEND, options=options)(X)
    return path


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.setattr("trtviz.session.session.Worker", InProcess)

    def command(*words):
        main([*map(str, words), "--json"])
        return json.loads(capsys.readouterr().out)

    return command


def test_the_report_has_each_graph_and_each_break(run, folder):
    report = run("report", folder)
    assert [each["source"] for each in report["graph_breaks"]] == [PRINT, BRANCH]
    assert "print" in report["graph_breaks"][0]["reason"]
    assert [graph["file"] for graph in report["graphs"]] == [f"graph_{n}.pt2" for n in range(4)]
    assert [graph["function"] for graph in report["graphs"]][1:3] == [
        "Inner.forward",
        "Outer.forward",
    ]
    assert [len(graph["engines"]) for graph in report["graphs"]] == [1, 1, 1, 1]
    assert report["summary"] == {"nodes": 9, "supported": 8, "in_tensorrt": 8, "engines": 4}
    [linear] = (node for node in report["nodes"] if node["name"] == "g0_linear")
    assert (linear["module"], linear["source"]) == ("inner.linear", line_of(Inner, "linear(x)"))


def test_advice_ranks_breaks_with_ops(run, folder):
    blockers = run("advise", folder)["blockers"]
    after = {
        each["sources"][0]: (each["reason"]["code"], each["engines_after"]) for each in blockers
    }
    assert after[PRINT] == after[BRANCH] == ("graph_break", 3)
    assert len(blockers) == 3
    assert sorted(each["in_tensorrt_after"] for each in blockers) == [8, 8, 9]
    assert not any(each["stranded_returning"] for each in blockers)
    # The two graphs around the print have 4 ops in all. The break itself is no fifth.
    blockers = run("advise", folder, "--min-block-size", 5)["blockers"]
    assert [each["engines_after"] for each in blockers if each["sources"] == [PRINT]] == [0]


def test_the_graphs_are_one_model_with_the_real_inputs(folder):
    with trtviz.open(folder, in_process=True) as session:
        assert [n.name for n in session.exported.snapshot.nodes if n.kind == "input"] == ["x"]
        verification = session.verify()
    assert verification.passed and not verification.warnings
    args, _ = torch.export.load(folder / "graph_0.pt2").example_inputs
    assert torch.equal(args[0], X)


@in_loop
async def test_the_terminal_ui_goes_to_a_break(folder):
    with trtviz.open(folder, in_process=True) as session:
        async with opened(session) as user:
            await user.press("n")
            assert (user.engines, user.selected) == (4, "graph_break_0")
            assert "graph break" in user.text and "print" in user.text


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("torch_tensorrt"), reason="needs Torch-TensorRT")
def test_torch_tensorrt_splits_at_each_break_and_casts_none(folder):
    settings = trtviz.Settings(target="torch-tensorrt", min_block_size=1, precision="fp16")
    # Its rule about large values fails on the model's own comparison.
    with trtviz.open(folder, settings.replace(max_output_threshold="inf")) as session:
        partition = session.partition()
    breaks = [name for name in partition.blockers if name.startswith("graph_break")]
    assert [partition.reasons[name].code for name in breaks] == ["graph_break"] * 4
    assert len(partition.engines) >= 4


def test_what_needs_a_whole_model_says_so(run, folder, tmp_path):
    assert "Give one graph, such as" in run("snippet", folder)["error"]
    with pytest.raises(trtviz.InputError, match=r"graph_0\.pt2"):
        trtviz.compile(folder)
    with trtviz.open(folder) as session, pytest.raises(trtviz.InputError, match="to ship"):
        session.save(tmp_path)
    refusal = run("show", folder, "-o", folder / "graph_1.pt2", "--force")
    assert "an input of this run" in refusal["error"]


def test_a_folder_with_no_graph_says_so(compile_, run, tmp_path):
    with pytest.warns(UserWarning, match="It runs in PyTorch"):
        compile_(lambda x: torch.vmap(lambda row: row[0])(x), save=tmp_path)(X)
    for command in ("snippet", "verify", "bisect"):
        assert "saved no graph" in run(command, tmp_path)["error"]
    with trtviz.open(tmp_path) as session, pytest.raises(trtviz.InputError, match="within vmap"):
        load_with_torch(session.archive, session.exported, [], torch.device("cpu"), False)


def test_a_node_of_the_folder_can_be_named_in_the_options(compile_, built):
    def function(x):
        x = x.sin()
        torch._dynamo.graph_break()
        return x.sin()

    compile_(function, exclude_nodes="g1_sin")(X)
    assert built == [1, 0]


def test_a_recompile_is_kept_and_shown_in_place_of_the_first(compile_, run, tmp_path):
    def function(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.reshape(x.shape[0] * 4) + 1

    compiled = compile_(function, save=tmp_path)
    for rows in (2, 3):
        compiled(torch.ones(rows, 4))
    report = run("report", tmp_path)
    assert [graph["shown"] for graph in report["graphs"]] == [False, False, True, True]
    assert report["summary"]["engines"] == 2 and len(report["graph_breaks"]) == 1
    assert run("verify", tmp_path)["passed"]


def test_breaks_that_end_no_graph_are_kept_too(compile_, run, tmp_path):
    def step(x):
        return x.sin()

    def function(x):
        for _ in range(2):
            print(end="")
            x = step(x)
        return x

    compile_(function, save=tmp_path)(X)
    [found] = run("report", tmp_path)["graph_breaks"]
    assert found["source"] == line_of(function, "print")


def test_a_run_replaces_only_what_an_earlier_one_wrote(compile_, folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "notes.txt").write_text("mine")
    compile_(lambda x: x.cos(), save=tmp_path)(X)
    assert {path.name for path in tmp_path.iterdir()} == {"graph_0.pt2", "graphs.json", "notes.txt"}
    for name in ("graph_7.pt2", "graph_0.pt2", "graphs.json"):
        torch.compiler.reset()
        (tmp_path / name).write_text("mine")
        with pytest.raises(Exception, match="is not as trtviz wrote it"):
            compile_(lambda x: x.cos(), save=tmp_path)(X)
        assert (tmp_path / name).read_text() == "mine"
        (tmp_path / name).unlink()


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda record: record.update(format=99), "Upgrade trtviz"),
        (lambda record: record["graphs"][0].update(file="../other.pt2"), "is damaged"),
        (lambda record: record["graphs"][1].update(written=["nothing"]), "Save them again"),
        (lambda record: record.update(settings="trust = true"), "cannot switch trust on"),
    ],
)
def test_a_spoilt_folder_is_named(run, folder, tmp_path, spoil, said):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    record = json.loads((tmp_path / "graphs.json").read_text())
    spoil(record)
    (tmp_path / "graphs.json").write_text(json.dumps(record))
    assert said in run("report", tmp_path)["error"]


def test_a_folder_brings_no_imports_and_is_noticed_to_change(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    record = json.loads((tmp_path / "graphs.json").read_text())
    with trtviz.open(tmp_path, in_process=True) as session:
        record["settings"] += 'imports = "mine.py"'
        (tmp_path / "graphs.json").write_text(json.dumps(record))
        with pytest.raises(trtviz.InputError, match="has changed"):
            session.verify()
    with trtviz.open(tmp_path) as session:
        assert session.settings == trtviz.Settings(min_block_size=1, runner="emulator")
