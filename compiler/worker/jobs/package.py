"""The job that writes a built folder: engines, the PyTorch blocks' weights, and a manifest."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler.base.files import fill, replacing_together
from compiler.base.outputs import Guard, remove_outdated
from compiler.device.gpus import target_gpu
from compiler.device.library import load_library
from compiler.engine.builder import build_engine
from compiler.engine.spec import EngineSpec
from compiler.graph.snapshot import Snapshot
from compiler.partition.views import executable_graph
from compiler.program.weights import raw_bytes
from compiler.protocol.progress import Progress, Step
from compiler.runtime.known_answers import KnownAnswers, encode_tests
from compiler.runtime.manifest import (
    BUILT_FOLDER,
    CHECKS,
    MANIFEST,
    BuiltWith,
    Manifest,
    built_files,
    manifest_text,
    shipped_flags,
    shipped_graph,
)
from compiler.runtime.package import weight_files
from compiler.settings.options import Settings
from compiler.worker.checking.answers import known_answers
from compiler.worker.checking.check import can_check, check_engine, untested_note
from compiler.worker.loaded_model import LoadedModel


def save_package(
    model: LoadedModel, progress: Progress, settings: Settings, folder: Path, force: bool = False
) -> tuple[str, ...]:
    """The job behind ``trtviz build -o``. No file takes its place until all of them are written."""
    Guard.of(settings.files(), model.archive.path, force=force).check(folder, BUILT_FOLDER)
    graph = executable_graph(model.partition(settings, progress))
    specs, tests, notes = _checked_specs(model, progress, settings)
    earlier, checksums = built_files(folder) or {}, {}
    with replacing_together() as scratch_for:
        # It takes its place first, so a build that is killed leaves no file that it does not list.
        manifest = scratch_for(folder / MANIFEST)
        for name, content in _contents(model, settings, graph, specs, tests):
            progress(Step(f"Writing {name}"))
            fill(scratch_for(folder / name), content, folder / name)
            checksums[name] = zlib.crc32(content)
        text = manifest_text(_manifest(model, settings, graph, checksums))
        fill(manifest, text, folder / MANIFEST)
    remove_outdated(folder, earlier, checksums)
    return tuple(filter(None, notes))


def _checked_specs(
    model: LoadedModel, progress: Progress, settings: Settings
) -> tuple[list[EngineSpec], dict[str, KnownAnswers], list[str]]:
    """With no GPU, the tests are only written, and ``load`` runs them."""
    specs, tests, notes = [], {}, []
    for block in model.partition(settings).engines:
        spec = model.engine_spec(settings, block.nodes, block.name)
        if settings.check:
            progress(Step(f"Working out the known answers of {block.name}"))
            test = tests[block.name] = known_answers(spec)
            if test.missing:
                notes.append(untested_note(block.name, test))
            elif can_check(settings):
                checked = check_engine(spec)
                spec = checked.spec
                notes.append(checked.note)
        specs.append(spec)
    return specs, tests, notes


def _contents(
    model: LoadedModel,
    settings: Settings,
    graph: Snapshot,
    specs: Sequence[EngineSpec],
    tests: Mapping[str, KnownAnswers],
) -> Iterator[tuple[str, memoryview]]:
    for spec in specs:
        yield f"{spec.name}.engine", build_engine(spec).plan
    if tests:
        yield CHECKS, memoryview(encode_tests(tests))
    nodes = model.lowered(settings).nodes
    for name, file in weight_files(graph).items():
        yield file, raw_bytes(nodes[name].meta["weight"].tensor())


def _manifest(
    model: LoadedModel, settings: Settings, graph: Snapshot, checksums: dict[str, int]
) -> Manifest:
    has_engines = bool(model.partition(settings).engines)
    library = load_library(settings.library) if has_engines else None
    return Manifest(
        library=BuiltWith(library.name, library.title) if library else None,
        gpu=target_gpu(),
        model=model.archive.path.name,
        flags=tuple(shipped_flags(settings)),
        cuda_graphs=settings.cuda_graphs,
        files=checksums,
        signature=model.signature.named(settings.size_names),
        ranges=model.ranges(settings),
        graph=shipped_graph(graph),
    )
