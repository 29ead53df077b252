"""A user's own module called ``compiler`` is named, and never taken for ours."""

import json
import os
import subprocess
import sys

import pytest
import torch

import trtviz
from trtviz.session.own_compiler import ROOT
from trtviz.session.subprocesses import run_module

NEVER_RUN = "raise SystemExit('it was run')"


@pytest.fixture(params=["compiler.py", "compiler/__init__.py"])
def theirs(request, tmp_path):
    """The user's module or package."""
    file = tmp_path / "project" / request.param
    file.parent.mkdir(parents=True)
    file.write_text(NEVER_RUN)
    return file if file.name == "compiler.py" else file.parent


def python(*words, cwd, path=()):
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (*path, ROOT)))}
    command = [sys.executable, *words]
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    "use", ["import trtviz; trtviz.Settings()", "from trtviz import load", "import trtviz.shaping"]
)
def test_beside_a_script(theirs, tmp_path, use):
    script = theirs.with_name("script.py")
    script.write_text(use)
    last_line = python(script, cwd=tmp_path).stderr.splitlines()[-1]
    assert f"{theirs} hides trtviz's own package" in last_line and "Rename it" in last_line


@pytest.mark.parametrize("is_current_folder", [True, False])
def test_on_the_command_line(theirs, tmp_path, is_current_folder):
    where = (
        {"cwd": theirs.parent} if is_current_folder else {"cwd": tmp_path, "path": [theirs.parent]}
    )
    ran = python("-m", "trtviz", "doctor", "--json", **where)
    assert ran.returncode == 2 and len(ran.stderr.splitlines()) == 1
    assert json.loads(ran.stdout)["error"].startswith(f"{theirs} hides")


def test_one_that_is_imported_already(tmp_path):
    (tmp_path / "compiler.py").touch()
    code = "import sys, compiler; del sys.path[0]; import trtviz; trtviz.open"
    assert f"{tmp_path / 'compiler.py'} hides" in python("-c", code, cwd=tmp_path).stderr


def test_child_processes_are_not_fooled(tmp_path, monkeypatch):
    (tmp_path / "compiler.py").write_text(NEVER_RUN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    program = torch.export.export(torch.nn.ReLU(), (torch.zeros(3),))
    with trtviz.open(program, trtviz.Settings(min_block_size=1), in_process=False) as session:
        assert len(session.partition().engines) == 1
    assert "cannot import name 'main' from 'compiler'" in run_module("compiler").stderr
