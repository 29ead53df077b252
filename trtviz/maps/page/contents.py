"""What a page holds: its graphs, the partition, the blockers, and the results asked for."""

from collections.abc import Iterator, Sequence
from typing import Any

from compiler.graph.stopped import failure_sentence
from compiler.partition.advice import caveats, rank_moves
from compiler.partition.result import Partition
from compiler.partition.stages import EXPORTED
from compiler.partition.views import PARTITIONED, SPLIT
from compiler.protocol.progress import Progress, Step
from compiler.pt2.exported import collector_paused
from compiler.pt2.output_labels import output_labels
from trtviz.compare import SettingsComparison
from trtviz.maps.heading import settings_line
from trtviz.maps.overlays import ErrorOverlay, Overlay, PrecisionOverlay, TimeOverlay
from trtviz.maps.page.document import document, packed
from trtviz.maps.page.privacy import without_paths
from trtviz.maps.page.results import Outcome, section_of
from trtviz.maps.page.views import ViewWriter
from trtviz.maps.subject import PREVIOUS, Subject, diff_subject, stage_subject
from trtviz.profiling import saved_profile
from trtviz.session.session import Session
from trtviz.text.placement import splitting_effect

OVERLAY_NAMES = {PrecisionOverlay: "precision", ErrorOverlay: "error", TimeOverlay: "time"}
ASKED = "asked"
"""The view of a stage or a diff that the page would not hold otherwise."""


def page_of(
    session: Session,
    subject: Subject,
    stage: str,
    detail: str | None,
    overlay: Overlay | None,
    results: Sequence[Outcome],
    source: bool,
    progress: Progress,
) -> str:
    """The page, which opens on ``subject``. That of the exported graph needs no lowering."""
    is_lowered = stage != EXPORTED or bool(subject.changes)
    if subject.since:
        is_lowered = isinstance(subject.since.new.partition, Partition)
        results = [subject.since, *(found for found in results if found is not subject.since)]
    opening = _opening(subject, stage, detail, overlay)
    overlays = _overlays(session, overlay, is_lowered)
    labels, hidden = output_labels(session.exported), _named_paths(session, results)

    def pack(data: dict[str, Any]) -> str:
        return packed(data if source else without_paths(data, hidden))

    parts, views = {}, []
    with collector_paused():
        for name, title, shown in _views(session, subject, opening["view"], is_lowered, progress):
            progress(Step(f"Writing the view {title}"))
            views.append({"name": name, "title": title, "isEmpty": shown is None})
            if shown:
                painted = overlays if shown.partition else {"precision": overlays["precision"]}
                parts[f"view-{name}"] = pack(ViewWriter(shown, painted, labels, source).data())
    page = {
        "title": session.path.name,
        "views": views,
        "opening": opening,
        "results": [section_of(outcome, source) for outcome in results],
        **(_partition_data(session) if is_lowered else {}),
    }
    progress(Step("Writing the page"))
    return document({"page": pack(page), **parts})


def _overlays(session: Session, asked: Overlay | None, is_lowered: bool) -> dict[str, Overlay]:
    """The one asked for, and those that need no run of the model."""
    profile = saved_profile(session) if is_lowered and not session.stopped() else None
    overlays = (PrecisionOverlay(), TimeOverlay(profile, "") if profile else None, asked)
    return {OVERLAY_NAMES[type(overlay)]: overlay for overlay in overlays if overlay}


def _opening(
    subject: Subject, stage: str, detail: str | None, overlay: Overlay | None
) -> dict[str, str]:
    view = ASKED
    if subject.partition:
        view = PARTITIONED
    elif stage == EXPORTED and not subject.changes:
        view = EXPORTED
    opening = {"view": view, "by": "blocks" if detail == "blocks" or stage == SPLIT else "modules"}
    if detail == "nodes":
        opening["open"] = "most"
    if overlay:
        opening["overlay"] = OVERLAY_NAMES[type(overlay)]
    if subject.centre:
        opening["node"] = min(subject.centre)
    elif len(subject.nodes) < len(subject.snapshot.ops):
        block = subject.block_of(subject.nodes[0].name)
        opening |= {"by": "blocks", "fold": block.short_name} if block else {}
    return opening


def _views(
    session: Session, subject: Subject, first: str, is_lowered: bool, progress: Progress
) -> Iterator[tuple[str, str, Subject | None]]:
    """Each view's name, title and graph. A pass that changed nothing has no graph."""
    if first == ASKED:
        yield ASKED, subject.title, subject
    if is_lowered and not session.stopped():
        yield PARTITIONED, "partition", stage_subject(session, PARTITIONED, progress)
    yield EXPORTED, "exported graph", stage_subject(session, EXPORTED, progress)
    passes = session.lowering_so_far().stages[1:] if is_lowered else ()
    for number, stage in enumerate(passes, 1):
        remark = stage.note or ("" if stage.changed else "no change")
        title = f"pass: {stage.name}" + (f" ({remark})" if remark else "")
        changes = diff_subject(session, PREVIOUS, stage.name, progress) if stage.changed else None
        yield f"pass{number}", title, changes


def _partition_data(session: Session) -> dict[str, Any]:
    if (stopped := session.stopped()) and stopped.failure:
        return {"warnings": [failure_sentence(stopped.failure)]}
    partition, lowering = session.partition(), session.lowering()
    blockers = [
        {
            "op": blocker.op,
            "nodes": blocker.nodes,
            "payoff": blocker.payoff,
            "reason": blocker.reason._asdict(),
        }
        for blocker in rank_moves(lowering, session.settings)
    ]
    return {
        "settings": settings_line(session.settings, lowering),
        "warnings": [*partition.warnings, *caveats(session.settings)],
        "blocks": _blocks(partition),
        "blockers": blockers,
    }


def _blocks(partition: Partition) -> list[dict[str, Any]]:
    return [
        {
            "name": block.short_name,
            "kind": block.kind,
            "size": len(block.nodes),
            "effect": splitting_effect(partition, block) if block.kind == "torch" else "",
        }
        for block in partition.blocks
    ]


def _named_paths(session: Session, results: Sequence[Outcome]) -> list[str]:
    compared = (found for found in results if isinstance(found, SettingsComparison))
    every = [session.settings, *(found.second.partition.settings for found in compared)]
    paths = {str(path) for settings in every for path in settings.files()}
    return sorted((path for path in paths if "/" in path or "." in path), key=len, reverse=True)
