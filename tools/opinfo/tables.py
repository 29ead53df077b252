"""A run's counts, and the page of the docs in which to look an op up."""

from collections import Counter
from pathlib import Path

from compiler.base.files import write_atomically
from tools.opinfo.pool import Record
from tools.opinfo.statuses import DTYPES, TITLES, statuses

PAGE = Path(__file__).parents[2] / "docs" / "op-table.md"
CELLS = {
    "whole": ("TensorRT", "No sample that was tried leaves a node in PyTorch."),
    "part": ("partly", "Some samples run wholly in TensorRT. Others leave a node in PyTorch."),
    "torch": ("PyTorch", "Every sample that computes something leaves a node in PyTorch."),
    "trivial": ("no work", "The result is a constant or an input, so nothing is left to run."),
    "unexportable": ("no export", "`torch.export` cannot trace, save or run the samples."),
    "wrong": ("**wrong**", "A sample gave a wrong result, or failed to build or run."),
}
INTRODUCTION = """\
# Table of ops

<!-- Written by `python -m tools.opinfo --docs`. -->

Where each PyTorch op runs, by the dtype of its input. [Ops](ops.md) says why an op stays in
PyTorch. For your own model, `trtviz report` gives the answer for each node: arguments that no
sample has can change it.

A row is an entry of OpInfo, PyTorch's database of sample calls. `F.` is `torch.nn.functional.`,
and other names are in `torch` or are methods of a tensor. A suffix, as in `div.floor_rounding`,
names a variant of the call. A cell is empty if OpInfo has no CPU sample in that dtype."""


def summary(run):
    samples = Counter(Record._make(record).dtype for record in run["records"])
    found, rows = statuses([run]).values(), []
    for dtype in filter(samples.get, DTYPES):
        counts = Counter(entry[dtype] for entry in found if dtype in entry)
        rows.append([dtype, samples[dtype], counts.total(), *(counts[key] for key in TITLES)])
    header = ["Dtype", "Samples", "Entries", *TITLES.values()]
    return f"{_method(run)}\n\n{_table(header, rows)}"


def write_page(runs):
    found = {name.replace("nn.functional.", "F."): row for name, row in statuses(runs).items()}
    rows = [
        [f"`{name}`", *(_cell(found[name].get(dtype)) for dtype in DTYPES)]
        for name in sorted(found, key=str.casefold)
    ]
    parts = [
        INTRODUCTION,
        _table(["Cell", "Meaning"], CELLS.values()),
        *dict.fromkeys(map(_method, runs)),
        _table(["Op", *DTYPES], rows),
    ]
    write_atomically(PAGE, "\n\n".join(parts) + "\n")


def _cell(status):
    return CELLS[status][0] if status else ""


def _method(run):
    cut = "" if run["finished"] else ", cut short by the time limit"
    return f"Run on: {run['runner']}; {run['versions']}; `{run['arguments'] or 'no options'}`{cut}."


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
