"""The debugger for compiling PyTorch models to TensorRT."""

import importlib
from typing import TYPE_CHECKING, Any

from trtviz.version import VERSION as __version__

# Each name is imported when it is first used: some need torch, which the terminal UI never loads.
_HOMES = {
    # Functions, sessions, settings and errors
    "trtviz.api": ("open", "compile", "verify", "bisect", "export", "view"),
    "trtviz.loading": ("load",),
    "trtviz.session.session": ("Session",),
    "trtviz.profiling": ("profile", "tune"),
    "compiler.settings.options": ("Settings",),
    "compiler.settings.file": ("read_settings", "write_settings"),
    "compiler.base.errors": ("TrtvizError", "InputError", "CheckFailed"),
    "trtviz.session.executors": ("Cancelled",),
    "compiler.runtime.module": ("CompiledModule",),
    # For converters
    "compiler.convert.registry": ("converter", "converter_for", "Decline"),
    "compiler.convert.network": ("Network",),
    "compiler.convert.tensor": ("Tensor", "Operand", "Size"),
    "compiler.device.dtypes": ("DYNAMIC",),
    "compiler.program.private_bounds": ("is_at_most",),
    # For passes
    "compiler.lowering.pipeline": ("lowering_pass",),
    "compiler.program.program": (
        "Program",
        "Body",
        "Replacement",
        "fake_of",
        "weight_of",
        "origin_of",
        "is_op",
    ),
    "compiler.program.ops": ("arguments", "set_argument", "op_name"),
    "compiler.program.fakes": ("value_of",),
    "compiler.program.private": ("same_size",),
    "compiler.program.weights": ("Weight", "WeightsMissing"),
    # What the functions and sessions return
    "compiler.graph.lowered": ("Stage", "Reason", "LoweredModel", "Verdict", "FailedPass"),
    "compiler.graph.stopped": ("PassFailed",),
    "compiler.graph.origin": ("Frame", "Origin"),
    "compiler.graph.ranges": ("Range",),
    "compiler.graph.size_names": ("NamedSize", "SizeNames"),
    "compiler.graph.symbols": ("Axis", "Symbol"),
    "compiler.graph.snapshot": ("Snapshot", "Node", "Named", "Ref"),
    "compiler.graph.subgraph": ("Boundary",),
    "compiler.graph.values": ("Value",),
    "compiler.partition.result": ("Partition", "Block", "Summary"),
    "compiler.protocol.bisecting": (
        "Finding",
        "FixEntry",
        "NodeError",
        "Sample",
        "Span",
        "Suspect",
    ),
    "compiler.protocol.events": (
        "BuildFinished",
        "BuildStarted",
        "PassStarted",
        "ConverterStarted",
        "TrialUnderway",
    ),
    "compiler.protocol.progress": ("Step",),
    "compiler.protocol.quantized": ("QuantizedProduct",),
    "compiler.protocol.results": (
        "Verification",
        "BlockComparison",
        "Case",
        "Comparison",
        "Spread",
        "EngineResult",
        "Port",
    ),
    "compiler.protocol.timings": ("Profile", "Breakdown", "Candidate", "LayerTime", "Timing"),
    "compiler.pt2.exported": ("Exported", "Signature", "Stored"),
    "compiler.settings.targets": ("Abilities",),
    "trtviz.bisection.result": ("Bisection", "Culprit"),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
_MODULES = ("shaping", "numerics")

if TYPE_CHECKING:
    from compiler.base.errors import CheckFailed, InputError, TrtvizError
    from compiler.convert.network import Network
    from compiler.convert.registry import Decline, converter, converter_for
    from compiler.convert.tensor import Operand, Size, Tensor
    from compiler.device.dtypes import DYNAMIC
    from compiler.graph.lowered import FailedPass, LoweredModel, Reason, Stage, Verdict
    from compiler.graph.origin import Frame, Origin
    from compiler.graph.ranges import Range
    from compiler.graph.size_names import NamedSize, SizeNames
    from compiler.graph.snapshot import Named, Node, Ref, Snapshot
    from compiler.graph.stopped import PassFailed
    from compiler.graph.subgraph import Boundary
    from compiler.graph.symbols import Axis, Symbol
    from compiler.graph.values import Value
    from compiler.lowering.pipeline import lowering_pass
    from compiler.partition.result import Block, Partition, Summary
    from compiler.program.fakes import value_of
    from compiler.program.ops import arguments, op_name, set_argument
    from compiler.program.private import same_size
    from compiler.program.private_bounds import is_at_most
    from compiler.program.program import (
        Body,
        Program,
        Replacement,
        fake_of,
        is_op,
        origin_of,
        weight_of,
    )
    from compiler.program.weights import Weight, WeightsMissing
    from compiler.protocol.bisecting import Finding, FixEntry, NodeError, Sample, Span, Suspect
    from compiler.protocol.events import (
        BuildFinished,
        BuildStarted,
        ConverterStarted,
        PassStarted,
        TrialUnderway,
    )
    from compiler.protocol.progress import Step
    from compiler.protocol.quantized import QuantizedProduct
    from compiler.protocol.results import (
        BlockComparison,
        Case,
        Comparison,
        EngineResult,
        Port,
        Spread,
        Verification,
    )
    from compiler.protocol.timings import Breakdown, Candidate, LayerTime, Profile, Timing
    from compiler.pt2.exported import Exported, Signature, Stored
    from compiler.runtime.module import CompiledModule
    from compiler.settings.file import read_settings, write_settings
    from compiler.settings.options import Settings
    from compiler.settings.targets import Abilities
    from trtviz import numerics, shaping
    from trtviz.api import bisect, compile, export, open, verify, view
    from trtviz.bisection.result import Bisection, Culprit
    from trtviz.loading import load
    from trtviz.profiling import profile, tune
    from trtviz.session.executors import Cancelled
    from trtviz.session.session import Session

__all__ = [
    "DYNAMIC",
    "Abilities",
    "Axis",
    "Bisection",
    "Block",
    "BlockComparison",
    "Body",
    "Boundary",
    "Breakdown",
    "BuildFinished",
    "BuildStarted",
    "Cancelled",
    "Candidate",
    "Case",
    "CheckFailed",
    "Comparison",
    "CompiledModule",
    "ConverterStarted",
    "Culprit",
    "Decline",
    "EngineResult",
    "Exported",
    "FailedPass",
    "Finding",
    "FixEntry",
    "Frame",
    "InputError",
    "LayerTime",
    "LoweredModel",
    "Named",
    "NamedSize",
    "Network",
    "Node",
    "NodeError",
    "Operand",
    "Origin",
    "Partition",
    "PassFailed",
    "PassStarted",
    "Port",
    "Profile",
    "Program",
    "QuantizedProduct",
    "Range",
    "Reason",
    "Ref",
    "Replacement",
    "Sample",
    "Session",
    "Settings",
    "Signature",
    "Size",
    "SizeNames",
    "Snapshot",
    "Span",
    "Spread",
    "Stage",
    "Step",
    "Stored",
    "Summary",
    "Suspect",
    "Symbol",
    "Tensor",
    "Timing",
    "TrialUnderway",
    "TrtvizError",
    "Value",
    "Verdict",
    "Verification",
    "Weight",
    "WeightsMissing",
    "__version__",
    "arguments",
    "bisect",
    "compile",
    "converter",
    "converter_for",
    "export",
    "fake_of",
    "is_at_most",
    "is_op",
    "load",
    "lowering_pass",
    "numerics",
    "op_name",
    "open",
    "origin_of",
    "profile",
    "read_settings",
    "same_size",
    "set_argument",
    "shaping",
    "tune",
    "value_of",
    "verify",
    "view",
    "weight_of",
    "write_settings",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"trtviz.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'trtviz' has no attribute {name!r}")
    from trtviz.session.own_compiler import require_own_compiler

    require_own_compiler()
    if name.startswith("converter"):  # ours come first, so that the user's replace them
        importlib.import_module("compiler.convert.families")
    return getattr(importlib.import_module(_HOME_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
