"""By default an op runs where ``benchmarks.break_even`` found it quicker, on an H200."""

import pytest
import torch
from torch.export import Dim

from benchmarks.break_even import KINDS
from tests.convert.test_extra_work import meta, reasons
from tests.support import export

# For each kind, the timed sizes next to its break-even: those for the engine, and for PyTorch.
MEASURED = {
    "experts": (
        [(4096, 8, 1024, 2048), (8, 128, 2048, 1536), (16, 8, 4096, 14336)],
        [(1024, 128, 2048, 1536)],
    ),
    "edges": ([(100, 400, 64)], [(2500, 10_000, 64)]),
    "elements": ([(250, 250, 16)], [(1000, 1000, 16)]),
    "bags": ([(16, 640, 64)], [(256, 10_240, 64)]),
    "sort": ([(1, 4096)], [(1, 50_257), (16, 16_384)]),
    "inverse": ([(4, 16)], [(10_000, 4)]),
    "fft": ([(16, 4096), (4096, 256)], []),
    "stft": ([(480_000, 400, 160), (220_500, 1024, 256)], [(441_000, 4096, 1024)]),
    "selection": ([(16_384, 2048)], []),
    "roi_align": ([(10, 32, 32)], [(100, 256, 50)]),
    "adaptive_roi_align": ([(100, 256, 50)], [(1000, 256, 200)]),
}
ROWS = [
    pytest.param(kind, sizes, is_declined, id=f"{kind}-{'x'.join(map(str, sizes))}")
    for kind, sides in MEASURED.items()
    for is_declined, side in zip((False, True), sides)
    for sizes in side
]


@pytest.mark.parametrize(("kind", "sizes", "is_declined"), ROWS)
def test_the_default_is_the_quicker_way(kind, sizes, is_declined, monkeypatch):
    if "roi_align" in kind:
        pytest.importorskip("torchvision")
    make, _, timed = KINDS[kind]
    assert sizes in timed
    monkeypatch.setattr(torch.Tensor, "bincount", lambda x, minlength: x.new_empty(minlength))
    with torch.device("meta"):  # where bincount has no kernel
        model, *inputs = make(*sizes)
    found = reasons(export(model, *inputs))
    assert bool(found) == is_declined
    assert not found or any("timings on an H200" in reason.message for reason in found)


def test_the_setting_is_a_multiple_of_the_bound():
    path = export(torch.argsort, meta(1, 50_257))
    (reason,) = reasons(path)
    assert "add 2.6 ms" in reason.message and "adds about 20 µs" in reason.message
    assert reasons(path, max_extra_work=35)
    assert not reasons(path, max_extra_work=40)


def test_a_split_that_is_not_replayed_allows_more():
    x = meta(2, 4096)
    assert reasons(export(torch.argsort, x))
    assert not reasons(export(lambda x: x.median(1).values, x))
    assert not reasons(export(torch.argsort, x, dynamic=[{0: Dim("lines", max=4)}]))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (torch.det, [(10_000, 4, 4)]),
        (torch.linalg.solve, [(10_000, 4, 4), (4,)]),
        (torch.linalg.solve, [(4, 4), (10_000, 4, 2)]),
        (lambda a, b: torch.linalg.solve(a, b, left=False), [(4, 4), (10_000, 4)]),
    ],
)
def test_a_solver_counts_its_batch_and_its_columns(function, shapes):
    (reason,) = reasons(export(function, *(meta(*shape) for shape in shapes)))
    assert "no solver" in reason.message


def test_temporaries_are_bounded_at_the_largest_sizes():
    dynamic = [{0: Dim("points", min=4, max=12_000)}]
    path = export(lambda x: torch.fft.rfft(x).abs(), meta(64), dynamic=dynamic)
    assert any("temporaries" in reason.message for reason in reasons(path))
