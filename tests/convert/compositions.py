"""Seeded random chains of ops. TensorRT fuses them, so they find faults that no single op shows."""

import argparse
import math
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

import torch

from compiler.engine.builder import build_engine
from compiler.errors import first_line
from compiler.runtime.assemble import assemble
from compiler.runtime.devices import pick_runner
from compiler.settings import Settings
from compiler.workbench import Workbench
from tests.support import export

VIEWS = (
    "{x}.narrow({d}, {start}, 1)",
    "{x}.narrow({d}, 0, 1)",
    "{x}.select({d}, {start})",
    "{x}.select({d}, -1).unsqueeze({d})",
    "{x}.narrow({d}, {start}, {rest})",
    "{x}.narrow({d}, 0, {half})",
    "{x}[{colons}::2]",
    "{x}[{colons}torch.tensor({start})]",
    "{x}.flip({d})",
    "{x}.roll({start}, {d})",
    "{x}.transpose({d}, {e})",
    "{x}.unsqueeze({d})",
    "{x}.flatten({d})",
    "{x}.reshape({y}.shape)",
    "{x}.expand_as({y})",
    "{x}.repeat_interleave(2, {d})",
    "{x}.diagonal(0, {d}, {e})",
    "{x}.index_select({d}, torch.tensor([{start}, 0]))",
    "{x}.slice_scatter({y}.narrow({d}, 0, 1), {d}, {start}, {start} + 1)",
    "{x}.tril()",
    "torch.cat([{x}, {y}], {d})",
    "torch.stack([{x}, {y}], {d})",
    "F.pad({x}, (1, 1), '{padding}')",
)
POINTWISE = (
    "{x}.tanh()",
    "{x}.relu()",
    "F.gelu({x})",
    "{x}.square()",
    "({x}.abs() + 1).rsqrt()",
    "{x}.sigmoid()",
    "({x}.abs() + 1).log()",
    "{x} + 1",
)
MERGES = (
    "{x} - {y}",
    "{x} * {y}",
    "{x} + 2 * {y}",
    "{x} / ({y}.abs() + 1)",
    "torch.maximum({x}, {y})",
    "torch.where({x} > {y}, {x}, {y})",
    "{x} - {x}.transpose({d}, {e})",
    "{x}.unsqueeze({d}) - {x}.unsqueeze({e})",
    "{x} @ {y}",
    "{x} @ {y}.mT",
    "({x} - 1) @ {y}.mT.cos()",
)
REDUCTIONS = (
    "{x}.sum({dims}, {keep})",
    "{x}.sum({d}, {keep})",
    "{x}.mean({dims}, {keep})",
    "{x}.mean({d}, True)",
    "{x}.amax({dims}, {keep})",
    "{x}.var({dims}, correction=0, keepdim={keep})",
    "{x}.norm(2, {d}, {keep})",
    "{x}.logsumexp({d}, {keep})",
    "{x}.softmax({d})",
    "{x}.log_softmax({d})",
    "F.layer_norm({x}, {x}.shape[{d}:], eps=0.1)",
    "F.group_norm({x}, {groups}, eps=0.1)",
    "F.group_norm({x}, {groups})",
    "F.instance_norm({x}, eps=0.1)",
    "F.rms_norm({x}, {x}.shape[-1:], eps=0.1)",
)
OTHERS = (
    "{x}.cumsum({d})",
    "{x}.topk({half}, {d})[0]",
    "{x}.sort({d})[0]",
    "{x}.gather({d}, x.argmax({d}, True))",
    "{x}.scatter_add({d}, x.argmax({d}, True), {y})",
    "{x} * (x > 0.25).sum({d}, {keep})",
    "{x}.masked_fill(x > 0.25, -9)",
    "F.avg_pool1d({x}, 2)",
    "F.max_pool2d({x}, 2, 1)",
    "F.interpolate({x}, scale_factor=2, mode='{resizing}')",
    "F.scaled_dot_product_attention({x}, {y}, {y})",
)
LAYERS = (
    "F.linear({x}, weight({x}, {width}, {x}.shape[-1]), weight({x}, {width}))",
    "F.conv1d({x}, weight({x}, {width}, {x}.shape[-2], {kernel}), padding='same')",
    "F.conv2d({x}, weight({x}, {width}, {x}.shape[-3], {kernel}, {kernel}), padding={kernel} // 2)",
    "F.conv2d({x}, weight({x}, {x}.shape[-3], 1, 3, 3), None, 2, 1, groups={x}.shape[-3])",
    "F.conv_transpose2d({x}, weight({x}, {x}.shape[-3], {width}, 2, 2), stride=2)",
)
LENGTHS = (1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 12, 16, 33, 64)
SETTINGS = Settings(min_block_size=1)
CHAIN_SECONDS = 40
LARGEST = 50_000
ALLOWED = 0.02
"""A share of the result's size. These faults are gross, and rounding must not pass for one."""


def weight(like, *shape):
    """Constant values with no pattern that an op could cancel."""
    values = torch.arange(math.prod(shape), dtype=torch.float64).square().sin().reshape(shape)
    return (values / math.sqrt(math.prod(shape[1:]))).to(like.dtype)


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
        names = {"torch": torch, "F": torch.nn.functional, "weight": weight}
        exec("\n".join(self.lines), names, values)
        return values

    def __call__(self, x, y):
        return [*self.values(x, y).values()][-1]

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
        rest=x.shape[d] - start,
        half=(x.shape[d] + 1) // 2,
        colons=":, " * d,
        keep=draw.random() < 0.6,
        width=draw.choice(LENGTHS),
        kernel=draw.choice((1, 3)),
        groups=draw.randint(1, 4),
        padding=draw.choice(("constant", "reflect", "replicate", "circular")),
        resizing=draw.choice(("nearest", "linear", "bilinear")),
    )


def _extended(draw, chain, templates, branch):
    values = chain.values(*chain.inputs())
    if branch:  # from an earlier value, so that a merge can join two views of it
        name = draw.choice(list(values)[1:])
        values[name] = values.pop(name)
    for _ in range(10):
        try:
            line = f"v{len(chain.lines)} = {_step(draw, templates, values)}"
            longer = chain._replace(lines=(*chain.lines, line))
            if 0 < (result := longer(*chain.inputs())).numel() <= LARGEST and result.dim() <= 5:
                return longer
        except (RuntimeError, ValueError, IndexError, NotImplementedError):
            continue  # the shapes do not suit the op
    return chain


def chain_for(seed):
    """The first chain drawn that eager fp16 computes well, so that rounding hides no fault."""
    draw = random.Random(seed)
    while True:
        shape = tuple(draw.choice(LENGTHS) for _ in range(draw.randint(2, 4)))
        if math.prod(shape) > LARGEST:
            continue
        dtype = draw.choice((torch.float32, torch.float16))
        chain = Chain(seed, shape, dtype, shape[0] > 2 and draw.random() < 0.2, ())
        for _ in range(draw.randint(1, 2)):
            for index in range(draw.randint(1, 3)):
                kind = draw.choice((*[VIEWS] * 3, *[REDUCTIONS, LAYERS] * 2, POINTWISE, OTHERS))
                chain = _extended(draw, chain, kind, index and draw.random() < 0.3)
            if draw.random() < 0.8:
                chain = _extended(draw, chain, MERGES, False)
            chain = _extended(draw, chain, draw.choice((REDUCTIONS,) * 4 + (OTHERS,)), False)
        try:
            if (
                chain.lines
                and chain.error(chain(*(x.half() for x in chain.inputs()))) < ALLOWED / 8
            ):
                return chain
        except (RuntimeError, NotImplementedError):
            continue  # eager lacks an op in fp16


def fault_of(chain):
    """What is wrong with the compiled chain, on the GPU if there is one. Empty if nothing is."""
    dynamic = [{0: torch.export.Dim.AUTO}] * 2 if chain.is_dynamic else None
    try:
        path = export(chain, *chain.inputs(), dynamic=dynamic)
    except Exception:  # torch itself cannot export every chain with a dynamic size
        path = export(chain, *chain.inputs())
    try:
        bench, runner = Workbench(path, SETTINGS), pick_runner(SETTINGS)
        partition = bench.partition(SETTINGS)
        for block in partition.engines if runner == "emulator" else ():
            build_engine(bench.source(SETTINGS, block.nodes, block.name), keep=False)
        error = chain.error(assemble(bench, partition, runner)(*chain.inputs()))
    except Exception as failure:
        return first_line(failure)
    finally:
        path.unlink()
    return f"off by {error:.2g} of the result's size" if error > ALLOWED else ""


def _judge(seed):
    torch.set_num_threads(1)
    signal.alarm(CHAIN_SECONDS)  # ends a process that hangs
    with (
        tempfile.TemporaryDirectory() as os.environ["TRTVIZ_CACHE_DIR"],
        warnings.catch_warnings(action="ignore"),
    ):
        chain = chain_for(seed)
        return (fault := fault_of(chain)) and f"{chain}: {fault}"


def _work(seeds, end):
    """Each seed's fault. A crash or a CUDA error spoils a process, so those start a new one."""
    faults, worker = [], None
    while time.monotonic() < end and (seed := next(seeds, None)) is not None:
        worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            fault = worker.submit(_judge, seed).result()
        except BrokenProcessPool:
            fault = f"seed {seed}: the process crashed or hung"
            worker = None
        faults.append(fault)
        if fault:
            print(f"WRONG {fault}", flush=True)
        if worker and "CUDA" in fault:
            worker = worker.shutdown()
    return faults


def main():
    parser = argparse.ArgumentParser("python -m tests.convert.compositions", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="worker processes")
    parser.add_argument("--time-limit", type=float, default=math.inf, metavar="SECONDS")
    options = parser.parse_args()
    seeds = iter(range(options.first, options.first + options.count))
    end = time.monotonic() + options.time_limit
    with ThreadPoolExecutor(options.jobs) as threads:
        jobs = [threads.submit(_work, seeds, end) for _ in range(options.jobs)]
    faults = [fault for job in jobs for fault in job.result()]
    print(f"{len(faults)} chains ({pick_runner(SETTINGS)}): {sum(map(bool, faults))} wrong")
    return int(any(faults))


if __name__ == "__main__":
    sys.exit(main())
