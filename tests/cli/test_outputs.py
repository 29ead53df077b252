"""No command costs the user a file, and what is made to be sent away holds nothing of theirs."""

import json
import os
import shutil
import zlib
from pathlib import Path

import pytest
import torch

import trtviz as api
from compiler.protocol.timings import Profile, Timing
from tests.support import export, needs_dot
from trtviz.maps import export as map_export
from trtviz.maps.layout import NoGraphviz
from trtviz.profiling import write_profile
from trtviz.session.executors import InProcess
from trtviz.session.session import Session

FILE_WRITERS = [
    "show model.pt2 -o",
    "snippet model.pt2 --no-dry-run -o",
    "export model.pt2 -o",
    "bisect model.pt2 --save",
    "profile model.pt2 --load timings.json -o",
    "profile model.pt2 --load timings.json --save-settings",
]
FOLDER_WRITERS = [
    ("build model.pt2 -o", "manifest.json"),
    ("build model.pt2 -o", "weight_0.bin"),
    ("build model.pt2 -o", "_run_on_acc_0.engine"),
    ("show model.pt2 --all -o", "00_exported.txt"),
    ("bisect model.pt2 --reproducer", "model.pt2"),
    ("bisect model.pt2 --reproducer", "inputs.pt"),
    ("bisect model.pt2 --reproducer", "settings.toml"),
    ("bisect model.pt2 --reproducer", "report.json"),
]


@pytest.fixture(scope="module")
def model():
    table = torch.rand(4)

    def secret_recipe(x):
        y = (x.exp().lgamma() + table).lgamma().sin()
        return torch.cond(y.sum() > 0, lambda z: z.lgamma().cos(), lambda z: z.tan(), (y,))

    return export(secret_recipe, torch.rand(4))


@pytest.fixture(autouse=True)
def project(model, tmp_path, monkeypatch):
    """A user's folder. The work is done in this process, which spares the start of a worker."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("trtviz.session.session.Worker", InProcess)
    shutil.copy(model, "model.pt2")
    timing = Timing(1, 1, 1, 1)
    write_profile(Profile("GPU", "", (), timing, timing, False, {}, ()), Path("timings.json"))


@pytest.fixture
def refused(trtviz, monkeypatch, tmp_path):
    """Run a command that must end with status 2, before any work, and change no file."""

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def run(command):
        before = files()
        with monkeypatch.context() as patch:
            patch.setattr(Session, "lowering", lambda *_, **__: pytest.fail("It began to work."))
            ran = trtviz(*command.split())
        assert (ran.status, files()) == (2, before), ran.err
        return ran.err

    return run


@pytest.mark.parametrize("command", FILE_WRITERS)
def test_not_even_force_replaces_an_input(refused, command):
    for name in ("inputs.pt", "plugin.py", "own_ops.py"):
        Path(name).write_text("# mine")
    flags = "--force --inputs inputs.pt --import plugin.py --import own_ops"
    for name in ("model.pt2", "inputs.pt", "plugin.py", "own_ops.py"):
        Path(f"{name}.soft.dot").symlink_to(name)
        os.link(name, f"{name}.hard.dot")
        for spelling in (f"{name}.soft.dot", f"{name}.hard.dot", f"absent/../{name}.hard.dot"):
            assert "an input of this run" in refused(f"{command} {spelling} {flags}")


def test_settings_and_profiles_that_are_read_are_inputs(refused):
    Path("mine.toml").write_text("min_block_size = 1")
    Path("heat.dot").symlink_to("timings.json")
    for command in (
        "show model.pt2 --settings mine.toml -o mine.toml",
        "demo --settings mine.toml -o mine.toml",
        "profile model.pt2 --load timings.json -o timings.json",
        "export model.pt2 --profile timings.json -o heat.dot",
    ):
        assert "an input of this run" in refused(f"{command} --force")


@pytest.mark.parametrize("command", [*FILE_WRITERS, "demo -o"])
def test_a_file_of_another_kind_is_refused(refused, command):
    Path("notes.dot").write_text("import torch  # a week's work")
    shutil.copy("model.pt2", "other_model.dot")
    for name in ("notes.dot", "other_model.dot"):
        assert "--force replaces it" in refused(f"{command} {name}")
    assert "is not a folder" in refused(f"{command} notes.dot/below.dot --force")


@pytest.mark.parametrize("command", [c for c in FILE_WRITERS if not c.startswith("bisect")])
def test_force_replaces_another_kind_and_none_is_needed_for_the_same(trtviz, command):
    Path("out.dot").write_text("notes")
    assert trtviz(*command.split(), "out.dot", "--force").status == 0
    assert Path("out.dot").read_text() != "notes"
    assert trtviz(*command.split(), "out.dot").status == 0


@needs_dot
@pytest.mark.parametrize("name", ["map.svg", "map.png", "map.pdf"])
def test_a_picture_replaces_an_earlier_one(trtviz, name):
    assert [trtviz("export", "model.pt2", "--view-only", "-o", name).status for _ in "12"] == [0, 0]


def test_the_demo_replaces_an_earlier_demo(trtviz, demo, monkeypatch):
    monkeypatch.setattr("trtviz.cli.demo._export", lambda path: None)
    assert trtviz("demo", "-o", demo).status == 0


def test_a_snippet_that_grew_into_a_script_is_spared(trtviz, refused):
    Path("run.py").write_text(
        trtviz("snippet", "model.pt2", "--no-dry-run").out + "serve(compiled)\n"
    )
    refused("snippet model.pt2 -o run.py")


@pytest.mark.parametrize(("command", "name"), FOLDER_WRITERS)
def test_a_folders_own_files_are_spared(refused, command, name):
    Path("out").mkdir()
    Path("out", name).write_text('{"format": 1, "files": {"model.pt2": 0}}')
    assert f"out/{name}" in refused(f"{command} out")
    assert "an input of this run" in refused(f"{command} out --force --inputs out/{name}")


def test_two_outputs_cannot_share_a_file(refused):
    assert "Two outputs" in refused("profile model.pt2 -o both --save-settings ./both")
    assert "Two outputs" in refused("bisect model.pt2 --save out/report.json --reproducer out")


def test_every_stage_is_checked_before_one_is_written(trtviz):
    command = ("show", "model.pt2", "--all", "-o", "stages")
    first, *_, last = map(Path, trtviz(*command, "--json").data["files"])
    assert trtviz(*command).status == 0
    first.unlink(), last.write_text("notes")
    assert (trtviz(*command).status, first.exists(), last.read_text()) == (2, False, "notes")


def test_a_rebuild_removes_only_what_it_wrote_and_no_longer_needs(trtviz):
    assert trtviz("build", "model.pt2", "--min-block-size", 1, "-o", ".").status == 0
    changed, *others = sorted(Path().glob("*.engine"))
    changed.write_text("the user's own")
    manifest = json.loads(Path("manifest.json").read_text())
    manifest["files"]["timings.json"] = zlib.crc32(Path("timings.json").read_bytes())
    Path("manifest.json").write_text(json.dumps(manifest))
    Path(".0123456789ab.part.engine").touch()
    assert trtviz("build", "model.pt2", "--min-block-size", 99, "-o", ".").status == 0
    left = {path.name for path in Path().iterdir()} - {"weight_0.bin"}
    assert others and left == {"manifest.json", "model.pt2", "timings.json", changed.name}


def test_a_forced_build_deletes_nothing_that_a_foreign_manifest_lists(trtviz):
    Path("manifest.json").write_text('{"format": 1, "files": ["model.pt2"]}')
    assert trtviz("build", "model.pt2", "-o", ".", "--force").status == 0
    assert Path("model.pt2").exists() and "graph" in Path("manifest.json").read_text()


def test_a_built_folder_holds_no_path_or_source(trtviz, tmp_path):
    (tmp_path / "plugin.py").write_text("")
    torch.save((torch.rand(4),), tmp_path / "inputs.pt")
    flags = ("--import", tmp_path / "plugin.py", "--inputs", tmp_path / "inputs.pt")
    model = tmp_path / "model.pt2"
    assert trtviz("build", model, *flags, "--min-block-size", 1, "-o", "built").status == 0
    content = b"".join(path.read_bytes() for path in Path("built").iterdir())
    for secret in (tmp_path.name, "test_outputs", "secret_recipe", "lgamma()", "site-packages"):
        assert secret.encode() not in content


def test_a_file_sent_to_standard_output_stands_alone(trtviz):
    assert trtviz("show", "model.pt2", "-o", "/dev/stdout").out == trtviz("show", "model.pt2").out


def test_the_python_api_spares_files_too(monkeypatch):
    def no_graphviz(*_):
        raise NoGraphviz("Graphviz is missing.")

    monkeypatch.setattr(map_export, "lay_out", no_graphviz)
    Path("model.dot").symlink_to("model.pt2")
    Path("notes.dot").write_text("notes"), Path("manifest.json").write_text("{}")
    with api.open("model.pt2") as session:
        for write in (
            lambda: api.export(session, "model.dot", force=True),
            lambda: api.export(session, "notes.dot"),
            lambda: api.export(session, "notes.svg"),
            lambda: api.write_settings(session.settings, "model.pt2"),
            lambda: session.save("."),
        ):
            with pytest.raises(api.InputError, match=r"an input|Choose another"):
                write()


def test_clearing_the_cache_spares_the_users_files(trtviz, monkeypatch):
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", ".")
    Path("engines").mkdir()
    for name in ("diary.entry", "v8.engine", ".0123456789ab.part.entry"):
        Path("engines", name).write_text("mine")
    assert trtviz("cache", "clear", "--all").status == 0
    assert {path.name for path in Path("engines").iterdir()} == {"diary.entry", "v8.engine"}
