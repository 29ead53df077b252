"""What is found out about one model. Its process may die at any step."""

import gc
import json
import os
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import torch

import trtviz
from compiler.base.errors import first_line
from compiler.worker.checking import check
from tools.sweep import families


class Task(NamedTuple):
    name: str
    dynamic: bool
    precisions: tuple[str, ...]


class Record:
    """A model's row. It is written at each step, so that it shows where a process died."""

    def __init__(self, path: Path, task: Task):
        self.path, self.row = path, {"name": task.name, "dynamic": task.dynamic}

    def enter(self, step, **facts):
        self.row |= {"step": step, **facts}
        self.path.write_text(json.dumps(self.row))


def serve(pipe, target):
    """After each model, says whether this process is fit for another."""
    warnings.simplefilter("ignore")
    while True:
        row = _work(*pipe.recv(), target)
        torch.compiler.reset()
        gc.collect()
        results = [row, *(row.get(precision, {}) for precision in ("fp32", "fp16"))]
        pipe.send(row["step"] == "export" or not any("error" in result for result in results))


def _work(task, folder, target):
    os.environ["TRTVIZ_CACHE_DIR"] = str(folder / "cache")
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)
    record = Record(folder / "row", task)
    try:
        _examine(task, folder, target, record)
        record.enter("done")
    except Exception as error:
        record.enter(record.row["step"], error=first_line(error)[:400])
    return record.row


def _examine(task, folder, target, record):
    record.enter("export")
    case = families.make(task.name)
    torch.export.save(families.export(case, task.dynamic), folder / "model.pt2")
    record.enter("report")
    session = trtviz.open(folder / "model.pt2", trtviz.Settings(target=target), in_process=True)
    record.row |= _split(session.partition())
    settings = session.settings
    if task.dynamic:  # other sizes than the example's
        torch.save(case.other_inputs, folder / "other.pt")
        settings = settings.replace(inputs=str(folder / "other.pt"))
    for precision in task.precisions:
        examine_engines(session, settings.replace(precision=precision), record)
    if record.row.get("fp16", {}).get("passed") is False and torch.cuda.is_available():
        record.enter("autocast")
        record.row["autocast_error"] = _autocast_error(case)


def _split(partition):
    ops = {node.name: node.op for node in partition.snapshot.ops}
    blockers = Counter(
        f"{ops[name]} | {reason.code} | {reason.message[:110]}"
        for name, reason in partition.reasons.items()
        if reason.code != "small_block"
    )
    counts = {"engines": len(partition.engines), "in_torch": len(partition.reasons)}
    return {"nodes": len(ops), **counts, "reasons": dict(blockers)}


def examine_engines(session, settings, record):
    """What verify says is written first, so that a check that never ends does not hide it."""
    precision, start = settings.precision, time.perf_counter()
    record.enter(precision)
    try:
        record.row[precision] = found = _verified(session, settings)
        record.enter(f"the check in {precision}")
        found |= _checked(session, settings) | {"seconds": round(time.perf_counter() - start, 1)}
    except Exception as error:
        record.row.setdefault(precision, {})["error"] = first_line(error)[:400]


def _verified(session, settings):
    result = session.verify(settings)
    worst = max(result.outputs, key=lambda output: (not output.passed, output.max_abs_error))
    return {
        "passed": result.passed,
        "runner": result.runner,
        "worst": f"{worst.name}: {worst}",
        "atol": worst.atol,
        "max_error": worst.max_abs_error,
        "cause": worst.cause,
    }


def _checked(session, settings):
    """No cure is looked for, since that can take a dozen builds."""

    def refuse(spec, test, fault):
        raise check.WrongEngine(fault)

    with patch.object(check, "_cure", refuse):
        engines = session.build(settings)
    logs = [line for engine in engines for line in engine.log]
    return {
        "mended": sorted({line.rpartition(" in ")[0] for line in logs if "Built again" in line}),
        "checks": {
            "refused" if e.fault else e.check: e.message for e in engines if e.fault or e.check
        },
    }


def _autocast_error(case):
    """How far PyTorch's own fp16 is off, which tells rounding from a fault."""
    module, inputs = case.module.cuda(), [x.cuda() for x in case.inputs]
    with torch.no_grad():
        expected = module(*inputs)
        with torch.autocast("cuda", torch.float16):
            actual = module(*inputs)
    gaps = ((a.double() - b.double()).abs().nan_to_num(0) for a, b in zip(expected, actual))
    return max(float(gap.max()) for gap in gaps)
