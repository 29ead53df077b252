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
from compiler.convert.support.judge import judge
from compiler.device.library import load_library
from compiler.graph.lowered import LoweredModel
from compiler.lowering.driver import lower
from compiler.partition.partitioners import PARTITIONERS
from compiler.protocol.progress import silent
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from trtviz.cli.main import OBJECTS_PER_COLLECTION
from trtviz.cli.report_text import report_lines
from trtviz.session import lowering_cache
from trtviz.session.session import Session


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
        loaded = LoadedModel(model, settings)
    with step("loading"):
        program = loaded.exported_program(settings)
    with step("lowering"):
        stages = tuple(lower(program, loaded.exported.snapshot))
    with step("trying the converters"):
        verdicts = judge(program, stages[-1].snapshot, library, silent, {})
    gc.set_threshold(OBJECTS_PER_COLLECTION)  # the rest is the front's work
    with step("writing the cache"):
        key = lowering_cache.lowering_key(loaded.archive, settings)
        lowering_cache.remember(key, LoweredModel(stages, verdicts, library.title), {})
    with step("reading the cache"):
        session = Session(model, settings)
        session.lowering()
    for partitioner in PARTITIONERS:
        with step(f"the {partitioner} partitioner"):
            session.partition(settings.replace(partitioner=partitioner))
    with step("writing the report"):
        list(report_lines(session))
    print(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
