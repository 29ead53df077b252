"""From a session to a map on disk."""

import os
import textwrap
import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from compiler.base.errors import InputError, TrtvizError
from compiler.base.files import write_atomically
from compiler.base.outputs import Guard
from compiler.graph.snapshot import Ref
from compiler.graph.stopped import PassFailed, failure_sentence
from compiler.partition.stages import PARTITION_STAGES
from compiler.protocol.progress import Progress, Step, silent
from compiler.protocol.timings import Profile
from compiler.pt2.exported import collector_paused
from compiler.pt2.output_labels import output_labels
from trtviz import profiling
from trtviz.bisection import node_errors
from trtviz.compare import ModelComparison
from trtviz.maps import subject as subjects
from trtviz.maps.captions import box_of
from trtviz.maps.columns import wrap
from trtviz.maps.dot import dot_source
from trtviz.maps.drawing import Drawing
from trtviz.maps.formats import format_of, map_kind
from trtviz.maps.graphml import graphml_of
from trtviz.maps.groups import BoxGroup
from trtviz.maps.heading import edit_lines, settings_line, summary_line
from trtviz.maps.layout import NoGraphviz, lay_out
from trtviz.maps.levels import choose_groups
from trtviz.maps.options import check_edit_options, check_format_takes, check_opening, check_values
from trtviz.maps.overlays import (
    ErrorOverlay,
    Overlay,
    PrecisionOverlay,
    TimeOverlay,
    profile_mismatch,
)
from trtviz.maps.page import Outcome, page_of
from trtviz.maps.subject import Subject
from trtviz.maps.wiring import wire
from trtviz.session.executors import Cancelled
from trtviz.session.session import Session

TIME_LIMIT = 60.0


class MapResult(NamedTuple):
    path: Path
    """The file that was written: a ``.dot`` beside the one asked for if there is no Graphviz."""
    stage: str
    detail: str
    boxes: int
    warnings: tuple[str, ...] = ()


def export_map(
    session: Session,
    path: str | os.PathLike[str],
    *,
    stage: str | None = None,
    detail: str | None = None,
    block: str | None = None,
    node: str | None = None,
    radius: int = 3,
    depth: int | None = None,
    expand: str | Sequence[str] = (),
    diff: str | None = None,
    since: ModelComparison | None = None,
    overlay: str | None = None,
    profile: Profile | str | os.PathLike[str] | None = None,
    fold: bool = True,
    source: bool = True,
    results: Sequence[Outcome] = (),
    time_limit: float = TIME_LIMIT,
    force: bool = False,
    cancel: threading.Event | None = None,
    progress: Progress = silent,
) -> MapResult:
    """Write a map to ``path``, whose extension picks the format: svg, dot, png, pdf, html or
    graphml.

    With no ``stage`` it shows the partition, or how far the model could be lowered.
    ``block`` or ``node`` narrows it. ``diff`` names an earlier stage, or is ``"previous"``.
    ``since`` compares the session's model with an earlier version, and the map shows that edit.
    ``detail`` is by default the finest that fits. Setting ``cancel`` stops the layout.
    ``depth`` opens modules to that many levels, and ``expand`` opens those that it names.
    An html map includes ``results``, and with no ``source`` leaves out paths and source lines.
    ``force`` also replaces a file of another kind, though never an input.
    """
    target, overlay = Path(path), overlay or ("time" if profile else None)
    timings = Path(profile) if isinstance(profile, str | os.PathLike) else None
    guard = Guard.of(session.settings.files(), session.path, timings, force=force)
    guard.check(target, map_kind(target))
    check_values(detail, overlay, radius, time_limit)
    expand = [expand] if isinstance(expand, str) else expand
    check_opening(detail, depth, expand)
    kind = format_of(target)
    shaping = {"--depth": depth, "--expand": expand, "--no-fold": not fold, "--detail": detail}
    content_options = {"--overlay": overlay, "--no-source": not source, "A result": results}
    check_format_takes(kind, shaping | content_options)
    if profile and overlay != "time":
        raise InputError(
            f"A profile is for the time overlay. Drop --profile or --overlay {overlay}."
        )
    warnings: list[str] = []
    if since:
        check_edit_options(kind, stage, overlay, {"--block": block, "--diff": diff})
        stage = "exported"
    if stage is None:
        needs_lowering = bool(block or diff or overlay in ("error", "time"))
        stage = "partitioned" if needs_lowering else _default_stage(session, progress, warnings)
        stopped = session.lowering_so_far(progress) if diff else session.stopped()
        if stopped and stopped.failure and not block:
            stage = stopped.failure.name
            is_free = not (node or diff or detail or depth or expand) and kind != "graphml"
            node = stopped.failure.node if is_free else node
    if detail == "blocks" and warnings:
        detail = None
    subject = subjects.edit_subject(since) if since else _whole(session, stage, diff, progress)
    subject = _narrowed(subject, block, node, radius)
    subject = subjects.expanding(subject, expand)
    warnings += subject.partition.warnings if subject.partition else ()
    painter = _overlay(session, subject, overlay, profile, progress, warnings) if overlay else None
    progress(Step("Drawing the map"))
    if kind == "graphml":
        write_atomically(target, graphml_of(session, subject, stage))
        detail = "blocks" if stage == "split" else "nodes"
        return MapResult(target, stage, detail, len(subject.nodes), tuple(warnings))
    if kind == "html":
        polling = partial(_poll, cancel, progress)
        page = page_of(session, subject, stage, detail, painter, results, source, polling)
        write_atomically(target, page)
        return MapResult(target, stage, detail or "modules", len(subject.nodes), tuple(warnings))
    if stage == "split" and subject.partition and depth is None and not expand:
        detail = detail or "blocks"
    with collector_paused():
        detail, groups = choose_groups(subject, detail, painter, fold, depth)
    dot = dot_source(_drawing(session, subject, stage, groups, painter))
    poll = partial(_poll, cancel, progress, Step(f"Laying out {len(groups):,} boxes"))
    poll()
    try:
        content = dot if kind == "dot" else lay_out(dot, kind, time_limit, poll)
    except NoGraphviz as missing:
        target, content = target.with_suffix(".dot"), dot
        guard.check(target, map_kind(target))
        warnings.append(f"{missing} The map's source is in {target}.")
    write_atomically(target, content)
    return MapResult(target, stage, detail, len(groups), tuple(warnings))


def _poll(cancel: threading.Event | None, progress: Progress, step: Step) -> None:
    if cancel and cancel.is_set():
        raise Cancelled("Cancelled.")
    progress(step)


def _default_stage(session: Session, progress: Progress, warnings: list[str]) -> str:
    session.snapshot("exported")  # a file that cannot even be read is an error, not a warning
    session.check_batches(progress=progress)
    try:
        session.partition(progress=progress)
    except Cancelled:
        raise
    except PassFailed as error:
        warnings.append(f"The map shows where lowering stopped. {error}")
        return error.failure.name
    except TrtvizError as error:
        warnings.append(f"The map shows the exported graph, since lowering failed: {error}")
        return "exported"
    return "partitioned"


def _whole(session: Session, stage: str, diff: str | None, progress: Progress) -> Subject:
    if diff:
        stage = "lowered" if stage in PARTITION_STAGES else stage
        return subjects.diff_subject(session, diff, stage, progress)
    return subjects.stage_subject(session, stage, progress)


def _narrowed(whole: Subject, block: str | None, node: str | None, radius: int) -> Subject:
    if block and (node or whole.changes):
        raise InputError(f"--block does not go with --{'node' if node else 'diff'}. Drop one.")
    if block:
        return subjects.block_subject(whole, block)
    return subjects.neighbourhood(whole, node, radius) if node else whole


def _overlay(
    session: Session,
    subject: Subject,
    name: str,
    profile: Profile | str | os.PathLike[str] | None,
    progress: Progress,
    warnings: list[str],
) -> Overlay:
    if name == "precision":
        return PrecisionOverlay()
    if subject.partition is None:
        raise InputError(f"The {name} overlay is for the partition. Drop --stage and --diff.")
    if name == "error":
        return ErrorOverlay(node_errors(session, progress=progress))
    if profile is None:
        profile = profiling.saved_profile(session) or profiling.profile(session, progress=progress)
    elif not isinstance(profile, Profile):
        profile = profiling.read_profile(Path(profile))
    warnings += filter(None, [mismatch := profile_mismatch(profile, subject.partition)])
    return TimeOverlay(profile, mismatch)


def _drawing(
    session: Session, subject: Subject, stage: str, groups: list[BoxGroup], overlay: Overlay | None
) -> Drawing:
    boxes = [box_of(subject, group) for group in groups]
    notes = edit_lines(subject.since) if subject.since else [summary_line(subject)]
    if stage != "exported":
        lowering = session.lowering_so_far()
        notes.append(settings_line(session.settings, lowering))
        notes += textwrap.wrap(failure_sentence(lowering.failure), 100) if lowering.failure else ()
    if overlay:
        boxes = [overlay.paint(box, group) for box, group in zip(boxes, groups)]
        notes.append(overlay.note)
    title, scale = f"{session.path.name}: {subject.title}", overlay.scale if overlay else ()
    wired = wire(subject, groups, boxes, _output_names(session, subject))
    return Drawing(title, tuple(notes), scale, *wrap(*wired))


def _output_names(session: Session, subject: Subject) -> dict[str, list[str]]:
    """What the model calls each node that it returns. A block's network has other outputs."""
    names = defaultdict(list)
    if subject.is_model:
        for result, label in zip(subject.snapshot.output.args, output_labels(session.exported)):
            if isinstance(result, Ref):
                names[result.name].append(label)
    return dict(names)
