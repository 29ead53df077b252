import pytest
import torch

from compiler.dynamo import builds
from trtviz.backend import BACKEND


@pytest.fixture
def compile_():
    """As ``backend="trtviz"``, whose entry point one test tries."""

    def compiled(model, dynamic=None, **options):
        options = {"min_block_size": 1, "runner": "emulator", **options}
        return torch.compile(model, backend=BACKEND, dynamic=dynamic, options=options)

    return compiled


@pytest.fixture
def built(monkeypatch):
    """The number of engines in each build so far."""
    counts, build = [], builds.build

    def counted(*arguments):
        made = build(*arguments)
        counts.append(len(made.module.engines))
        return made

    monkeypatch.setattr(builds, "build", counted)
    return counts
