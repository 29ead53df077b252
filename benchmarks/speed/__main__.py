"""Measures the rows, and prints the table for docs/figures.md. Run it on an idle machine."""

import argparse
import json
import os
import platform
import re
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.speed.lab import Lab
from benchmarks.speed.rows import NEED_CHANGES, ROWS, Figure

HEADER = "| What | trtviz | Against | Result | Target | Met |\n" + "| --- " * 6 + "|"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    text = "where the zoo's .pt2 files are kept; missing ones are exported (3.5 GB in all)"
    parser.add_argument("--models", type=Path, metavar="DIR", help=text)
    rows = list(ROWS)
    parser.add_argument(
        "--only", nargs="+", choices=rows, default=rows, metavar="ROW", help=", ".join(rows)
    )
    parser.add_argument("--json", action="store_true", help="print every measurement as JSON")
    return parser.parse_args()


def machine() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{os.cpu_count()} cores of {found[1] if found else platform.machine()}, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, first load {os.getloadavg()[0]:.1f}; "
        f"Python {platform.python_version()}, torch {version('torch')}"
    )


def table_row(figure: Figure) -> str:
    return f"| {' | '.join(figure[:-1])} | {'yes' if figure.is_met else '**no**'} |"


def main() -> None:
    arguments, about, start = parse_arguments(), machine(), time.perf_counter()
    with tempfile.TemporaryDirectory(prefix="trtviz-speed-") as folder:
        with_changes = not NEED_CHANGES.isdisjoint(arguments.only)
        lab = Lab(arguments.models or Path(folder, "zoo"), Path(folder), with_changes)
        lab.warm_up()
        figures = [figure for name in arguments.only for figure in ROWS[name](lab)]
    seconds = round(time.perf_counter() - start)
    table = "\n".join([HEADER, *map(table_row, figures)])
    if arguments.json:
        measured = {k: v._asdict() if hasattr(v, "_asdict") else v for k, v in lab.measured.items()}
        summary = {"machine": about, "seconds": seconds, "table": table}
        print(json.dumps(summary | {"figures": [f._asdict() for f in figures], "runs": measured}))
    else:
        print(f"{table}\n\n{about}. The run took {seconds} s.")


if __name__ == "__main__":
    main()
