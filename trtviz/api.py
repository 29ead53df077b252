"""The Python API's functions. Each takes a ``.pt2`` file, an ``ExportedProgram`` or a module.

A module comes with ``example_inputs``, and perhaps ``dynamic_shapes`` as ``torch.export`` has them.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from compiler.base.errors import InputError
from compiler.protocol.results import Verification
from compiler.settings.options import Settings
from trtviz.session.built_folder import is_built_folder, verify_folder
from trtviz.session.model_source import LiveModel
from trtviz.session.saved_graphs import require_whole_model
from trtviz.session.session import Session

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.nn import Module

    from compiler.lowering.driver import Observer
    from compiler.runtime.module import CompiledModule
    from trtviz.bisection import Bisection

PathLike: TypeAlias = "str | os.PathLike[str]"
Model: TypeAlias = "PathLike | ExportedProgram | Module"


def open(
    model: Model,
    settings: Settings | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    in_process: bool | None = None,
) -> Session:
    """Open a model. Close the session, or use it in a ``with`` block.

    Work goes to a worker process, which a crash of the builder cannot take further. Only this
    process knows what was registered in it, so it does the work itself if it holds converters,
    passes or custom ops that ``settings.imports`` does not name. ``in_process`` overrides that.
    """
    source = _source(model, example_inputs, dynamic_shapes)
    session = Session(source, settings, in_process=bool(in_process))
    if in_process is None and not session.settings.imports and _has_local_extensions(session):
        session.close()
        session = Session(source, settings, in_process=True)
    return session


def compile(
    model: Model,
    settings: Settings | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    observers: Iterable[Observer] = (),
) -> CompiledModule:
    """The model as a module that runs its engines: on the GPU, or with none, on the emulator.

    Each of ``observers`` is called as ``observer("before" or "after", pass_name, program)``.
    """
    from compiler.worker.assemble import compile_archive

    source = _source(model, example_inputs, dynamic_shapes)
    with Session(source, settings, in_process=True) as session:
        require_whole_model(session.archive, "make one module of them")
        return compile_archive(session.archive, session.settings, observers)


def verify(
    model: Model | Session,
    settings: Settings | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
) -> Verification:
    """``model`` may also be a built folder, which is then checked as it is."""
    if isinstance(model, str | os.PathLike) and is_built_folder(Path(model)):
        _refuse_examples(example_inputs, dynamic_shapes)
        return verify_folder(Path(model), settings or Settings())
    with _opened(model, settings, example_inputs, dynamic_shapes) as session:
        return session.verify(settings)


def bisect(
    model: Model | Session,
    settings: Settings | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    **options: Any,
) -> Bisection:
    """``options`` are those of ``trtviz bisect``, such as ``strategy`` and ``find_all``."""
    from trtviz import bisection

    with _opened(model, settings, example_inputs, dynamic_shapes) as session:
        return bisection.bisect(session, settings, **options)


def export(
    model: Model | Session,
    path: PathLike,
    settings: Settings | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    **options: Any,
) -> None:
    """Write a map. ``options`` are those of ``trtviz export``, such as ``stage`` and ``detail``."""
    from trtviz.maps import export_map

    opened = _opened(model, settings, example_inputs, dynamic_shapes)
    with opened as session, _using(session, settings):
        export_map(session, Path(path), **options)


def view(
    model: Model | Session,
    settings: Settings | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
) -> Settings:
    """Open the terminal UI, and give the settings that the user ended with."""
    from trtviz.tui.app import run_tui

    with _opened(model, settings, example_inputs, dynamic_shapes) as session:
        session.settings = settings or session.settings
        return run_tui(session)


@contextmanager
def _opened(
    model: Model | Session, settings: Settings | None, example_inputs: Any, dynamic_shapes: Any
) -> Iterator[Session]:
    if isinstance(model, Session):
        _refuse_examples(example_inputs, dynamic_shapes)
        with model.steady():
            yield model
        return
    session = open(model, settings, example_inputs=example_inputs, dynamic_shapes=dynamic_shapes)
    with session, session.steady():
        yield session


@contextmanager
def _using(session: Session, settings: Settings | None) -> Iterator[None]:
    own, session.settings = session.settings, settings or session.settings
    try:
        yield
    finally:
        session.settings = own


def _source(model: Model, example_inputs: Any, dynamic_shapes: Any) -> Path | LiveModel:
    if isinstance(model, str | os.PathLike):
        _refuse_examples(example_inputs, dynamic_shapes)
        return Path(model)
    import torch

    from compiler.program.exporting import export_module
    from compiler.program.live_program import LiveProgram, live_module
    from compiler.program.private_dynamo import compiled_part

    if isinstance(model, torch.export.ExportedProgram):
        _refuse_examples(example_inputs, dynamic_shapes)
        return LiveProgram(model, "model.pt2")
    if not isinstance(model, torch.nn.Module):
        raise InputError(
            "Expected a .pt2 path, an ExportedProgram or an nn.Module, not a "
            f"{type(model).__name__}. Wrap a function in a module."
        )
    if example_inputs is None:
        raise InputError(
            f"{type(model).__name__} is a module, which torch.export must trace first. Pass "
            "example_inputs=(...), the arguments of one call."
        )
    module = model if (inner := compiled_part(model)) is None else inner
    return live_module(export_module(module, example_inputs, dynamic_shapes), module)


def _refuse_examples(example_inputs: Any, dynamic_shapes: Any) -> None:
    if example_inputs is not None or dynamic_shapes is not None:
        raise InputError(
            "example_inputs and dynamic_shapes are for an nn.Module, and this model is exported "
            "already. To run it on other inputs, use Settings(inputs=...)."
        )


def _has_local_extensions(session: Session) -> bool:
    if "torch" not in sys.modules:
        return False
    from compiler.worker.local_registrations import is_extended_here

    return is_extended_here(session.exported.snapshot)
