"""The manifest of a built folder: reading it, and keeping the user's own text out. No torch."""

import json
import re
from pathlib import Path
from typing import Any

from compiler.base.errors import InputError, first_line
from compiler.base.outputs import FolderKind
from compiler.graph.snapshot import Argument, Node, Snapshot
from compiler.settings.options import Settings

FORMAT = 1
MANIFEST = "manifest.json"
WRITTEN_NAME = re.compile(r"manifest\.json|_run_on_acc_\d+\.engine|weight_\d+\.bin")
OWN_KEYS = {"files", "graph", "signature"}
"""Many tools write a manifest.json. These keys tell ours from theirs."""


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = manifest["format"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{folder} is not a built model ({first_line(error)}). Make one with "
            f"`trtviz build MODEL.pt2 -o {folder}`."
        ) from error
    if version != FORMAT:
        raise InputError(
            f"{folder} has format {version}, and this trtviz reads {FORMAT}. Upgrade trtviz."
        )
    return manifest


def built_files(folder: Path) -> dict[str, int] | None:
    """The checksum of each file that an earlier build wrote here; None if there was no build."""
    try:
        manifest = read_manifest(folder) if (folder / MANIFEST).is_file() else {}
    except InputError:
        return None
    if not (manifest.keys() >= OWN_KEYS and isinstance(manifest["files"], dict)):
        return None
    return {name: crc for name, crc in manifest["files"].items() if WRITTEN_NAME.fullmatch(name)}


def shipped_flags(settings: Settings) -> list[str]:
    """The flags that build the model again, with each file named without its folder."""
    imports = [Path(name).name for name in settings.imports]
    return settings.replace(imports=imports, inputs=Path(settings.inputs).name).flags()


def shipped_graph(graph: Snapshot) -> Snapshot:
    """The graph, and those within it, without source lines, module names and remarks."""
    return Snapshot(graph.name, tuple(map(_shipped_node, graph.nodes)))


def _shipped_node(node: Node) -> Node:
    return node._replace(
        args=tuple(map(_shipped_argument, node.args)),
        kwargs=tuple((key, _shipped_argument(value)) for key, value in node.kwargs),
        origin=node.origin._replace(stack="", modules=()),
        note="",
    )


def _shipped_argument(argument: Argument) -> Argument:
    if isinstance(argument, tuple):
        return tuple(map(_shipped_argument, argument))
    return shipped_graph(argument) if isinstance(argument, Snapshot) else argument


def _own_files(folder: Path) -> set[str]:
    """Whatever their checksums, since building again is the remedy for a damaged file."""
    files = built_files(folder)
    return set() if files is None else {MANIFEST, *files}


BUILT_FOLDER = FolderKind("a built model", WRITTEN_NAME.fullmatch, _own_files)
