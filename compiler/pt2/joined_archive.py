"""A folder of ``torch.compile``'s graphs, read as if it were one .pt2."""

import json
import shlex
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from compiler.base.cache import digest
from compiler.base.errors import InputError, first_line
from compiler.base.fingerprint import file_stamps
from compiler.pt2.archive import Archive
from compiler.pt2.exported import MALFORMED, collector_paused
from compiler.pt2.graph_folder import MANIFEST, is_graph_folder, read_graph_folder
from compiler.pt2.joining import Joiner, weight_prefix
from compiler.pt2.memory_archive import (
    GRAPH,
    SAMPLE_INPUTS,
    WEIGHT_FOLDERS,
    Contents,
    MemoryArchive,
    index_of,
)

JoinInputs = Callable[[Sequence[tuple[Archive, int]]], bytes]
"""From some archives' example inputs, each by its position, to the member that holds them all."""
COPIED = ("archive_format", "archive_version", ".data/version", "byteorder")


def open_archive(path: Path, program: str = "", join_inputs: JoinInputs | None = None) -> Archive:
    """A .pt2, or a folder of graphs. Only torch can join the example inputs of those."""
    return JoinedArchive(path, join_inputs) if is_graph_folder(path) else Archive(path, program)


def require_a_graph(archive: Archive, action: str) -> None:
    """Refuses a folder with no graph. ``action`` completes "so there is nothing to ..."."""
    if not isinstance(archive, JoinedArchive) or archive.folder.shown:
        return
    failure = next((graph.failure for graph in archive.folder.graphs if graph.failure), "")
    cause = f" One ran in PyTorch, because {failure.rstrip('.')}." if failure else ""
    raise InputError(
        f"torch.compile saved no graph in {archive.path}, so there is nothing to {action}.{cause} "
        f"`trtviz report {shlex.quote(str(archive.path))}` lists what stood in its way."
    )


class JoinedArchive(MemoryArchive):
    def __init__(self, path: Path, join_inputs: JoinInputs | None = None) -> None:
        self._stamp = file_stamps([str(path / MANIFEST)])
        self.folder, self._join_inputs = read_graph_folder(path), join_inputs
        self._whole: dict[str, bytes] = {}
        self._borrowed: dict[str, tuple[Archive, str]] = {}
        with ExitStack() as opened:
            self._parts = {
                graph.number: opened.enter_context(closing(Archive(path / graph.file)))
                for graph in self.folder.shown
            }
            self._join(path)
            opened.pop_all()
        identity = digest(self.folder, [part.identity for part in self._parts.values()])
        named = path if path.name not in ("", "..") else path.resolve()
        sizes = {name: len(content) for name, content in self._whole.items()}
        sizes[SAMPLE_INPUTS] = int(join_inputs is not None)  # all that counts is whether it is 0
        super().__init__(Contents(named, identity, sizes, self._read))
        for name, (part, own) in self._borrowed.items():
            if member := part.member(own):
                self.members[name] = member

    def close(self) -> None:
        for part in self._parts.values():
            part.close()

    def is_current(self) -> bool:
        is_same = file_stamps(self._stamp) == self._stamp
        return is_same and all(part.is_current() for part in self._parts.values())

    def is_intact(self) -> bool:
        return all(part.is_intact() for part in self._parts.values())

    def read_into(self, name: str, start: int, buffer: memoryview) -> None:
        self._required(name)
        part, member = self._borrowed[name]
        part.read_into(member, start, buffer)

    def read_bounded(self, name: str, limit: int) -> bytes:
        part, member = self._borrowed.get(name, (None, ""))
        return part.read_bounded(member, limit) if part else self.read(name)

    def _join(self, path: Path) -> None:
        joiner = Joiner(self.folder.breaks)
        try:
            with collector_paused():
                for graph in self.folder.shown:
                    part = self._parts[graph.number]
                    joiner.add(graph, part.read_json(f"models/{part.program}.json"))
                self._whole[GRAPH] = json.dumps(joiner.document()).encode()
            for folder in WEIGHT_FOLDERS:
                self._whole[index_of(folder)] = json.dumps({"config": self._index(folder)}).encode()
        except (*MALFORMED, RecursionError) as error:
            raise InputError(
                f"The graphs in {path} are damaged, or are not those that {MANIFEST} describes "
                f"({first_line(error)[:200]}). Save them again."
            ) from error
        self._examples = [(self._parts[graph], position) for graph, position in joiner.examples]
        for part in self._parts.values():
            self._borrowed |= {name: (part, name) for name in COPIED}

    def _index(self, folder: str) -> dict[str, Any]:
        entries = {}
        for number, part in self._parts.items():
            for path, entry in part.read_json(index_of(folder, part.program))["config"].items():
                own, name = entry["path_name"], f"{entry['path_name']}_{number}"
                entries[weight_prefix(number) + path] = entry | {"path_name": name}
                self._borrowed[f"data/{folder}/{name}"] = part, f"data/{folder}/{own}"
        return entries

    def _read(self, name: str) -> bytes:
        if name == SAMPLE_INPUTS:
            return self._join_inputs(self._examples) if self._join_inputs else b""
        if name in self._whole:
            return self._whole[name]
        part, member = self._borrowed[name]
        return part.read(member)
