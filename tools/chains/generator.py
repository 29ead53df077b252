"""Draws chains: ``odd`` ones of any op on awkward shapes, and ones like a ``model``'s blocks."""

import math
import random
from typing import NamedTuple

import torch

from tools.chains import layers, steps

LENGTHS = (1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 12, 16, 33, 64)
CHANNELS = (16, 19, 24, 32, 48, 64, 96, 128, 228, 256, 384)
SIDES = (1, 7, 8, 14, 16, 28)
TOKENS = (1, 7, 16, 24, 49, 64, 197)
LARGEST = {"odd": 50_000, "model": 400_000}
"""The most elements of a value, for each kind of chain."""
KINDS = tuple(LARGEST)
ALLOWED = 0.02
"""A share of the result's size. These faults are gross, and rounding must not pass for one."""


class Chain(NamedTuple):
    seed: int
    shape: tuple[int, ...]
    dtype: torch.dtype
    is_dynamic: bool
    lines: tuple[str, ...]

    def inputs(self):
        generator = torch.Generator().manual_seed(self.seed)
        return [torch.randn(self.shape, generator=generator).to(self.dtype) for _ in "xy"]

    def values(self, x, y):
        values = {"x": x, "y": y}
        exec("\n".join(self.lines), dict(vars(layers)), values)
        return values

    def __call__(self, x, y):
        return self.values(x, y)[self.lines[-1].partition(" = ")[0]]

    def error(self, result):
        exact = self(*(x.double() for x in self.inputs()))
        if result.shape != exact.shape:
            return math.inf
        share = (result.cpu().double() - exact).abs().max() / exact.abs().max().clamp(min=1)
        return float(share.nan_to_num(math.inf))

    def __str__(self):
        inputs = f"{self.dtype}{list(self.shape)}{', dynamic' * self.is_dynamic}"
        return f"seed {self.seed} ({inputs}): {'; '.join(self.lines)}"


def _step(draw, templates, values):
    """Each step reads the one before it, so none is dead, and any earlier value."""
    *earlier, last = values
    x = values[last]
    d, e = (draw.randrange(x.dim()) for _ in "de")
    start = draw.randrange(x.shape[d])
    return draw.choice(templates).format(
        x=last,
        y=draw.choice(earlier),
        d=d,
        e=e,
        dims=sorted(draw.sample(range(x.dim()), draw.randint(1, x.dim()))),
        start=start,
        length=x.shape[d],
        rest=x.shape[d] - start,
        half=(x.shape[d] + 1) // 2,
        colons=":, " * d,
        keep=draw.random() < 0.6,
        width=draw.choice(LENGTHS),
        kernel=draw.choice((1, 3)),
        groups=draw.randint(1, 4),
        padding=draw.choice(("constant", "reflect", "replicate", "circular")),
        resizing=draw.choice(("nearest", "linear", "bilinear")),
        **_model_fields(random.Random(f"{len(values)} {x.shape} {d} {e} {start}"), x),
    )


def _model_fields(draw, x):
    return {
        "channels": draw.choice(CHANNELS),
        "channel_axis": 1 if x.dim() == 4 else -1,
        "stride": draw.choice((1, 2)),
        "salt": draw.randrange(100),
    }


def _extended(draw, chain, templates, branch, kind):
    values = chain.values(*chain.inputs())
    if branch:  # from an earlier value, so that a merge can join two views of it
        name = draw.choice(list(values)[1:])
        values[name] = values.pop(name)
    for _ in range(10):
        try:
            step = _step(draw, templates, values)
            result = eval(step, dict(vars(layers)), values)
        except (RuntimeError, ValueError, IndexError, NotImplementedError):
            continue  # the shapes do not suit the op
        if 0 < result.numel() <= LARGEST[kind] and result.dim() <= 5:
            return chain._replace(lines=(*chain.lines, f"v{len(chain.lines)} = {step}"))
    return chain


def _odd_shape(draw):
    return tuple(draw.choice(LENGTHS) for _ in range(draw.randint(2, 4)))


def _odd_steps(draw, shape):
    """Each is its templates, and whether it branches off from an earlier value."""
    families = (*[steps.VIEWS] * 3, *[steps.REDUCTIONS, steps.LAYERS] * 2)
    for _ in range(draw.randint(1, 2)):
        for index in range(draw.randint(1, 3)):
            family = draw.choice((*families, steps.POINTWISE, steps.OTHERS))
            yield family, index and draw.random() < 0.3
        if draw.random() < 0.8:
            yield steps.MERGES, False
        yield draw.choice((steps.REDUCTIONS,) * 4 + (steps.OTHERS,)), False


def _model_shape(draw):
    batch, channels = draw.choice((1, 2, 3)), draw.choice(CHANNELS)
    if draw.random() < 0.5:
        return batch, draw.choice(TOKENS), channels
    return batch, channels, *[draw.choice(SIDES)] * 2


def _model_steps(draw, shape):
    is_image = len(shape) == 4
    products = steps.IMAGE_PRODUCTS if is_image else steps.TOKEN_PRODUCTS
    blocks = steps.IMAGE_BLOCKS if is_image else steps.TOKEN_BLOCKS
    for index in range(draw.randint(2, 4)):
        yield products, index and draw.random() < 0.15
        for _ in range(draw.randint(1, 3)):
            yield draw.choice((steps.ACTIVATIONS, steps.JOINS, blocks)), False


def chain_for(seed, kind="odd"):
    """The first chain drawn that eager fp16 computes well, so that rounding hides no fault."""
    draw = random.Random(seed)
    shape_of, steps_of = (_odd_shape, _odd_steps) if kind == "odd" else (_model_shape, _model_steps)
    while True:
        shape = shape_of(draw)
        if math.prod(shape) > LARGEST[kind]:
            continue
        dtype = draw.choice((torch.float32, torch.float16))
        chain = Chain(seed, shape, dtype, shape[0] > 2 and draw.random() < 0.2, ())
        for templates, branch in steps_of(draw, shape):
            chain = _extended(draw, chain, templates, branch, kind)
        if chain.lines and _rounds_well(chain):
            return chain


def _rounds_well(chain):
    try:
        return chain.error(chain(*(x.half() for x in chain.inputs()))) < ALLOWED / 8
    except (RuntimeError, NotImplementedError):
        return False  # eager lacks an op in fp16
