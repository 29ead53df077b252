"""The lines of a script that load the model."""

import importlib.util
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compiler.base.text import printable
from compiler.settings.options import Settings
from trtviz.session.session import Session

KNOWN_TO_TORCH = ("builtins.", "collections.", "torch.")


def user_import_lines(settings: Settings) -> Iterator[str]:
    for name in settings.imports:
        if name.endswith(".py"):
            yield f"__import__('runpy').run_path({str(Path(name).resolve())!r})"
        else:
            yield f"__import__({name!r})"


def lines(session: Session) -> Iterator[str]:
    for name in _foreign_types(session):
        yield f"# Loading needs the pytree type {printable(name)} to be registered."
        if _is_installed(module := name.rpartition(".")[0]):
            yield f"__import__({module!r})"
    path, program = str(session.model_file()), session.archive.program
    if program == "model":
        yield f"program = torch.export.load({path!r})"
    else:
        yield "from torch.export.pt2_archive._package import load_pt2"
        yield f"program = load_pt2({path!r}).exported_programs[{program!r}]"


def _foreign_types(session: Session) -> list[str]:
    """The classes that hold the model's inputs and results, such as those of transformers."""
    exported = session.exported
    specs = (exported.signature.inputs, exported.signature.outputs)
    names = {
        *(name for spec in specs for name in _types_in(json.loads(spec))),
        *exported.tuple_fields,
    }
    return sorted(name for name in names if not name.startswith(KNOWN_TO_TORCH))


def _types_in(spec: Any) -> Iterator[str]:
    if spec["type"]:
        yield spec["type"]
    for child in spec["children_spec"]:
        yield from _types_in(child)


def _is_installed(module: str) -> bool:
    """By its file, since asking importlib for a submodule would run the packages above it."""
    top, *rest = module.split(".")
    if top == "__main__" or not all(part.isidentifier() for part in (top, *rest)):
        return False
    if (found := importlib.util.find_spec(top)) is None or not rest:
        return found is not None
    places = [Path(folder, *rest) for folder in found.submodule_search_locations or ()]
    return any(place.is_dir() or place.with_suffix(".py").is_file() for place in places)
