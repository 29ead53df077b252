"""Times each conversion that does more work than its op, against leaving that op in PyTorch.

The op stands between layers that convert, so the time in PyTorch includes the split of the engine.
Where "By default" is not the quicker way, correct the bounds in compiler/convert/extra_work.py,
or for attention, the figures in compiler/convert/attention_cost.py.
"""

import argparse
import importlib.util
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial

import torch
from torch.nn import functional

from compiler.base.errors import TrtvizError
from compiler.device.gpus import pick_runner
from compiler.runtime.stopwatch import measure
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.loaded_model import LoadedModel
from tools.exporting import export
from tools.op_cases import Model

SECONDS = 0.2


def between_layers(function, **buffers):
    return Model(lambda m, x, *others: function(m, x.tanh(), *others).sigmoid(), **buffers)


def experts(rows, count, depth, width):
    ends = torch.randint(count, (rows,)).bincount(minlength=count).cumsum(0).int()
    matrices = (torch.randn(count, width, depth) / depth**0.5).bfloat16()
    model = between_layers(lambda m, x, e: functional.grouped_mm(x, m.w.mT, offs=e), w=matrices)
    return model, torch.randn(rows, depth).bfloat16(), ends


def edges(nodes, count, width):
    model = between_layers(lambda m, x, to, y: x.index_add(0, to, y))
    updates = torch.randn(count, width)
    return model, torch.randn(nodes, width), torch.randint(nodes, (count,)), updates


def elements(places, count, width):
    model = between_layers(lambda m, x, to, y: x.scatter_add(0, to, y))
    index = torch.randint(places, (count, width))
    return model, torch.randn(places, width), index, torch.randn(count, width)


def bags(count, ids, width):
    model = between_layers(lambda m, x, ids, starts: functional.embedding_bag(ids, x, starts))
    starts = torch.arange(count) * (ids // count)
    return model, torch.randn(1000, width), torch.randint(1000, (ids,)), starts


def sorting(lines, length):
    return between_layers(lambda m, x: x.sort().values), torch.randn(lines, length)


def inverses(batch, order):
    matrices = torch.eye(order) * 3 + torch.randn(batch, order, order) / order
    return between_layers(lambda m, x: x.inverse()), matrices


def regions(ratio, count, channels, side):
    from torchvision.ops import roi_align

    corners = torch.rand(count, 2) * side / 2
    boxes = torch.cat(
        [torch.zeros(count, 1), corners, corners + torch.rand(count, 2) * side / 2], 1
    )
    model = between_layers(lambda m, x, boxes: roi_align(x, boxes, 7, 1.0, ratio))
    return model, torch.randn(1, channels, side, side), boxes


def transforms(lines, points):
    return between_layers(lambda m, x: torch.fft.rfft(x).abs()), torch.randn(lines, points)


def spectrograms(samples, points, hop):
    def run(m, x):
        return torch.stft(x, points, hop, window=m.window, return_complex=True).abs()

    return between_layers(run, window=torch.hann_window(points)), torch.randn(1, samples)


def selected_rows(rows, width):
    def run(m, x):
        x = x.clone()
        x[x[:, 0] > 0.9] = functional.linear(x[x[:, 0] > 0.9], m.w)
        return x

    return between_layers(run, w=torch.randn(width, width) / width**0.5), torch.randn(rows, width)


def decoding(keys, batch, heads, groups, width=64, layers=8):
    """It has several layers, since Python's own time would hide that of one."""

    def run(m, x, position):
        mask = torch.arange(keys, device=x.device) <= position[:, None]
        for layer in range(layers):
            caches = [getattr(m, f"{kind}{layer}") for kind in "kv"]
            for cache in caches:
                cache.index_copy_(2, position, x[:, :groups])
            x = functional.scaled_dot_product_attention(x, *caches, mask, enable_gqa=True).tanh()
        return x

    names = (f"{kind}{layer}" for kind in "kv" for layer in range(layers))
    caches = {name: torch.randn(batch, groups, keys, width).half() for name in names}
    query = torch.randn(batch, heads, 1, width).half()
    return between_layers(run, **caches), query, torch.tensor([keys - 1])


DECODING = [
    (256, 1, 32, 8),
    (512, 1, 32, 8),
    (1024, 1, 32, 8),
    (4096, 1, 32, 32),
    (512, 16, 32, 8),
    (1024, 16, 32, 32),
    (4096, 16, 32, 8),
]
EXPERTS = [(16, 8, 256, 512), (512, 8, 512, 1024), (4096, 8, 1024, 2048), (8, 128, 512, 768)]
REAL_EXPERTS = [(8, 128, 2048, 1536), (1024, 128, 2048, 1536), (16, 8, 4096, 14336)]
REGIONS = [(10, 32, 32), (100, 256, 50), (1000, 256, 200)]
SPECTROGRAMS = [
    (16_000, 400, 160),
    (480_000, 400, 160),
    (220_500, 1024, 256),
    (441_000, 4096, 1024),
]
KINDS = {
    "experts": (experts, "rows, experts, depth, width", EXPERTS + REAL_EXPERTS),
    "edges": (edges, "nodes, edges, width", [(n, 4 * n, 64) for n in (100, 2500, 10_000, 50_000)]),
    "elements": (elements, "places, updates, width", [(n, n, 16) for n in (250, 1000, 4000)]),
    "bags": (bags, "bags, ids, width", [(n, 40 * n, 64) for n in (16, 256, 1024, 4096)]),
    "sort": (sorting, "lines, length", [(1, 4096), (1, 50_257), (16, 16_384), (1, 250_000)]),
    "inverse": (inverses, "batch, order", [(4, 3), (4, 8), (4, 16), (10_000, 4)]),
    "fft": (transforms, "lines, points", [(64, 64), (4096, 256), (16, 2048), (16, 4096)]),
    "stft": (spectrograms, "samples, points, hop", SPECTROGRAMS),
    "selection": (selected_rows, "rows, width", [(256, 256), (4096, 1024), (16_384, 2048)]),
    "roi_align": (partial(regions, 2), "boxes, channels, side", REGIONS),
    "adaptive_roi_align": (partial(regions, 0), "boxes, channels, side", REGIONS),
    "attention": (decoding, "keys, batch, heads, groups", DECODING),
}


def milliseconds(loaded, settings, inputs, turn):
    runner = pick_runner(settings)
    given = [x.cuda() for x in inputs] if runner == "gpu" else inputs
    try:
        module = assemble(loaded, loaded.partition(settings), runner)
        if runner != "gpu":
            module(*given)
            return "ran"
        with turn:
            return f"{measure(lambda: module.run(given), SECONDS).median:.3f}"
    except (TrtvizError, torch.OutOfMemoryError) as error:
        return f"failed: {str(error).splitlines()[0][:80]}"


def compare(model, inputs, runner, turn):
    """Where the op runs by default, its time in the engine, and its time in PyTorch."""
    default = Settings(min_block_size=1, runner=runner)
    loaded = LoadedModel(export(model, *inputs), default)
    ways = (default.replace(max_extra_work=scale) for scale in (math.inf, 0))
    choice = "PyTorch" if loaded.partition(default).reasons else "engine"
    return choice, *(milliseconds(loaded, settings, inputs, turn) for settings in ways)


def row(runner, turn, case):
    kind, sizes = case
    if "roi_align" in kind and not importlib.util.find_spec("torchvision"):
        return f"| {kind} | needs torchvision | | | |"
    torch.set_num_threads(1)
    torch.manual_seed(0)
    make, names, _ = KINDS[kind]
    model, *inputs = make(*sizes)
    return f"| {kind} | {names} = {sizes} | {' | '.join(compare(model, inputs, runner, turn))} |"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.break_even", description=__doc__)
    parser.add_argument("--kinds", nargs="+", default=list(KINDS), choices=KINDS)
    parser.add_argument(
        "--smoke", action="store_true", help="run each kind's first size on the emulator, untimed"
    )
    parser.add_argument("--jobs", type=int, default=1, help="they take turns at being timed")
    options = parser.parse_args()
    if not (options.smoke or torch.cuda.is_available()):
        parser.error("timing needs a GPU. Pass --smoke to try the cases without one.")
    print(
        "| Kind | Sizes | By default | In the engine, ms | In PyTorch, ms |\n" + "| --- " * 5 + "|"
    )
    count, runner = (1, "emulator") if options.smoke else (None, "gpu")
    cases = [(kind, sizes) for kind in options.kinds for sizes in KINDS[kind][2][:count]]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(options.jobs, context) as pool:
        row_of = partial(row, runner, manager.Lock())
        for done in as_completed([pool.submit(row_of, case) for case in cases]):
            print(done.exception() or done.result(), flush=True)


if __name__ == "__main__":
    main()
