"""Each step of ``report`` in one process. Run as ``MODEL``; prints one JSON object.

A step's memory is how far the process's peak has risen since the imports, by the step's end.
"""

import gc
import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.speed.generated import BLOCKER
from benchmarks.speed.processes import peak_bytes
from compiler.convert.support import judge
from compiler.engine.library import load_library
from compiler.graph.analysis import Analysis
from compiler.lowering.driver import lower
from compiler.partition.slots import PARTITIONERS
from compiler.progress import silent
from compiler.settings import Settings
from compiler.workbench import Workbench
from trtviz import analyses
from trtviz.cli.main import OBJECTS_PER_COLLECTION
from trtviz.cli.report_text import report_lines
from trtviz.session import Session


def main(model: Path) -> None:
    settings, library, figures = Settings(exclude_ops=(BLOCKER,)), load_library(), {}
    library.new_definition()
    gc.freeze()  # as the worker does
    imported = peak_bytes()

    @contextmanager
    def step(name: str) -> Iterator[None]:
        gc.collect()  # or a step would pay for looking through the objects of the one before
        start = time.perf_counter()
        yield
        figures[name] = time.perf_counter() - start, peak_bytes() - imported

    with step("reading"):
        bench = Workbench(model, settings)
    with step("loading"):
        program = bench.exported_program(settings)
    with step("lowering"):
        stages = tuple(lower(program, bench.exported.snapshot))
    with step("trying the converters"):
        verdicts = judge(program, stages[-1].snapshot, library, silent, {})
    gc.set_threshold(OBJECTS_PER_COLLECTION)  # the rest is the front's work
    with step("writing the cache"):
        key = analyses.analysis_key(bench.archive, settings)
        analyses.remember(key, Analysis(stages, verdicts, library.title), {})
    with step("reading the cache"):
        session = Session(model, settings)
        session.analysis()
    for partitioner in PARTITIONERS:
        with step(f"the {partitioner} partitioner"):
            session.partition(settings.replace(partitioner=partitioner))
    with step("writing the report"):
        list(report_lines(session))
    print(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
