"""``trtviz compare``, where the other side is another model."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from compiler.base.errors import InputError
from compiler.base.outputs import Guard
from compiler.base.text import listed, plural
from compiler.graph.edits.edit import NodeEdit
from compiler.graph.edits.traits import path_of
from compiler.partition.result import Partition
from compiler.pt2.graph_folder import is_graph_folder
from trtviz.cli.call import Call
from trtviz.compare import wording
from trtviz.compare.blockers import BlockerChange
from trtviz.compare.models import ModelComparison, Unknown, Version, compare_models
from trtviz.maps.formats import map_kind
from trtviz.session.session import Session
from trtviz.text.tables import table

LISTED_NODES = 30
MODEL_ENDINGS = (".pt2", ".pt", ".pth", ".onnx", ".safetensors")
"""For all but the first, opening the file says how to export it."""


def other_model(call: Call) -> Path | None:
    """What ``--with`` names, unless that is settings."""
    given = (call.arguments.other or "").strip()
    if not given or given.startswith("-"):
        return None
    path = Path(given).expanduser() if given.startswith("~/") else Path(given)
    is_model = path.suffix.lower() in MODEL_ENDINGS or (path.is_file() and zipfile.is_zipfile(path))
    return path if is_model or is_graph_folder(path) else None


@contextmanager
def compared(call: Call, other: Path) -> Iterator[tuple[Session, ModelComparison]]:
    """The new model's session, and how it differs from the command's own model."""
    if output := call.arguments.output:
        Guard.of((), other, force=call.arguments.force).check(output, map_kind(output))
    with Session(other, call.settings) as new:
        found = compare_models(call.session, new, call.progress, view_only=call.arguments.view_only)
        if not call.arguments.view_only:
            _raise_if_both_fail(found)
        call.warn(*wording.warnings(found))
        yield new, found


def _raise_if_both_fail(found: ModelComparison) -> None:
    """Then the settings are more likely at fault than the edit."""
    if isinstance(found.old.partition, Unknown) and isinstance(found.new.partition, Unknown):
        raise InputError(f"{found.old.partition.why} --view-only compares only the graphs.")


def data_of(found: ModelComparison) -> dict[str, Any]:
    edit, (gone, new), rebuild, outputs = found.edit, found.blockers, found.rebuild, found.outputs
    has_blockers = found.partitions is not None
    unknowns = {
        "a": found.old.partition,
        "b": found.new.partition,
        "rebuild": rebuild,
        "outputs_agree": outputs,
    }
    return {
        "a": _version_data(found.old),
        "b": _version_data(found.new),
        "added": list(map(_node_data, edit.added)),
        "removed": list(map(_node_data, edit.removed)),
        "changed": [_change_data(found, change) for change in edit.changed],
        "changed_weights": [{"name": path_of(b), "was": path_of(a)} for a, b in edit.weights],
        "blockers_gone": list(map(_blocker_data, gone)) if has_blockers else None,
        "blockers_new": list(map(_blocker_data, new)) if has_blockers else None,
        "rebuild": None if isinstance(rebuild, Unknown) else [block.name for block in rebuild],
        "outputs_agree": None if isinstance(outputs, Unknown) else outputs.passed,
        "outputs": [
            {key: getattr(output, key) for key in ("name", "label", "passed", "max_abs_error")}
            for output in (() if isinstance(outputs, Unknown) else outputs.outputs)
        ],
        "unknown": {key: one.why for key, one in unknowns.items() if isinstance(one, Unknown)},
        "dropped_settings": found.dropped,
        "headline": wording.headline(found),
    }


def _version_data(version: Version) -> dict[str, Any]:
    partition = version.partition
    return {
        "model": version.name,
        "settings": version.settings.differences(),
        "summary": partition.summary._asdict() if isinstance(partition, Partition) else None,
    }


def _node_data(change: NodeEdit) -> dict[str, Any]:
    node = change.node
    return {
        "name": node.name,
        "op": node.op,
        "module": node.origin.module,
        "source": node.origin.source and str(node.origin.source),
        "inside": change.inside or None,
    }


def _change_data(found: ModelComparison, change: NodeEdit) -> dict[str, Any]:
    assert change.before is not None
    details = {"aspects": change.aspects, "message": wording.details(found, change)}
    return {**_node_data(change), "was": change.before.name, **details}


def _blocker_data(change: BlockerChange) -> dict[str, Any]:
    names = [node.name for node in change.nodes]
    return {"op": change.op, "nodes": names, "reason": change.reason._asdict()}


def lines_of(found: ModelComparison) -> Iterator[str]:
    edit, (gone, new) = found.edit, found.blockers
    yield from wording.summary(found)
    yield from (f"  {line}" for line in wording.differing_outputs(found))
    yield from _blocker_lines("Blockers that are gone", gone, with_remedy=False)
    yield from _blocker_lines("New blockers", new, with_remedy=True)
    yield from _node_lines(found, "Added", edit.added)
    yield from _node_lines(found, "Removed", edit.removed)
    # One changed size passes down to many nodes, which must not crowd out its cause.
    yield from _node_lines(found, "Changed", sorted(edit.changed, key=_only_follows))
    if edit.weights:
        yield from ("", f"Changed: {plural(len(edit.weights), 'weight')}")
        yield f"  {listed((wording.weight_words(*pair) for pair in edit.weights), 6)}"


def _only_follows(change: NodeEdit) -> bool:
    return change.node.kind == "op" and change.aspects == ("type",)


def _blocker_lines(title: str, changes: list[BlockerChange], with_remedy: bool) -> Iterator[str]:
    yield from ("", title) if changes else ()
    for change in changes:
        places = dict.fromkeys(filter(None, map(wording.whereabouts, change.nodes)))
        yield f"  {change.subject}: {change.reason.message} ({change.reason.code})"
        yield from [f"    Where: {listed(places, 3)}"] if places else []
        yield from [f"    Try: {change.reason.remedy}"] if with_remedy else []


def _node_lines(found: ModelComparison, title: str, changes: Sequence[NodeEdit]) -> Iterator[str]:
    if not changes:
        return
    yield from ("", f"{title}: {plural(len(changes), 'node')}")
    yield from table([_row(found, change) for change in changes[:LISTED_NODES]], "<<<<")
    if len(changes) > LISTED_NODES:
        yield f"  and {len(changes) - LISTED_NODES:,} more, which --json lists"


def _row(found: ModelComparison, change: NodeEdit) -> tuple[str, ...]:
    node = change.node
    name = f"{change.inside} › {node.name}" if change.inside else node.name
    return name, node.op, wording.whereabouts(node), wording.details(found, change)
