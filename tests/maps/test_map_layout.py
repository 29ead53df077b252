"""The layout process, with stand-ins for Graphviz that hang, fail or are missing."""

import importlib.util
import subprocess
import sys
import threading
import time

import psutil
import pytest

from compiler.base.errors import InputError
from tests.maps.map_support import Written, chain
from trtviz.maps import export_map
from trtviz.session.executors import Cancelled

HANGS = "echo $$ > ${0%/*}/pid; exec /bin/sleep 600"


@pytest.fixture
def install_dot(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "dot").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "dot").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    return install


def started(folder):
    return (folder / "pid").exists() and (folder / "pid").read_text().strip()


def has_ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for(condition):
    for _ in range(1000):
        if found := condition():
            return found
        time.sleep(0.02)
    pytest.fail("It never happened.")


@pytest.mark.parametrize(
    ("script", "message"), [(HANGS, "stopped after 0.5 s"), ("echo bad >&2; exit 1", r"\(bad\)")]
)
def test_a_layout_that_hangs_or_fails_keeps_the_old_file(tmp_path, install_dot, script, message):
    install_dot(script)
    (tmp_path / "m.svg").write_text("<svg>old</svg>")
    with pytest.raises(InputError, match=message):
        export_map(Written(chain("sin")), tmp_path / "m.svg", time_limit=0.5)
    assert (tmp_path / "m.svg").read_text() == "<svg>old</svg>"


def test_cancelling_ends_the_layout(tmp_path, install_dot):
    install_dot(HANGS)
    cancel = threading.Event()

    def watch(step):
        if started(tmp_path):
            cancel.set()

    with pytest.raises(Cancelled):
        export_map(Written(chain("sin")), tmp_path / "m.svg", cancel=cancel, progress=watch)
    assert has_ended(started(tmp_path)) and not (tmp_path / "m.svg").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="SIGIO ends a process only on Linux")
def test_the_layout_does_not_outlive_a_killed_parent(tmp_path, install_dot):
    install_dot(HANGS)
    script = "from trtviz.maps.layout import lay_out; lay_out('', 'svg', 600, print)"
    with subprocess.Popen([sys.executable, "-uc", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        pid = wait_for(lambda: started(tmp_path))
        parent.kill()
    wait_for(lambda: has_ended(pid))


PYGRAPHVIZ = """
import os
class AGraph:
    def __init__(self, string): self.graph_attr, self.start = {}, string[:7]
    def draw(self, format, prog): return f"{self.start} {format} {prog} {os.getppid()}".encode()
"""


@pytest.fixture
def install_pygraphviz(tmp_path, monkeypatch, install_dot):
    def install(source):
        (tmp_path / "pygraphviz.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return install


def test_without_dot_pygraphviz_lays_out_in_a_child(tmp_path, install_pygraphviz):
    install_pygraphviz(PYGRAPHVIZ)
    written = export_map(Written(chain("sin")), tmp_path / "m.png").path.read_text()
    assert written == f"digraph png dot {psutil.Process().pid}"


@pytest.mark.parametrize("broken", [True, False])
def test_with_neither_the_dot_is_written(tmp_path, monkeypatch, install_pygraphviz, broken):
    session = Written(chain("sin"))
    install_pygraphviz("raise ImportError('libglib is missing')")
    if not broken:
        monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    result = export_map(session, tmp_path / "m.svg")
    assert result.path == tmp_path / "m.dot" and result.path.read_text().startswith("digraph")
    assert "apt install graphviz" in result.warnings[0] and not (tmp_path / "m.svg").exists()
