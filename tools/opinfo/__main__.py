"""Runs PyTorch's OpInfo samples through the compiler, and writes the table of supported ops."""

import argparse
import json
import math
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

from compiler.base.files import write_atomically
from tools.opinfo.pool import Pool, Record

DOCS = Path(__file__).parents[2] / "docs" / "ops.md"
MARKER = "<!-- What follows is written by tools.opinfo.__main__. -->"
DTYPES = ("fp32", "int64", "bool", "fp16", "bf16")
STATUSES = {
    "whole": "Wholly in TensorRT",
    "part": "Some samples",
    "torch": "In PyTorch",
    "trivial": "Nothing to run",
    "unexportable": "Not exportable",
    "wrong": "Wrong",
}


def status_of(kinds):
    """An entry is whole if no exportable sample falls back, and at least one has an engine."""
    if "wrong" in kinds:
        return "wrong"
    if "tensorrt" in kinds:
        return "part" if "declined" in kinds else "whole"
    if "declined" in kinds:
        return "torch"
    return "trivial" if "trivial" in kinds else "unexportable"


def statuses(run):
    """By dtype, then by entry."""
    kinds = defaultdict(lambda: defaultdict(set))
    for record in map(Record._make, run["records"]):
        kinds[record.dtype][record.name].add(record.kind)
    return {
        dtype: {name: status_of(seen) for name, seen in kinds[dtype].items()}
        for dtype in DTYPES
        if dtype in kinds
    }


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def summary(run):
    samples, rows = Counter(record[1] for record in run["records"]), []
    for dtype, entries in statuses(run).items():
        counts = Counter(entries.values())
        rows.append([dtype, samples[dtype], len(entries), *(counts[key] for key in STATUSES)])
    title = f"{run['runner']}; {run['versions']}; `{run['arguments'] or 'no options'}`"
    cut = "" if run["finished"] else ", cut short by the time limit"
    return f"Run on: {title}{cut}.\n\n" + _table(
        ["Dtype", "Samples", "Entries", *STATUSES.values()], rows
    )


def entry_table(runs):
    """Entries with the same support share a row. A sample from any run counts."""
    found = statuses({"records": [record for run in runs for record in run["records"]]})
    groups = defaultdict(list)
    for name in sorted({name for entries in found.values() for name in entries}):
        key = tuple(
            ", ".join(dtype for dtype in found if found[dtype].get(name) == status)
            for status in ("whole", "part", "wrong")
        )
        if any(key) or any(entries.get(name) == "torch" for entries in found.values()):
            groups[key].append(f"`{name.replace('nn.functional.', 'F.')}`")
    rows = []
    for key, names in sorted(groups.items(), key=lambda g: -len(g[0][0])):
        whole, part, wrong = key
        notes = [whole, part and f"some samples in {part}", wrong and f"**wrong in {wrong}**"]
        rows.append(["; ".join(filter(None, notes)) or "none: runs in PyTorch", " ".join(names)])
    return _table(["In TensorRT", "OpInfo entries"], rows)


def write_docs(runs, path=DOCS):
    prose = path.read_text().partition(MARKER)[0]
    parts = [MARKER, "## Results", *map(summary, runs), "## Supported ops", entry_table(runs)]
    write_atomically(path, prose + "\n\n".join(parts) + "\n")


def run_samples(options, arguments):
    pool, records = Pool(options), []
    for record in pool.records():
        records.append(record)
        if record.kind == "wrong":
            place = f"{record.name} {record.dtype} #{record.index}"
            print(f"WRONG {place} ({record.sample}): {record.detail}", flush=True)
    if pool.setup is None:
        raise SystemExit("The time limit passed before any worker had started.")
    finished = bool(pool.is_finished)
    return {**pool.setup, "arguments": arguments, "finished": finished, "records": sorted(records)}


def _words(text):
    return text.replace(",", " ").split()


def _parser():
    parser = argparse.ArgumentParser("python -m tools.opinfo", description=__doc__)
    add = parser.add_argument
    add("--jobs", type=int, default=os.cpu_count(), help="worker processes")
    add("--samples", type=int, default=math.inf, help="samples per entry and dtype; default all")
    add("--dtypes", type=_words, default=list(DTYPES), help=f"some of {','.join(DTYPES)}")
    add("--only", type=_words, default=[], metavar="NAMES", help="these entries, with commas")
    add("--runner", choices=("auto", "gpu", "emulator"), default="auto")
    add("--no-build", dest="build", action="store_false", help="on the emulator, skip the builder")
    add("--time-limit", type=float, default=math.inf, metavar="SECONDS")
    add("--json", type=Path, metavar="FILE", help="save every sample's outcome")
    add("--docs", action="store_true", help="write this run's results into docs/ops.md")
    add("--docs-from", type=Path, nargs="+", metavar="FILE", help="the same from saved runs")
    add("--verbose", action="store_true", help="show what the workers print")
    return parser


def _arguments(options):
    """The options that decide what was tried."""
    words = [] if options.samples == math.inf else [f"--samples {options.samples}"]
    words += [f"--only {','.join(options.only)}"] if options.only else []
    return " ".join(words if options.build else [*words, "--no-build"])


def main(argv=None):
    parser = _parser()
    options = parser.parse_args(argv)
    if not set(options.dtypes) <= set(DTYPES) or min(options.jobs, options.samples) < 1:
        parser.error(f"--dtypes takes {', '.join(DTYPES)}; --jobs and --samples, at least 1")
    if options.docs_from:
        write_docs([json.loads(path.read_text()) for path in options.docs_from])
        return 0
    run = run_samples(options, _arguments(options))
    print(summary(run))
    if options.json:
        write_atomically(options.json, json.dumps(run))
    if options.docs:
        write_docs([run])
    return int(any(record.kind == "wrong" for record in run["records"]))


if __name__ == "__main__":
    sys.exit(main())
