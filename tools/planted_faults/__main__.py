"""Plant seeded faults in zoo models, bisect each, and print a table of what was found.

python -m tools.planted_faults --models DIR --jobs 16
"""

import argparse
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy

from compiler.base.errors import TrtvizError
from compiler.settings.options import Settings
from tools.planted_faults.faults import write_plugin
from trtviz.bisection import bisect, node_errors
from trtviz.cli.call import json_text
from trtviz.session.session import Session

MODELS = ("unet_small", "mobilenet_v2", "resnet50", "convnext_tiny", "segformer_b0", "lstm_tagger")
SMALL = MODELS[:2]
HANG_SECONDS = 20
DRAWS = 100
"""ConvNeXt starts with a layer scale of 1e-6, so most of its nodes never reach the outputs."""
FP16 = {"precision": "fp16", "max_output_threshold": math.inf}
FP16_MAX = 65504


class Kind(NamedTuple):
    title: str
    fault: str | None
    models: tuple[str, ...]


KINDS = {
    "hang": Kind("The builder's process hangs", "hang", SMALL),
    # Not resnet50: its overflow runs on for a hundred nodes, each of which costs the cure a trial.
    "overflow": Kind("Scaled weights overflow fp16", "accuracy", MODELS[:1] * 2 + MODELS[3:5]),
    "crash": Kind("The builder's process segfaults", "crash", MODELS[:4]),
    "pair": Kind("Two nodes in one engine are refused", "build", MODELS[:3]),
    "wrong_pair": Kind("Two nodes in one engine are wrong", "accuracy", SMALL),
    "sometimes": Kind("NaN in one build of two", "accuracy", MODELS[:1] * 2),
    "wrong": Kind("A converter is wrong, but finite", "accuracy", (*MODELS, MODELS[0])),
    "nan": Kind("A converter gives NaN", "accuracy", MODELS[:5]),
    "build": Kind("The builder refuses a layer", "build", MODELS[:5]),
    "run": Kind("An engine fails to run", "run", MODELS[:4]),
    "convert": Kind("A converter raises", "convert", MODELS[1:]),
    "pass": Kind("A pass changes a result", "accuracy", MODELS[:5]),
    "healthy": Kind("Healthy, fp32", None, MODELS),
    "healthy_fp16": Kind("Healthy, fp16", None, (MODELS[0], *MODELS[2:])),
}


class Case(NamedTuple):
    kind: str
    model: str
    seed: int


class Planted(NamedTuple):
    path: Path
    settings: Settings
    culprits: list[str]


def cases():
    listed = [(kind, model) for kind, details in KINDS.items() for model in details.models]
    return [Case(kind, model, seed) for seed, (kind, model) in enumerate(listed)]


def sites(session):
    """The nodes in engines that compute one floating-point tensor."""
    partition, verdicts = session.partition(), session.lowering().verdicts
    return [
        node
        for node in partition.snapshot.ops
        if node.name not in partition.reasons
        and verdicts[node.name].computes
        and node.value.dtype.startswith("float")
    ]


def plant(case, session, draw, folder):
    kind, settings = case.kind, session.settings
    if kind.startswith("healthy"):
        return Planted(session.path, settings.replace(**FP16 if "fp16" in kind else {}), [])
    if kind == "overflow":
        return overflowing(session, draw, folder)
    nodes = sites(session)
    chosen = [nodes[i] for i in sorted(draw.sample(range(len(nodes)), 1 + ("pair" in kind)))]
    places = [word for node in chosen for word in (node.op, node.name)]
    call = {
        "pair": ("plant_pair", "build", *places),
        "wrong_pair": ("plant_pair", "wrong", *places),
        "sometimes": ("plant_sometimes", "nan", *places, case.seed),
        "pass": ("plant_pass", *places),
    }.get(kind, ("plant", kind, *places))
    settings = settings.replace(imports=write_plugin(folder / "fault.py", call))
    if kind == "hang":
        settings = settings.replace(build_timeout=HANG_SECONDS)
    return Planted(session.path, settings, [node.name for node in chosen])


def overflowing(session, draw, folder):
    """A copy of the model in which one layer's largest result is twice what fp16 holds."""
    session.settings = session.settings.replace(**FP16)
    graph, stored = session.exported.snapshot, session.exported.weights
    node, layer = draw.choice(
        [
            (node, graph[name])
            for node in sites(session)
            for name in node.origin.nodes
            if graph[name].short_op == node.short_op and node.short_op in ("conv2d", "linear")
        ]
    )
    span = node_errors(session).nodes[node.name].expected
    factor = 2 * FP16_MAX / max(-span.low, span.high)
    weights = [graph[name] for name in layer.inputs if graph[name].kind == "weight"]
    members = tuple(f"/{stored[weight.args[0]].member}" for weight in weights)
    path = folder / session.path.name
    with zipfile.ZipFile(session.path) as source, zipfile.ZipFile(path, "w") as copy:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith(members):
                content = (numpy.frombuffer(content, "float32") * numpy.float32(factor)).tobytes()
            copy.writestr(name, content)
    return Planted(path, session.settings, [node.name])


def is_dormant(case, planted):
    """A wrong value that never reaches the outputs is no fault. ``verify`` decides, not bisect."""
    if case.kind not in ("wrong", "wrong_pair", "nan", "pass", "overflow"):
        return False
    with Session(planted.path, planted.settings) as session:
        return session.verify().passed


def run_case(case, models, runner):
    draw, row = random.Random(case.seed), {**case._asdict(), "exact": False}
    with tempfile.TemporaryDirectory(prefix="trtviz-planted-") as folder:
        try:
            for row["dormant"] in range(DRAWS):
                with Session(models / f"{case.model}.pt2", Settings(runner=runner)) as session:
                    planted = plant(case, session, draw, Path(folder))
                if not is_dormant(case, planted):
                    break
            row |= measure(case, planted)
        except TrtvizError as error:
            row["error"] = str(error)
    print(json_text(row), file=sys.stderr, flush=True)
    return row


def measure(case, planted):
    with Session(planted.path, planted.settings) as session:
        start, result = time.perf_counter(), bisect(session, jobs=1)
        nodes = session.partition().summary.nodes
    found = result.fault, [c.name for c in result.culprits], result.pass_name, result.intermittent
    wanted = KINDS[case.kind].fault, planted.culprits, "planted" if case.kind == "pass" else None
    return {
        "exact": found == (*wanted, case.kind == "sometimes"),
        "planted": planted.culprits,
        "nodes": nodes,
        "bound": math.floor(2 * math.log2(nodes) + 6),
        "seconds": round(time.perf_counter() - start, 1),
        **result.data(),
    }


def table(rows):
    yield "| Fault | Cases | Named exactly | Cured | Nodes | Trials | Bound | Cure's trials |"
    yield "| --- | --: | --: | --: | --: | --: | --: | --: |"
    for kind, details in KINDS.items():
        if not (found := [row for row in rows if row["kind"] == kind]):
            continue
        cured = sum(row.get("fix_verified", False) for row in found) if details.fault else ""
        spans = [_span(found, key) for key in ("nodes", "trials", "bound", "cure_trials")]
        if kind in ("pair", "wrong_pair", "sometimes"):
            spans[2] = ""  # the bound is for one culprit that repeats
        cells = (details.title, len(found), sum(row["exact"] for row in found), cured, *spans)
        yield f"| {' | '.join(map(str, cells))} |"
    faulty = [row for row in rows if KINDS[row["kind"]].fault]
    healthy = [row for row in rows if not KINDS[row["kind"]].fault]
    seconds = statistics.median(row.get("seconds", math.inf) for row in rows)
    yield ""
    yield (
        f"{sum(row['exact'] for row in faulty)} of {len(faulty)} faults were named exactly, and "
        f"{sum(not row['exact'] for row in healthy)} of {len(healthy)} healthy models were blamed. "
        f"{sum(row['dormant'] for row in rows)} draws did not reach the outputs, and were drawn "
        f"again. The median search took {seconds:.0f} s."
    )


def _span(rows, key):
    values = sorted({row[key] for row in rows if key in row})
    return "–".join(map(str, dict.fromkeys(values[:1] + values[-1:])))


def sample(chosen, count):
    """One of each kind, then a second of each, and so on."""
    rank = {case: [c for c in chosen if c.kind == case.kind].index(case) for case in chosen}
    return sorted(sorted(chosen, key=rank.get)[:count], key=chosen.index)


def main():
    parser = argparse.ArgumentParser(
        "python -m tools.planted_faults", description=__doc__.splitlines()[0]
    )
    parser.add_argument("--models", type=Path, metavar="DIR", help="keep the exported files here")
    parser.add_argument("--jobs", type=int, default=1, help="cases at once, each on one core")
    parser.add_argument("--sample", type=int, metavar="N", help="only N cases, spread over kinds")
    parser.add_argument("--only", nargs="+", default=(), help="only these kinds, or these models")
    parser.add_argument("--runner", choices=("emulator", "gpu"), default="emulator")
    parser.add_argument("--json", action="store_true", help="print every case, and the table")
    arguments = parser.parse_args()
    scratch = Path(tempfile.mkdtemp(prefix="trtviz-planted-"))
    os.environ |= {"TRTVIZ_CACHE_DIR": str(scratch / "cache"), "OMP_NUM_THREADS": "1"}
    kinds, names = (set(arguments.only) & set(known) or set(known) for known in (KINDS, MODELS))
    chosen = sample([c for c in cases() if c.kind in kinds and c.model in names], arguments.sample)
    models = arguments.models or scratch
    try:
        if missing := {c.model for c in chosen if not (models / f"{c.model}.pt2").exists()}:
            command = [sys.executable, "-m", "tools.zoo", models, *missing]
            subprocess.run(command, check=True, stdout=sys.stderr)
        with ThreadPoolExecutor(arguments.jobs) as pool:
            rows = list(pool.map(lambda case: run_case(case, models, arguments.runner), chosen))
    finally:
        shutil.rmtree(scratch)
    text = "\n".join(table(rows))
    data = {"runner": arguments.runner, "cases": rows, "table": text}
    print(json_text(data) if arguments.json else text)
    return int(not all(row["exact"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
