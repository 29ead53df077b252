from functools import partial
from itertools import product

import pytest
from torch import randn
from torch.nn import functional

from tests.convert.layer_cases import ANY, Each, check, check_resizable, reason_for

SHAPES = {1: (2, 3, 14), 2: (2, 3, 7, 10), 3: (1, 2, 5, 6, 7)}
SMOOTH = {1: ["linear"], 2: ["bilinear", "bicubic"], 3: ["trilinear"]}
EXTENTS = [{"size": size} for size in (1, 4, 46)] + [{"scale_factor": s} for s in (3, 0.5, 1.75)]


def resizes(count, extents=EXTENTS):
    modes = [{"mode": "nearest"}, {"mode": "nearest-exact"}]
    modes += [{"mode": m, "align_corners": a} for m in SMOOTH[count] for a in (False, True)]
    return Each(*(partial(functional.interpolate, **m, **e) for m, e in product(modes, extents)))


@pytest.mark.parametrize("count", SHAPES)
def test_resize(count):
    check(resizes(count), randn(SHAPES[count]))


def test_resize_in_fp16():
    check(resizes(2, EXTENTS[-3:]), randn(SHAPES[2]).half())


def test_antialiasing():
    settings = product(SMOOTH[2], [{"size": (3, 23)}, {"scale_factor": 0.37}])
    parts = [partial(functional.interpolate, mode=m, antialias=True, **e) for m, e in settings]
    check_resizable(Each(*parts), (2, 3, 12, 17), [0], (3, 3, 12, 17))


def test_dynamic_resize():
    check_resizable(
        resizes(2, EXTENTS[2::3]), (2, 3, 8, 9), [0, 2, 3], (3, 3, 14, 5), (2, 3, 23, 26)
    )


def test_resize_to_another_tensors_size():
    def like(x, other):
        return [functional.interpolate(x, other.shape, mode=m) for m in ("nearest", "bilinear")]

    dynamic, others = ({2: ANY}, {0: ANY, 1: ANY}), [(randn(1, 2, 14, 5), randn(46, 10))]
    check(like, randn(1, 2, 4, 5), randn(8, 7), dynamic=dynamic, also=others)


@pytest.mark.parametrize(
    "extra",
    [
        lambda n: -n % 4,
        pytest.param(lambda n: 8 - n % 8, marks=pytest.mark.slow),
        pytest.param(lambda n: n - n // 4 * 4, marks=pytest.mark.slow),
    ],
)
def test_resize_to_a_padded_size(extra):
    def resized(x):
        padded = functional.pad(x, (0, extra(x.shape[3])))
        extents = [{"size": padded.shape[2:]}, {"size": (1, padded.shape[3])}, {"scale_factor": 2}]
        return resizes(2, extents)(functional.avg_pool2d(padded, 2))

    check(resized, randn(1, 2, 6, 21), dynamic=[{3: ANY}], also=[(randn(1, 2, 6, 35),)])


def test_resize_after_a_roll_along_a_dynamic_axis():
    def resized(x):
        return [functional.interpolate(x.roll(2, axis), scale_factor=2) for axis in (0, 3)]

    first, second = randn(3, 1, 2, 4, 2).half(), randn(5, 1, 2, 3, 2).half()
    check(resized, first, dynamic=[{0: ANY, 3: ANY}], also=[(second,)])


def test_a_scale_that_torch_applies_in_two_ways_is_declined():
    reason = reason_for(partial(functional.interpolate, scale_factor=1.05), randn(1, 1, 10, 10))
    assert "disagree" in reason.message


@pytest.mark.parametrize("count", [2, 3])
def test_grid_sample(count):
    modes = ["bilinear", "nearest", "bicubic"][: 5 - count]
    settings = product(modes, ["zeros", "border", "reflection"], [False, True])
    parts = [
        partial(functional.grid_sample, mode=mode, padding_mode=padding, align_corners=aligned)
        for mode, padding, aligned in settings
    ]
    x = randn(SHAPES[count])
    check(Each(*parts), x, randn(len(x), *(4, 3, 2)[:count], count))


@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
def test_affine_grid():
    def grids(flat, solid):
        pairs = [(flat, (2, 1, 4, 5)), (flat, (2, 1, 1, 3)), (solid, (2, 1, 3, 4, 5))]
        return [functional.affine_grid(*pair, a) for pair in pairs for a in (False, True)]

    check(grids, randn(2, 2, 3), randn(2, 3, 4))
