"""The rows of the table: what each measures, and its target."""

import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, mean, median
from typing import NamedTuple
from unittest import mock

from benchmarks.speed.generated import BLOCKER, NODES_PER_LAYER, write_model
from benchmarks.speed.keys import build_twice
from benchmarks.speed.lab import EXCLUSIONS, MODELS, Lab
from benchmarks.speed.processes import Run, own_folders, python, run
from compiler.base.text import scaled
from compiler.partition.partitioners import PARTITIONERS
from compiler.partition.split import partition
from compiler.settings.options import Settings
from trtviz.session.session import Session


class Figure(NamedTuple):
    what: str
    ours: str
    reference: str
    result: str
    target: str
    is_met: bool


class Build(NamedTuple):
    seconds: float
    cached: dict[str, bool]
    """Whether each engine came from the cache, by its nodes."""


Figures = Iterator[Figure]


def start(lab: Lab) -> Figures:
    for name, target in (("bert_base", 8), ("llama_deep", 25)):
        times = lab.tui(name)["start"][0], lab.dry_run(name)["cold"]
        yield _faster(f"Start to the exported graph, `{name}`", *times, target)


def report(lab: Lab) -> Figures:
    times = {name: (lab.report(name).seconds, lab.dry_run(name)["cold"]) for name in MODELS}
    worst = max(times, key=lambda name: times[name][0] / times[name][1])
    ours, theirs = map(geometric_mean, zip(*times.values()))
    yield _faster(f"`report`, geometric mean of {len(times)} models", ours, theirs, 1.5)
    yield _faster(f"`report`, least gain: `{worst}`", *times[worst], 1)
    yield _faster("`report`, `llama_deep`", *times["llama_deep"], 2.5)


def again(lab: Lab) -> Figures:
    def measure(name: str) -> Run:
        flags = "--exclude-op", "add", "--min-block-size", 3
        command = python("trtviz", "report", lab.model(name), *flags)
        return run(command, lab.cache_of(name))._replace(output="")

    runs = {name: lab.once(f"again {name}", partial(measure, name)) for name in MODELS}
    times = {name: (runs[name].seconds, lab.dry_run(name)["cold"]) for name in MODELS}
    worst = max(times, key=lambda name: times[name][0] / times[name][1])
    yield _faster(f"`report` again, least gain: `{worst}`", *times[worst], 10)
    if worst != "llama_deep":
        yield _faster("`report` again, `llama_deep`", *times["llama_deep"], 10)
    count = sum(measured.has_torch for measured in runs.values())
    yield Figure("`report` again, runs that import torch", str(count), "", "", "0", not count)


def keys(lab: Lab) -> Figures:
    for name, target in (("bert_base", 50), ("llama_deep", 200)):
        for partitioner in PARTITIONERS:
            times = median(lab.tui(name)[partitioner]), _changed(lab, name)["change"]
            yield _faster(f"Key press to partition, `{name}`, {partitioner}", *times, target)


def partitioners(lab: Lab) -> Figures:
    name = "llama_deep"
    theirs, settings = _changed(lab, name)["partitioner"], Settings()
    cache = mock.patch.dict(os.environ, own_folders(lab.cache_of(name)))
    with cache, Session(lab.model(name), settings) as session:
        lowering = session.lowering()

    def measure(partitioner: str) -> float:
        chosen = settings.replace(partitioner=partitioner, exclude_ops=(EXCLUSIONS[name].ours,))
        copy, began = replace(lowering), time.perf_counter()  # a copy has no wiring worked out
        partition(copy, chosen)
        return time.perf_counter() - began

    for partitioner in PARTITIONERS:
        ours = median(measure(partitioner) for _ in range(5))
        yield _faster(f"The {partitioner} partitioner alone, `{name}`", ours, theirs, 50)


def browsing(lab: Lab) -> Figures:
    for action in ("scrolling", "stepping", "searching"):
        large, small = (mean(lab.tui(name)[action]) for name in ("llama_deep", "resnet50"))
        what = f"{action.capitalize()}, `llama_deep` against `resnet50`"
        yield _at_most(what, large, small, 2, _duration)


def rebuild(lab: Lab) -> Figures:
    model, cache, node = lab.model("bert_base"), lab.empty_cache(), "scaled_dot_product_attention_6"
    flags: list[object] = ["--exclude-op", EXCLUSIONS["bert_base"].ours, "--min-block-size", 3]
    full = lab.once("build", lambda: _build(cache, model, *flags))
    second = lab.once("build again", lambda: _build(cache, model, *flags, "--exclude-node", node))
    changed = second.cached.keys() - full.cached.keys()
    built = {nodes for nodes, cached in second.cached.items() if not cached}
    what, counts = f"Rebuild, {len(full.cached)} engines", f"{len(built)} built"
    is_exact = bool(built) and built == changed
    yield Figure(f"{what}: which", counts, f"{len(changed)} changed", "", "only those", is_exact)
    waits = lab.once(
        "builds in the TUI", lambda: build_twice(model, lab.empty_cache(), flags, node)
    )
    yield _at_most(f"{what}: `b` in the TUI", waits.rebuild, waits.full, 0.25, _duration)
    yield _at_most(f"{what}: `trtviz build`", second.seconds, full.seconds, 0.25, _duration)


def memory(lab: Lab) -> Figures:
    peaks = {n: (lab.report(n).peak_bytes, lab.dry_run(n)["peak_bytes"]) for n in MODELS}
    worst = max(peaks, key=lambda name: peaks[name][0] / peaks[name][1])
    yield _at_most(f"Peak memory of `report`, least gain: `{worst}`", *peaks[worst], 1, _size)


def heavy(lab: Lab) -> Figures:
    path = write_model(lab.scratch / "heavy.pt2", layers=32, width=4096)
    peak, size = run(python("trtviz", "report", path), lab.empty_cache()).peak_bytes, path.stat()
    path.unlink()
    yield _at_most(
        "Peak memory of `report` against the file's size", peak, size.st_size, 0.5, _size
    )


def scaling(lab: Lab) -> Figures:
    small = lab.once("10,000 nodes", lambda: _steps(lab, 10_000, repeats=3))
    large = lab.once("100,000 nodes", lambda: _steps(lab, 100_000, repeats=1))
    for index, (measure, unit) in enumerate((("time", _duration), ("memory", _size))):
        pairs = {step: (large[step][index], small[step][index]) for step in small}
        what = f"100,000 nodes against 10,000, {measure}"
        yield _at_most(f"{what} of `report`", *pairs.pop("report"), 13, unit)
        worst = max(pairs, key=lambda step: pairs[step][0] / pairs[step][1])
        yield _at_most(f"{what}, worst step: {worst}", *pairs[worst], 13, unit)


ROWS: dict[str, Callable[[Lab], Figures]] = {
    row.__name__: row
    for row in (start, report, again, keys, partitioners, browsing, rebuild, memory, heavy, scaling)
}
NEED_CHANGES = {"keys", "partitioners"}


def _changed(lab: Lab, name: str) -> dict[str, float]:
    figures = lab.dry_run(name)
    if figures["engines"] < 2:  # it says nothing of an exclusion that matches no node
        raise RuntimeError(f"Torch-TensorRT did not exclude {EXCLUSIONS[name].theirs} in {name}.")
    return figures


def _build(cache: Path, *arguments: object) -> Build:
    built = run(python("trtviz", "build", *arguments, "--json"), cache)
    blocks = json.loads(run(python("trtviz", "report", *arguments, "--json"), cache).output)
    nodes = {block["name"]: " ".join(block["nodes"]) for block in blocks["blocks"]}
    engines = json.loads(built.output)["engines"]
    return Build(built.seconds, {nodes[engine["block"]]: engine["cached"] for engine in engines})


def _steps(lab: Lab, nodes: int, repeats: int) -> dict[str, list[float]]:
    """The median time and memory of each step, and of the whole command."""
    path = write_model(lab.scratch / f"{nodes}.pt2", nodes // NODES_PER_LAYER, width=8)
    whole = run(python("trtviz", "report", path, "--exclude-op", BLOCKER), lab.empty_cache())
    command = python("benchmarks.speed.steps", path)
    runs = [json.loads(run(command, lab.empty_cache()).output) for _ in range(repeats)]
    steps = {step: list(map(median, zip(*(r[step] for r in runs)))) for step in runs[0]}
    return {"report": [whole.seconds, whole.peak_bytes], **steps}


def _faster(what: str, ours: float, theirs: float, target: float) -> Figure:
    gain = theirs / ours
    texts = _duration(ours), _duration(theirs), f"{gain:,.1f}× faster", f"{target:g}×"
    return Figure(what, *texts, gain >= target)


def _at_most(
    what: str, ours: float, reference: float, limit: float, unit: Callable[[float], str]
) -> Figure:
    ratio = ours / reference
    return Figure(
        what, unit(ours), unit(reference), f"{ratio:.2f}×", f"≤ {limit:g}×", ratio <= limit
    )


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1e3:.0f} ms"


def _size(count: float) -> str:
    return scaled(int(count), "B")
