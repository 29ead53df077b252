"""The manifest of a built folder: its format, and keeping the user's own text out. No torch."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from compiler.base.errors import InputError, first_line
from compiler.base.formats import Format
from compiler.base.outputs import FolderKind
from compiler.graph.keyed import decode_graph, encode_graph
from compiler.graph.ranges import Range, Ranges
from compiler.graph.snapshot import Argument, Node, Snapshot
from compiler.partition.result import ENGINE_PREFIX
from compiler.pt2.exported import Signature
from compiler.runtime.manifest_migrations import key_every_field
from compiler.settings.options import Settings

FORMAT = Format(migrations=(key_every_field,))
MANIFEST = "manifest.json"
CHECKS = "checks.json"
"""The engines' known-answer tests. A folder need not have them."""
WRITTEN_NAME = re.compile(rf"(manifest|checks)\.json|{ENGINE_PREFIX}_\d+\.engine|weight_\d+\.bin")
OWN_KEYS = {"files", "graph", "signature"}
"""Many tools write a manifest.json. These keys tell ours from theirs."""
WORDING = ("limits", "size_names")
"""These keys of the signature only word a refusal, so a folder may lack them."""
DAMAGE = (LookupError, TypeError, ValueError, AttributeError, RecursionError)
"""What using a manifest raises if it is JSON, but not as it was written."""


class BuiltWith(NamedTuple):
    """The TensorRT package and release that built the engines."""

    package: str
    title: str


class Manifest(NamedTuple):
    library: BuiltWith | None
    """None if there are no engines."""
    gpu: str
    model: str
    flags: tuple[str, ...]
    cuda_graphs: bool
    files: dict[str, int]
    """The CRC-32 of each of the folder's other files."""
    signature: Signature
    ranges: Ranges
    graph: Snapshot


def manifest_text(manifest: Manifest) -> str:
    library, signature = manifest.library, manifest.signature
    record = {
        "format": FORMAT.current,
        "library": library and {"package": library.package, "title": library.title},
        "gpu": manifest.gpu,
        "model": manifest.model,
        "flags": manifest.flags,
        "cuda_graphs": manifest.cuda_graphs,
        "files": manifest.files,
        "signature": {k: v for k, v in signature._asdict().items() if v or k not in WORDING},
        "ranges": {name: span._asdict() for name, span in manifest.ranges.items()},
        "graph": encode_graph(manifest.graph),
    }
    return json.dumps(record)


def read_manifest(folder: Path) -> Manifest:
    """Of any format up to the current one."""
    record = _record(folder)
    try:
        return _decoded(FORMAT.upgraded(record, str(folder)))
    except DAMAGE as error:
        raise damaged(folder, error) from error


def damaged(folder: Path, error: Exception) -> InputError:
    return InputError(f"{folder / MANIFEST} is damaged ({first_line(error)}). Build it again.")


def built_files(folder: Path) -> dict[str, int] | None:
    """The checksum of each file that an earlier build wrote here; None if there was no build.

    It migrates nothing, so that a folder whose graph is damaged can still be built again.
    """
    try:
        record = _record(folder) if (folder / MANIFEST).is_file() else {}
    except InputError:
        return None
    is_ours = record.keys() >= OWN_KEYS and FORMAT.reads(record["format"])
    if not (is_ours and isinstance(record["files"], dict)):
        return None
    return {name: crc for name, crc in record["files"].items() if WRITTEN_NAME.fullmatch(name)}


def _record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / MANIFEST).read_bytes())
        if not isinstance(record, dict) or "format" not in record:
            raise ValueError("its manifest has no format")
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"{folder} is not a built model ({first_line(error)}). Make one with "
            f"`trtviz build MODEL.pt2 -o {folder}`."
        ) from error
    return record


def _decoded(record: dict[str, Any]) -> Manifest:
    library = record["library"]
    return Manifest(
        library=library and BuiltWith(package=library["package"], title=library["title"]),
        gpu=record["gpu"],
        model=record["model"],
        flags=tuple(record["flags"]),
        cuda_graphs=record["cuda_graphs"],
        files=record["files"],
        signature=_decoded_signature(record["signature"]),
        ranges={name: Range(**span) for name, span in record["ranges"].items()},
        graph=decode_graph(record["graph"]),
    )


def _decoded_signature(record: dict[str, Any]) -> Signature:
    return Signature(
        inputs=record["inputs"],
        outputs=record["outputs"],
        names=tuple(record["names"]),
        guards=tuple(record["guards"]),
        merged=tuple((unread, read) for unread, read in record["merged"]),
        limits=tuple((name, low, high) for name, low, high in record.get("limits", ())),
        size_names=tuple(record.get("size_names", ())),
    )


def shipped_flags(settings: Settings) -> list[str]:
    """The flags that build the model again, with each file named without its folder."""
    imports = [Path(name).name for name in settings.imports]
    calibration = [Path(source).name for source in settings.calibration]
    built = settings.replace(inputs=(), metrics=(), reference="")  # these only judge the result
    return built.replace(imports=imports, calibration=calibration).flags()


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
