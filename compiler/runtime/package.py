"""Loading a built folder as a module."""

import os
import shlex
import zlib
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

import torch

from compiler.base.errors import CheckFailed, InputError
from compiler.base.files import safe_filename
from compiler.device.gpus import device_of, driver_version, gpu_mismatch, gpu_problem
from compiler.device.library import Library, load_library
from compiler.graph.snapshot import Node, Snapshot
from compiler.program.host_bytes import new_bytes
from compiler.program.ops import Engine
from compiler.program.weights import Weight
from compiler.runtime.engines import RunFailed
from compiler.runtime.gpu import GpuEngine, sharing_memory
from compiler.runtime.known_answers import KnownAnswers, decode_tests
from compiler.runtime.manifest import (
    CHECKS,
    DAMAGE,
    Manifest,
    damaged,
    read_manifest,
)
from compiler.runtime.module import CompiledModule
from compiler.runtime.passed_checks import recall_pass, record_pass

READERS = 4


def load_package(folder: Path, check: bool = True) -> CompiledModule:
    manifest = read_manifest(folder)
    try:
        with ThreadPoolExecutor(READERS) as pool:
            return _Package(folder, manifest, pool).module(check)
    except DAMAGE as error:
        raise damaged(folder, error) from error


def weight_files(graph: Snapshot) -> dict[str, str]:
    names = (node.name for node in graph.nodes if node.kind in ("weight", "state"))
    return {name: f"weight_{index}.bin" for index, name in enumerate(names)}


class _Package:
    def __init__(self, folder: Path, manifest: Manifest, pool: Executor) -> None:
        self.folder, self.manifest, self._pool = folder, manifest, pool
        self.graph = manifest.graph
        self.weight_files = weight_files(self.graph)
        words = ["trtviz", "build", manifest.model, *manifest.flags, "-o", str(folder)]
        self.rebuild = f"Build it again on this machine: {shlex.join(words)}"

    def module(self, check: bool) -> CompiledModule:
        calls = [node for node in self.graph.ops if node.is_engine_call]
        plans, library = self._plans_and_library(calls) if calls else ({}, None)
        engines = sharing_memory(
            self._engine(call, plans.pop(call.name), library) for call in calls if library
        )
        if check and CHECKS in self.manifest.files:
            for name, test in decode_tests(bytes(self._read(CHECKS))).items():
                self._check(name, engines[name], test)
        signature, ranges = self.manifest.signature, self.manifest.ranges
        device = device_of("emulator" if gpu_problem() else "gpu")
        graphs = self.manifest.cuda_graphs
        return CompiledModule(
            self.graph, self._weight, engines, signature, ranges, device, cuda_graphs=graphs
        )

    def _plans_and_library(self, calls: Sequence[Node]) -> tuple[dict[str, memoryview], Library]:
        """The files are read while TensorRT and CUDA start. A damaged one is reported first."""
        reads = {call.name: self._pool.submit(self._read, f"{call.name}.engine") for call in calls}
        self._pool.submit(driver_version)  # the check asks for it, and the answer is kept
        try:
            library = self._library()
        finally:
            plans = {name: read.result() for name, read in reads.items()}
        return plans, library

    def _library(self) -> Library:
        built_with, built_for = self.manifest.library, self.manifest.gpu
        if built_with is None:
            raise ValueError("it has engines, but names no library")
        library = load_library(built_with.package)
        if library.title != built_with.title:
            raise InputError(
                f"{self.folder} was built by {built_with.title}, and an engine loads only in "
                f"that release; this is {library.title}. {self.rebuild}"
            )
        if problem := gpu_problem():
            raise InputError(f"The engines in {self.folder} need a GPU: {problem}")
        if mismatch := gpu_mismatch(built_for):
            raise InputError(f"{self.folder} {mismatch} {self.rebuild}")
        return library

    def _engine(self, call: Node, plan: memoryview, library: Library) -> GpuEngine:
        key = f"{self.manifest.files[f'{call.name}.engine']}:{len(plan)}"
        try:
            return GpuEngine(call.name, library, plan, call.value.items, key)
        except RunFailed as error:
            raise InputError(f"{error} {self.rebuild}") from error

    def _check(self, name: str, engine: Engine, test: KnownAnswers) -> None:
        """TensorRT-RTX compiles the kernels here, so no other machine can vouch for them."""
        identity = self.manifest.files[f"{name}.engine"], test
        if recall_pass(*identity) is not None:
            return
        if fault := test.fault(engine):
            raise CheckFailed(
                f"{name} in {self.folder} gives wrong results on this GPU: {fault}. "
                f"A build on this GPU cures that, or names its cause. {self.rebuild}"
            )
        record_pass(*identity)

    def _weight(self, node: Node) -> Weight:
        data, dtype = self._read(self.weight_files[node.name]), getattr(torch, node.value.dtype)
        flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
        return Weight.of(flat.reshape([int(size) for size in node.value.shape]))

    def _read(self, name: str) -> memoryview:
        """Into memory of its own. A mapping could change after its checksum was taken."""
        path = self.folder / safe_filename(name)
        try:
            with path.open("rb") as stream:
                room = new_bytes(os.fstat(stream.fileno()).st_size).numpy().data
                data = room[: stream.readinto(room)]
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. {self.rebuild}") from error
        if zlib.crc32(data) != self.manifest.files[name]:
            raise InputError(f"{path} is damaged, or from another build. {self.rebuild}")
        return data
