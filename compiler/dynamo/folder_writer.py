"""Writing the folder of graphs. It replaces what an earlier run saved there, and nothing else."""

from collections.abc import Callable
from pathlib import Path

from compiler.base.errors import InputError
from compiler.base.files import fill, replacing_together, unwritable
from compiler.base.outputs import FolderKind, Guard, checksum_of, remove_outdated, unchanged_files
from compiler.pt2.graph_folder import (
    GRAPH_FILE,
    MANIFEST,
    GraphFolder,
    SavedGraph,
    graph_file,
    read_graph_folder,
)
from compiler.pt2.memory_archive import MemoryArchive


def check_folder(folder: Path) -> None:
    """Refuse a folder in which a run might come to replace a file of the user's."""
    _check(folder, lambda name: name == MANIFEST or GRAPH_FILE.fullmatch(name))


def write_folder(
    folder: Path, contents: GraphFolder, new: tuple[SavedGraph, MemoryArchive] | None = None
) -> GraphFolder:
    """Write the manifest, and the file of one ``new`` graph. Gives what the folder then holds."""
    name = graph_file(new[0].number) if new else MANIFEST
    _check(folder, {MANIFEST, name}.__contains__)
    earlier = _checksums(folder)
    graphs = {g.number: g for g in contents.graphs if not g.file or (folder / g.file).exists()}
    with replacing_together() as scratch_for:
        if new:
            graph, archive = new
            try:
                archive.write(scratch := scratch_for(folder / name))
            except OSError as error:
                raise unwritable(folder / name, error.strerror or str(error)) from error
            graphs[graph.number] = graph._replace(file=name, checksum=checksum_of(scratch))
        contents = contents._replace(graphs=tuple(graphs[number] for number in sorted(graphs)))
        fill(scratch_for(folder / MANIFEST), contents.text(), folder / MANIFEST)
    remove_outdated(folder, earlier, contents.checksums)
    return contents


def _check(folder: Path, writes: Callable[[str], object]) -> None:
    def own_files(_: Path) -> list[str]:
        try:
            listed = read_graph_folder(folder).checksums
        except InputError:
            return []
        return [MANIFEST, *unchanged_files(folder, {n: c for n, c in listed.items() if writes(n)})]

    Guard().check(folder, FolderKind("a folder of graphs", writes, own_files))


def _checksums(folder: Path) -> dict[str, int]:
    try:
        return read_graph_folder(folder).checksums
    except InputError:
        return {}
