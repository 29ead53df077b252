"""A folder for a bug report: the smallest failing subgraph, and a command that shows the fault."""

import glob
import os
import platform
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from compiler.base.errors import CheckFailed, InputError
from compiler.base.outputs import Guard
from compiler.base.text import plural
from compiler.graph.bodies import FORMS, inner_ops
from compiler.graph.snapshot import GETITEM, Snapshot
from compiler.partition.barriers import barred_nodes
from compiler.partition.selectors import NODE_SETTINGS
from compiler.protocol.bisecting import Finding, Probe, in_own_precision
from compiler.protocol.progress import Progress, Step, silent
from compiler.protocol.requests import ExportCut
from compiler.settings.file import settings_text
from compiler.settings.options import Settings
from trtviz.bisection.oracle import Oracle
from trtviz.bisection.reproducer_folder import copied_imports, reproducer_kind, write_folder
from trtviz.bisection.result import Bisection
from trtviz.bisection.trials import Question
from trtviz.session.machine import gpu_name
from trtviz.session.session import Session
from trtviz.version import VERSION

GROWTH = 4
FOLDERS = re.compile(r"(?<![\w/])/([^/\s][^/\n'\":]*/)+")
"""The part of an absolute path before the file's name."""
OWN_TO_THE_MODEL = (
    *NODE_SETTINGS,
    "exclude_modules",
    "fp32_modules",
    "shape_ranges",
    "shape_profiles",
    "size_names",
)
"""Settings that name parts of the model, which the subgraph may not have."""


class Reproducer(NamedTuple):
    folder: Path
    nodes: tuple[str, ...]
    command: str
    reproduces: bool
    """Whether the saved model was seen to fail as the whole one did."""

    @property
    def sentence(self) -> str:
        what = f"The reproducer in {self.folder} has {plural(len(self.nodes), 'node')}"
        if self.reproduces:
            return f"{what}, and fails in the same way:"
        return (
            f"{what}, but does NOT fail in the same way. The fault needs more, or the real values."
        )


def write_reproducer(
    session: Session,
    result: Bisection,
    folder: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    anonymous: bool = False,
    force: bool = False,
    progress: Progress = silent,
) -> Reproducer:
    """``settings`` are those that were searched.

    ``anonymous`` hides weights, inputs, paths and source. ``force`` also replaces files that trtviz
    did not write, though never an input.
    """
    if not result.subgraph:
        raise CheckFailed("There is no reproducer to write, since no culprit was found.")
    settings = settings or session.settings
    Guard.of(settings.files(), session.path, force=force).check(
        Path(folder), reproducer_kind(settings)
    )
    if result.failure.inputs:
        settings = settings.replace(inputs=result.failure.inputs)
    maker = _Maker(session, settings, result, anonymous, progress)
    with tempfile.TemporaryDirectory(prefix="trtviz-reproducer-") as scratch:
        attempt = maker.first_that_fails(Path(scratch))
        return maker.publish(attempt, Path(folder))


class _Attempt(NamedTuple):
    folder: Path
    nodes: tuple[str, ...]
    settings: Settings
    versions: dict[str, str]
    finding: Finding


class _Maker:
    def __init__(
        self,
        session: Session,
        settings: Settings,
        result: Bisection,
        anonymous: bool,
        progress: Progress,
    ) -> None:
        self.session, self.settings, self.result = session, settings, result
        self.anonymous, self.progress = anonymous, progress
        # A pass must find the graph as it was exported, to go wrong on it again.
        self.exported = result.pass_name is not None
        self.graph = session.exported.snapshot
        if not self.exported:
            self.graph = session.lowering(in_own_precision(settings), progress).lowered
        self.core = set(self._core())

    def first_that_fails(self, scratch: Path) -> _Attempt:
        """The smallest subgraph that fails; if none does, the smallest."""
        attempts, refusal = list[_Attempt](), CheckFailed("The culprits are not in the graph.")
        for index, (nodes, dynamic) in enumerate(self._candidates()):
            try:
                attempts.append(self._try(nodes, dynamic, scratch / str(index)))
            except CheckFailed as error:
                refusal = error
                continue
            if self._reproduces(attempts[-1]):
                return attempts[-1]
        if not attempts:
            raise refusal
        return attempts[0]

    def publish(self, attempt: _Attempt, folder: Path) -> Reproducer:
        copies = copied_imports(self.settings)
        files = {path.name: path.read_bytes() for path in attempt.folder.iterdir()}
        files |= {copy: _read(name) for name, copy in copies.items() if name.endswith(".py")}
        files["settings.toml"] = settings_text(
            attempt.settings.replace(imports=copies.values())
        ).encode()
        command = f"trtviz {self._verb()} model.pt2 --settings settings.toml"
        command += "".join(f" --import {shlex.quote(copy)}" for copy in copies.values())
        reproduces = self._reproduces(attempt)
        write_folder(folder, files, self._report(attempt, command, reproduces))
        return Reproducer(
            folder, attempt.nodes, f"cd {shlex.quote(str(folder))} && {command}", reproduces
        )

    def _core(self) -> Iterator[str]:
        stages = self.session.lowering(self.settings, self.progress).stages
        for name in self.result.subgraph:
            yield name
            for stage in stages if self.exported else ():
                yield from stage.snapshot[name].origin.nodes if name in stage.snapshot else ()

    def _candidates(self) -> Iterator[tuple[tuple[str, ...], bool]]:
        """An error may show only further on, and a pass may need more of the graph around it."""
        can_grow = self.result.failure.phase == "run"
        reach, previous = 0, tuple[str, ...]()
        while (nodes := _around(self.graph, self.core, reach, self.exported)) != previous:
            if self.session.exported.symbols:
                yield nodes, True
            yield nodes, False
            previous, reach = nodes, max(reach * GROWTH, 2) if can_grow else 0

    def _try(self, nodes: tuple[str, ...], dynamic: bool, folder: Path) -> _Attempt:
        job = ExportCut(nodes, folder, self.exported, dynamic, self.anonymous)
        versions = self.session.run(job, self.progress, self.settings)
        settings = self._settings_for(nodes)
        self.progress(Step("Checking the reproducer"))
        with Session(folder / "model.pt2", settings, in_process=self.session.in_process) as small:
            question = Question(Probe("model", survey=True), "check", fresh=True)
            finding = Oracle(small, settings).answer(question, self.progress)
        return _Attempt(folder, nodes, settings, versions, finding)

    def _settings_for(self, nodes: Sequence[str]) -> Settings:
        """The culprits are compiled as they were, and the nodes around them not at all."""
        plain = self.settings.replace(**dict.fromkeys(OWN_TO_THE_MODEL, ()))
        plain = plain.replace(min_block_size=1, require_full_compilation=False)
        plain = plain.replace(program="", inputs=(), calibration=(), metrics=(), reference="")
        if self.exported:
            return plain
        partition = self.session.partition(self.settings, self.progress)
        heads = [n for n in nodes if self.graph[n].op != GETITEM]
        low = {s.holder or s.name for s in self.result.failure.suspects if s.low}
        fell_back = partition.reasons.keys() - set(self.result.failure.named)
        precise = [glob.escape(n) for n in heads if n not in low & self.core]
        within = [inner.name for n in heads for inner in inner_ops(self.graph[n])]
        unlowered = {s.name for s in self.result.failure.suspects if not (s.low or s.op in FORMS)}
        precise += [glob.escape(n) for n in within if n in unlowered]
        barred = barred_nodes(self.session.lowering(self.settings, self.progress), self.settings)
        return plain.replace(
            barriers=[n for n in (*nodes, *within) if n in barred],
            exclude_nodes=[n for n in heads if n not in self.core or n in fell_back],
            fp32_nodes=precise if plain.precision != "fp32" else (),
            # A view counts as no work, so alone it would be left to PyTorch.
            single_node_ops={self.graph[n].op for n in heads if n in self.core},
        )

    def _reproduces(self, attempt: _Attempt) -> bool:
        """An overflow may be inf here, and finite again by the end of the whole model."""
        return attempt.finding.fault == self.result.fault

    def _verb(self) -> str:
        failure = self.result.failure
        if failure.named:
            return "bisect"
        return "build" if failure.phase == "build" else "verify"

    def _report(self, attempt: _Attempt, command: str, reproduces: bool) -> dict[str, Any]:
        versions = {"trtviz": VERSION, "python": platform.python_version(), **attempt.versions}
        message = attempt.finding.message
        return {
            "command": command,
            "fault": self.result.fault,
            "pass": self.result.pass_name,
            "culprits": [{"name": c.name, "op": c.op} for c in self.result.culprits],
            "message": FOLDERS.sub("", message) if self.anonymous else message,
            "reproduces": reproduces,
            "random_weights": self.anonymous,
            "runner": attempt.finding.runner,
            "versions": {**versions, "gpu": gpu_name() or None},
        }


def _around(graph: Snapshot, core: set[str], reach: int, upstream: bool) -> tuple[str, ...]:
    """``core`` and ``reach`` nodes that follow from it; with ``upstream``, as many before it."""
    order = [node.name for node in graph.ops]
    places = [index for index, name in enumerate(order) if name in core]
    if not places:
        return ()
    chosen, following = set(core), list[str]()
    if upstream:
        chosen.update(order[max(places[0] - reach, 0) : places[-1]])
    reached = set(chosen)
    for node in graph.ops[places[0] :]:
        if node.name not in chosen and not reached.isdisjoint(node.inputs):
            reached.add(node.name)
            following.append(node.name)
    chosen.update(following[:reach])
    for node in reversed(graph.ops):  # no tuple may come in
        if node.name in chosen and node.op == GETITEM:
            chosen.add(node.inputs[0])
    for node in graph.ops:  # or go out
        if node.op == GETITEM and node.inputs[0] in chosen:
            chosen.add(node.name)
    return tuple(name for name in order if name in chosen)


def _read(name: str) -> bytes:
    try:
        return Path(name).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot copy {name} into the reproducer: {error.strerror}.") from error
