"""The manual, checked against the product."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from compiler.settings.options import OPTIONS
from trtviz.cli.call import Parser
from trtviz.cli.main import COMMANDS

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FOLDERS = r"(?:\.ci|benchmarks|compiler|docs|examples|screenshots|tests|tools|trtviz)"
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_source_paths_exist(page):
    paths = re.findall(rf"(?<![\w./-]){FOLDERS}/[\w./*-]*", page.read_text())
    assert [path for path in paths if not any(ROOT.glob(path.rstrip("./")))] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_modules_that_are_run_exist(page):
    for module in re.findall(rf"python -m ({FOLDERS}[\w.]*)", page.read_text()):
        path = ROOT.joinpath(*module.split("."))
        assert path.with_suffix(".py").exists() or (path / "__main__.py").exists(), module


def flags_of(command):
    parser = Parser()
    importlib.import_module(f"trtviz.cli.{command}").add_arguments(parser)
    return {"--json", "--debug", "--help", *re.findall(r"--[\w-]+", parser.format_help())}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_take_the_flags_that_they_are_shown_with(page):
    for command, rest in re.findall(r"\btrtviz (\w+) ([^`#\n]*)", page.read_text()):
        if command in COMMANDS:
            assert set(re.findall(r"--[\w-]+", rest)) <= flags_of(command), f"{command} {rest}"


def test_every_page_is_in_the_readme():
    readme = prose(ROOT / "README.md")
    others = [page.relative_to(ROOT).as_posix() for page in PAGES if page.name != "README.md"]
    assert [page for page in others if f"]({page})" not in readme] == []


def test_every_command_is_listed():
    listed = re.findall(r"^\| `trtviz ([a-z]+)", prose(ROOT / "docs/commands.md"), re.MULTILINE)
    assert {"open", *listed} == set(COMMANDS)


def test_every_setting_is_listed_with_its_flag():
    text = prose(ROOT / "docs/commands.md")
    rows = re.findall(r"^\| `(--[\w-]+)[^`]*` \| `(\w+)` \|", text, re.MULTILINE)
    assert set(rows) == {(option.flag, option.name) for option in OPTIONS.values()}


def test_the_python_example_runs(tmp_path):
    script = tmp_path / "example.py"
    script.write_text(FENCED.search((ROOT / "docs/python.md").read_text())[2])
    ran = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "2 engines could be 1" in ran.stdout and "torch.Size([4, 2])" in ran.stdout
    assert (tmp_path / "map.dot").read_text().startswith("digraph")
