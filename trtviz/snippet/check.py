"""Running a script as a dry run, and holding the result against ``--target torch-tensorrt``."""

import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from compiler.base.errors import CheckFailed, InputError
from compiler.base.text import listed, plural
from compiler.graph.stopped import PassFailed, failure_sentence
from compiler.partition.result import Partition
from compiler.protocol import requests
from compiler.protocol.progress import Progress, silent
from compiler.settings.options import Settings
from trtviz.session.session import Session
from trtviz.snippet.inputs import DEVICE_LINES, SMALLEST_TRACED, dynamic_shapes
from trtviz.snippet.script import HEADER, Script

Shapes = Mapping[str, Mapping[str, Sequence[int]]]


class SnippetCheck(NamedTuple):
    status: Literal["agrees", "differs", "fails", "not_run"]
    message: str


def check_script(session: Session, script: Script, progress: Progress = silent) -> SnippetCheck:
    """torch's loader can run code from a file, so without trust it is given a cleaned copy."""
    settings = script.settings
    if importlib.util.find_spec("torch_tensorrt") is None:
        return SnippetCheck("not_run", "No dry run was made: Torch-TensorRT is not installed.")
    # The worker has made the user's imports, and names the device itself.
    lines = [*HEADER, *(script.loading if settings.trust else ()), *script.compiling]
    lines.remove(DEVICE_LINES[0])
    try:
        ran = session.run(requests.DryRunScript("\n".join(lines)), progress, settings)
    except InputError as error:
        return SnippetCheck("not_run", f"No dry run was made. {error}")
    except CheckFailed as error:
        cause = _failed_pass(session, settings, progress) or str(error)
        return SnippetCheck("fails", f"The script's dry run fails. {cause}")
    try:
        shown = session.partition(settings, progress)
    except CheckFailed as error:
        return SnippetCheck("differs", f"The script's dry run passes, but here: {error}")
    wanted = dynamic_shapes(session, settings)
    if found := [*_other_engines(ran.engines, shown), *_other_shapes(ran.shapes, wanted)]:
        text = f"The script's dry run differs from --target torch-tensorrt: {'; '.join(found)}."
        return SnippetCheck("differs", text)
    count = plural(sum(map(len, ran.engines)), "node")
    copy = (
        "" if settings.trust else " It ran on a cleaned copy of the file; --trust loads the file."
    )
    return SnippetCheck(
        "agrees",
        f"The script's dry run agrees with --target torch-tensorrt: "
        f"{plural(len(ran.engines), 'engine')}, with the same {count}.{copy}",
    )


def _failed_pass(session: Session, settings: Settings, progress: Progress) -> str:
    """If the target fails too, it can tell the pass and the node."""
    try:
        session.lowering(settings, progress)
    except PassFailed as error:
        hint = "With --target torch-tensorrt, `trtviz report` looks for a way past it."
        return f"{failure_sentence(error.failure)} {hint}"
    return ""


def _other_engines(engines: Sequence[Mapping[str, str]], shown: Partition) -> Iterator[str]:
    got = {name: dtype for engine in engines for name, dtype in engine.items()}
    wanted = {n: shown.snapshot[n].value.dtype for block in shown.engines for n in block.nodes}
    if len(engines) != len(shown.engines):
        yield f"it has {plural(len(engines), 'engine')}, not {len(shown.engines)}"
    if lost := [name for name in wanted if name not in got]:
        yield f"it leaves {listed(lost)} out of TensorRT"
    if gained := [name for name in got if name not in wanted]:
        yield f"it also puts {listed(gained)} in TensorRT"
    if retyped := [name for name in got if wanted.get(name, got[name]) != got[name]]:
        yield f"it gives {listed(retyped)} another dtype"
    is_regrouped = set(map(frozenset, engines)) != {frozenset(b.nodes) for b in shown.engines}
    if is_regrouped and not (lost or gained):
        yield "it groups the nodes in another way"


def _other_shapes(got: Shapes, wanted: Shapes) -> Iterator[str]:
    """An input that no engine reads has no profile to check."""
    for name in (name for name in wanted if name in got):
        for key, shape in wanted[name].items():
            floor = SMALLEST_TRACED if key == "min_shape" else 0
            is_met = all(
                size == asked or size < asked <= floor for size, asked in zip(got[name][key], shape)
            )
            if not is_met:
                yield f"the {key} of {name} is {list(got[name][key])}, not {list(shape)}"
