"""An entry's status in one dtype, which sums up the outcomes of its samples."""

from collections import defaultdict

from tools.opinfo.pool import Record

DTYPES = ("fp32", "int64", "bool", "fp16", "bf16")
TITLES = {
    "whole": "Wholly in TensorRT",
    "part": "Some samples",
    "torch": "In PyTorch",
    "trivial": "Nothing to run",
    "unexportable": "Not exportable",
    "wrong": "Wrong",
}
RANKS = {"whole": 4, "trivial": 4, "part": 3, "torch": 2, "unexportable": 1, "wrong": 0}


def status_of(kinds):
    """An entry is whole if no exportable sample falls back, and at least one has an engine."""
    if "wrong" in kinds:
        return "wrong"
    if "tensorrt" in kinds:
        return "part" if "declined" in kinds else "whole"
    if "declined" in kinds:
        return "torch"
    return "trivial" if "trivial" in kinds else "unexportable"


def is_worse(status, other):
    return RANKS[status] < RANKS[other]


def statuses(runs):
    """By entry, then by dtype. A sample from any run counts."""
    kinds = defaultdict(lambda: defaultdict(set))
    for run in runs:
        for record in map(Record._make, run["records"]):
            kinds[record.name][record.dtype].add(record.kind)
    return {
        name: {dtype: status_of(seen) for dtype, seen in by_dtype.items()}
        for name, by_dtype in kinds.items()
    }
