"""With dynamic sizes, an engine keeps the kernels that it was checked with."""

import pytest
import torch

import trtviz
from compiler.runtime import kernel_cache
from compiler.runtime.recorded_stretch import REPEATS_IF_VARIED
from tests.support import export
from tools.chains.generator import ALLOWED, Chain

pytestmark = pytest.mark.gpu


BRANCHES = (
    "wide = conv(conv(x.relu(), 168, 5, 2, bias=False, depthwise=True), 168, 1, 3)",
    "narrow = conv(conv(x.relu(), 168, 3, 6, bias=False, depthwise=True), 168, 1, 7)",
    "result = wide + narrow",
)
"""As in a cell of NASNet."""


def worst_error():
    """Over two sizes, each called until it has its CUDA graph."""
    chains = [Chain(0, (batch, 168, 42, 42), torch.float32, True, BRANCHES) for batch in (2, 3)]
    dynamic = [{0: torch.export.Dim("batch", max=32)}] * 2
    path = export(chains[0], *chains[0].inputs(), dynamic=dynamic)
    module, errors = trtviz.compile(path, trtviz.Settings(check=False, min_block_size=1)), []
    for chain in chains:
        results = [module(*chain.inputs()) for _ in range(REPEATS_IF_VARIED + 2)]
        errors += [chain.error(results[0]), chain.error(results[-1])]
    return max(errors)


def test_results_stay_right_as_sizes_repeat():
    assert worst_error() < ALLOWED


def test_tensorrt_still_specialises_wrongly(monkeypatch, tmp_path):
    """While this passes, its specialised kernels cannot be used."""
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernel_cache, "SPECIALIZATION", "EAGER")
    monkeypatch.setattr(kernel_cache, "_last_saved", {})
    assert worst_error() > ALLOWED
