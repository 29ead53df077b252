import json
from typing import NamedTuple

import pytest

from trtviz.cli.main import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def data(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def trtviz(capfd):
    """Run a command. File descriptors are captured, so a child's stray output would show."""

    def run(*words):
        capfd.readouterr()
        return Ran(main([str(word) for word in words]), *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    path = tmp_path_factory.mktemp("a folder") / "démo 模型.pt2"
    assert main(["demo", "-o", str(path)]) == 0
    return path
