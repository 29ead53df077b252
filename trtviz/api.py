"""The functions of the Python API. Each takes a ``.pt2`` file or an ``ExportedProgram``."""

from __future__ import annotations

import os
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from compiler.base.errors import InputError
from compiler.protocol.results import Verification
from compiler.settings.options import Settings
from trtviz.session.built_folder import is_built_folder, verify_folder
from trtviz.session.session import Session

if TYPE_CHECKING:
    from torch.export import ExportedProgram

    from compiler.lowering.driver import Observer
    from compiler.runtime.module import CompiledModule
    from trtviz.bisection import Bisection

PathLike: TypeAlias = "str | os.PathLike[str]"
Model: TypeAlias = "PathLike | ExportedProgram"


def open(
    model: Model, settings: Settings | None = None, *, in_process: bool | None = None
) -> Session:
    """Open a model. Close the session, or use it in a ``with`` block.

    Work goes to a worker process, which a crash of the builder cannot take further. Only this
    process knows what was registered in it, so it does the work itself if it holds converters,
    passes or custom ops that ``settings.imports`` does not name. ``in_process`` overrides that.
    """
    settings = settings or Settings()
    if isinstance(model, str | os.PathLike):
        path, folder = Path(model), None
    else:
        folder = tempfile.TemporaryDirectory(prefix="trtviz-")
        path = _saved(model, Path(folder.name))
    session = Session(path, settings, in_process=bool(in_process))
    if in_process is None and not settings.imports and _has_local_extensions(session):
        session.close()
        session = Session(path, settings, in_process=True)
    if folder:
        weakref.finalize(session, folder.cleanup)
    return session


def compile(
    model: Model, settings: Settings | None = None, *, observers: Iterable[Observer] = ()
) -> CompiledModule:
    """The model as a module that runs its engines: on the GPU, or with none, on the emulator.

    Each of ``observers`` is called as ``observer("before" or "after", pass_name, program)``.
    """
    from compiler.worker.assemble import compile_file

    with open(model, settings, in_process=True) as session:
        return compile_file(session.path, session.settings, observers)


def load(folder: PathLike) -> CompiledModule:
    """The module that ``trtviz build -o folder`` wrote. It needs no ``.pt2``."""
    from compiler.program.modes import compiling_modes
    from compiler.runtime.package import load_package

    with compiling_modes():
        return load_package(Path(folder))


def verify(model: Model | Session, settings: Settings | None = None) -> Verification:
    """``model`` may also be a built folder, which is then checked as it is."""
    if isinstance(model, str | os.PathLike) and is_built_folder(Path(model)):
        return verify_folder(Path(model), settings or Settings())
    with _opened(model, settings) as session:
        return session.verify(settings)


def bisect(model: Model | Session, settings: Settings | None = None, **options: Any) -> Bisection:
    """``options`` are those of ``trtviz bisect``, such as ``strategy`` and ``find_all``."""
    from trtviz import bisection

    with _opened(model, settings) as session:
        return bisection.bisect(session, settings, **options)


def export(
    model: Model | Session, path: PathLike, settings: Settings | None = None, **options: Any
) -> None:
    """Write a map. ``options`` are those of ``trtviz export``, such as ``stage`` and ``detail``."""
    from trtviz.maps import export_map

    with _opened(model, settings) as session, _using(session, settings):
        export_map(session, Path(path), **options)


def view(model: Model | Session, settings: Settings | None = None) -> Settings:
    """Open the terminal UI, and give the settings that the user ended with."""
    from trtviz.tui.app import run_tui

    with _opened(model, settings) as session:
        session.settings = settings or session.settings
        run_tui(session)
        return session.lasting()


@contextmanager
def _opened(model: Model | Session, settings: Settings | None) -> Iterator[Session]:
    if isinstance(model, Session):
        yield model
    else:
        with open(model, settings) as session:
            yield session


@contextmanager
def _using(session: Session, settings: Settings | None) -> Iterator[None]:
    own, session.settings = session.settings, settings or session.settings
    try:
        yield
    finally:
        session.settings = own


def _saved(program: ExportedProgram, folder: Path) -> Path:
    import torch

    from compiler.program.modes import compiling_modes
    from compiler.program.shared_weights import addresses_of

    if not isinstance(program, torch.export.ExportedProgram):
        raise InputError(
            f"Expected a .pt2 path or an ExportedProgram, not a {type(program).__name__}. "
            "Pass torch.export.export(model, example_inputs)."
        )
    with compiling_modes():
        torch.export.save(program, folder / "model.pt2", extra_files=addresses_of(program))
    return folder / "model.pt2"


def _has_local_extensions(session: Session) -> bool:
    if "torch" not in sys.modules:
        return False
    from compiler.worker.local_registrations import is_extended_here

    return is_extended_here(session.exported.snapshot)
