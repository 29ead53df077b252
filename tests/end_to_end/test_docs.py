"""The manual, checked against the product."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from compiler.settings.options import OPTIONS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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
