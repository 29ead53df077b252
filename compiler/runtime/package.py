"""A built model as a folder: its engines, its PyTorch blocks' weights, and a manifest."""

import json
import shlex
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from compiler.engine.builder import build_engine
from compiler.engine.library import Library, load_library
from compiler.errors import InputError, first_line
from compiler.files import fill, replacing_together, safe_filename
from compiler.graph.codec import decode_snapshot, encode_snapshot
from compiler.graph.exported import Signature
from compiler.graph.ranges import Range
from compiler.graph.snapshot import Node, Snapshot
from compiler.outputs import Guard, remove_outdated
from compiler.partition.views import executable_graph
from compiler.program.weights import Weight, raw_bytes
from compiler.progress import Progress, Step
from compiler.runtime.devices import device_of, gpu_mismatch, gpu_problem, target_gpu
from compiler.runtime.engines import RunFailed
from compiler.runtime.gpu import GpuEngine
from compiler.runtime.manifest import (
    BUILT_FOLDER,
    FORMAT,
    MANIFEST,
    built_files,
    read_manifest,
    shipped_flags,
    shipped_graph,
)
from compiler.runtime.module import CompiledModule
from compiler.settings import Settings
from compiler.workbench import Workbench


def save_package(
    bench: Workbench, progress: Progress, settings: Settings, folder: Path, force: bool = False
) -> None:
    """The job behind ``trtviz build -o``. No file takes its place until all of them are written."""
    Guard.of(settings, bench.archive.path, force=force).check(folder, BUILT_FOLDER)
    graph = executable_graph(bench.partition(settings, progress))
    earlier, checksums = built_files(folder) or {}, {}
    with replacing_together() as scratch_for:
        # It takes its place first, so a build that is killed leaves no file that it does not list.
        manifest = scratch_for(folder / MANIFEST)
        for name, content in _contents(bench, settings, graph):
            progress(Step(f"Writing {name}"))
            fill(scratch_for(folder / name), content, folder / name)
            checksums[name] = zlib.crc32(content)
        text = json.dumps(_manifest(bench, settings, graph, checksums))
        fill(manifest, text, folder / MANIFEST)
    remove_outdated(folder, earlier, checksums)


def load_package(folder: Path) -> CompiledModule:
    manifest = read_manifest(folder)
    try:
        return _Package(folder, manifest).module()
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder / MANIFEST} is damaged ({first_line(error)}). Build it again."
        ) from error


def _contents(
    bench: Workbench, settings: Settings, graph: Snapshot
) -> Iterator[tuple[str, memoryview]]:
    for block in bench.partition(settings).engines:
        yield (
            f"{block.name}.engine",
            build_engine(bench.source(settings, block.nodes, block.name)).plan,
        )
    nodes = bench.lowered(settings).nodes
    for name, file in _weight_files(graph).items():
        yield file, raw_bytes(nodes[name].meta["weight"].tensor())


def _weight_files(graph: Snapshot) -> dict[str, str]:
    names = (node.name for node in graph.nodes if node.kind in ("weight", "state"))
    return {name: f"weight_{index}.bin" for index, name in enumerate(names)}


def _manifest(
    bench: Workbench, settings: Settings, graph: Snapshot, checksums: dict[str, int]
) -> dict[str, Any]:
    has_engines = bool(bench.partition(settings).engines)
    library = load_library(settings.library) if has_engines else None
    return {
        "format": FORMAT,
        "library": library and {"package": library.name, "title": library.title},
        "gpu": target_gpu(),
        "model": bench.archive.path.name,
        "flags": shipped_flags(settings),
        "cuda_graphs": settings.cuda_graphs,
        "files": checksums,
        "signature": bench.signature._asdict(),
        "ranges": bench.ranges(settings),
        "graph": encode_snapshot(shipped_graph(graph)),
    }


class _Package:
    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.folder, self.manifest = folder, manifest
        self.graph = decode_snapshot(manifest["graph"])
        self.weight_files = _weight_files(self.graph)
        words = ["trtviz", "build", manifest["model"], *manifest["flags"], "-o", str(folder)]
        self.rebuild = f"Build it again on this machine: {shlex.join(words)}"

    def module(self) -> CompiledModule:
        calls = [node for node in self.graph.ops if node.op.startswith("engine.")]
        plans = {call.name: self._read(f"{call.name}.engine") for call in calls}
        library = self._library() if calls else None
        engines = {
            call.name: self._engine(call, plans.pop(call.name), library)
            for call in calls
            if library
        }
        ranges = {name: Range(*span) for name, span in self.manifest["ranges"].items()}
        signature = Signature(**self.manifest["signature"])
        device = device_of("emulator" if gpu_problem() else "gpu")
        return CompiledModule(self.graph, self._weight, engines, signature, ranges, device)

    def _library(self) -> Library:
        built_with, built_for = self.manifest["library"], self.manifest["gpu"]
        library = load_library(built_with["package"])
        if library.title != built_with["title"]:
            raise InputError(
                f"{self.folder} was built by {built_with['title']}, and an engine loads only in "
                f"that release; this is {library.title}. {self.rebuild}"
            )
        if problem := gpu_problem():
            raise InputError(f"The engines in {self.folder} need a GPU: {problem}")
        if mismatch := gpu_mismatch(built_for):
            raise InputError(f"{self.folder} {mismatch} {self.rebuild}")
        return library

    def _engine(self, call: Node, plan: bytes, library: Library) -> GpuEngine:
        key = f"{self.manifest['files'][f'{call.name}.engine']}:{len(plan)}"
        try:
            return GpuEngine(
                call.name, library, plan, call.value.items, key, self.manifest["cuda_graphs"]
            )
        except RunFailed as error:
            raise InputError(f"{error} {self.rebuild}") from error

    def _weight(self, node: Node) -> Weight:
        data, dtype = (
            bytearray(self._read(self.weight_files[node.name])),
            getattr(torch, node.value.dtype),
        )
        flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
        return Weight.of(flat.reshape([int(size) for size in node.value.shape]))

    def _read(self, name: str) -> bytes:
        path = self.folder / safe_filename(name)
        try:
            data = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. {self.rebuild}") from error
        if zlib.crc32(data) != self.manifest["files"][name]:
            raise InputError(f"{path} is damaged, or from another build. {self.rebuild}")
        return data
