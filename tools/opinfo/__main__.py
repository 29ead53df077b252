"""Runs PyTorch's OpInfo samples through the compiler, and counts where each entry runs."""

import argparse
import json
import math
import sys
from pathlib import Path

from compiler.base.cores import usable_cores
from compiler.base.files import write_atomically
from tools.opinfo import pins, tables
from tools.opinfo.pool import Pool
from tools.opinfo.statuses import DTYPES, statuses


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
    add("--jobs", type=int, default=usable_cores(), help="worker processes")
    add("--samples", type=int, default=math.inf, help="samples per entry and dtype; default all")
    add("--dtypes", type=_words, default=list(DTYPES), help=f"some of {','.join(DTYPES)}")
    add("--only", type=_words, default=[], metavar="NAMES", help="these entries, with commas")
    add("--runner", choices=("auto", "gpu", "emulator"), default="auto")
    add("--no-build", dest="build", action="store_false", help="on the emulator, skip the builder")
    add("--time-limit", type=float, default=math.inf, metavar="SECONDS")
    add("--json", type=Path, metavar="FILE", help="save every sample's outcome")
    add("--from", dest="saved", type=Path, nargs="+", metavar="FILE", help="use these saved runs")
    add("--docs", action="store_true", help="write docs/op-table.md")
    add("--pin", action="store_true", help=f"pin the statuses; needs --samples {pins.SAMPLES}")
    add("--verbose", action="store_true", help="show what the workers print")
    return parser


def _arguments(options):
    """The options that decide what was tried."""
    words = [] if options.samples == math.inf else [f"--samples {options.samples}"]
    words += [f"--only {','.join(options.only)}"] if options.only else []
    return " ".join(words if options.build else [*words, "--no-build"])


def _options(argv):
    parser = _parser()
    options = parser.parse_args(argv)
    if not set(options.dtypes) <= set(DTYPES) or min(options.jobs, options.samples) < 1:
        parser.error(f"--dtypes takes {', '.join(DTYPES)}; --jobs and --samples, at least 1")
    if options.docs and (options.only or set(options.dtypes) != set(DTYPES)):
        parser.error("--docs rewrites the whole table, so it cannot go with --only or --dtypes")
    if options.pin and not options.saved and options.samples != pins.SAMPLES:
        parser.error(f"--pin needs --samples {pins.SAMPLES}, which is what the tests run")
    return options


def _runs(options):
    if options.saved:
        return [json.loads(path.read_text()) for path in options.saved]
    run = run_samples(options, _arguments(options))
    if options.json:
        write_atomically(options.json, json.dumps(run))
    return [run]


def main(argv=None):
    options = _options(argv)
    runs = _runs(options)
    print("\n\n".join(map(tables.summary, runs)))
    if options.docs:
        tables.write_page(runs)
    if options.pin:
        if not all(map(pins.has_pinned_samples, runs)):
            raise SystemExit(f"Only a finished run with --samples {pins.SAMPLES} can be pinned.")
        for run in runs:
            pins.pin(run)
    losses = [loss for run in runs for loss in pins.losses(run)]
    for loss in losses:
        print(f"WORSE {loss}")
    is_wrong = any("wrong" in entry.values() for entry in statuses(runs).values())
    return int(is_wrong or bool(losses))


if __name__ == "__main__":
    sys.exit(main())
