from functools import partial

import pytest

from trtviz.cli.main import main
from trtviz.session.session import Session


@pytest.fixture
def trtviz(capsys, monkeypatch):
    """Runs a command in this process, and gives its status and all that it printed."""
    opening = partial(Session.__init__, in_process=True)
    monkeypatch.setattr(Session, "__init__", lambda *args, **kwargs: opening(*args, **kwargs))

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, "".join(capsys.readouterr())

    return run
