"""The debugger for compiling PyTorch models to TensorRT."""

import importlib
from typing import TYPE_CHECKING, Any

from trtviz.version import VERSION as __version__

# Each name is imported when it is first used: some need torch, which the terminal UI never loads.
_HOMES = {
    "trtviz.api": ("open", "compile", "load", "verify", "bisect", "export", "view"),
    "trtviz.session.session": ("Session",),
    "trtviz.profiling": ("profile", "tune"),
    "compiler.settings.options": ("Settings",),
    "compiler.settings.file": ("read_settings", "write_settings"),
    "compiler.base.errors": ("TrtvizError", "InputError", "CheckFailed"),
    "compiler.convert.registry": ("converter", "converter_for", "Decline"),
    "compiler.convert.network": ("Network",),
    "compiler.convert.tensor": ("Tensor",),
    "compiler.lowering.pipeline": ("lowering_pass",),
    "compiler.program.program": ("Program",),
    "compiler.runtime.module": ("CompiledModule",),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}

if TYPE_CHECKING:
    from compiler.base.errors import CheckFailed, InputError, TrtvizError
    from compiler.convert.network import Network
    from compiler.convert.registry import Decline, converter, converter_for
    from compiler.convert.tensor import Tensor
    from compiler.lowering.pipeline import lowering_pass
    from compiler.program.program import Program
    from compiler.runtime.module import CompiledModule
    from compiler.settings.file import read_settings, write_settings
    from compiler.settings.options import Settings
    from trtviz.api import bisect, compile, export, load, open, verify, view
    from trtviz.profiling import profile, tune
    from trtviz.session.session import Session

__all__ = [
    "CheckFailed",
    "CompiledModule",
    "Decline",
    "InputError",
    "Network",
    "Program",
    "Session",
    "Settings",
    "Tensor",
    "TrtvizError",
    "__version__",
    "bisect",
    "compile",
    "converter",
    "converter_for",
    "export",
    "load",
    "lowering_pass",
    "open",
    "profile",
    "read_settings",
    "tune",
    "verify",
    "view",
    "write_settings",
]


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'trtviz' has no attribute {name!r}")
    if name.startswith("converter"):  # ours come first, so that the user's replace them
        importlib.import_module("compiler.convert.families")
    return getattr(importlib.import_module(_HOME_OF[name]), name)
