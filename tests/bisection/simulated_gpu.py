"""A simulated GPU: engines are emulated, and go wrong where a rule says so."""

import sys

import torch

from compiler.device import gpus
from compiler.device.kernels import kernels_in
from compiler.engine import builder
from compiler.engine.mending.faults import FAULTS
from compiler.runtime.emulated import EmulatedEngine
from compiler.worker import assemble
from compiler.worker.engines import emulated_engine
from compiler.worker.jobs import handlers  # noqa: F401  (imports all that is patched below)
from compiler.worker.jobs.bisect.piece_engine import PieceEngine


def has_a_known_wrong_kernel(spec):
    """A rule by TensorRT's own choice of kernels, so that a barrier must break a real fusion."""
    kernels = kernels_in(builder.build_engine(spec, keep=False).plan)
    return any(f.is_suspect(kernel) for kernel in kernels for f in FAULTS if f.must_go)


def fuses(*pairs):
    """A rule: wrong if both nodes of a pair are in the engine, with no barrier after the first."""

    def is_wrong(spec):
        return any({a, b} <= set(spec.layer_names) and a not in spec.barriers for a, b in pairs)

    return is_wrong


def simulate_gpu(monkeypatch, is_wrong, in_tf32=False):
    """For sessions in this process. ``is_wrong`` takes an engine's specification.

    With ``in_tf32``, all that is wrong with an engine is that it rounds its inputs.
    """
    wrong = _Rounding if in_tf32 else _Wrong
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)

    def engine(spec, *_):
        right = emulated_engine(spec)
        return wrong(spec.name, right.network, right.outputs) if is_wrong(spec) else right

    real_device_of, real_load = gpus.device_of, PieceEngine.load
    for module in [m for name, m in sys.modules.items() if name.startswith("compiler.")]:
        if vars(module).get("device_of") is real_device_of:
            monkeypatch.setattr(module, "device_of", lambda runner: torch.device("cpu"))
    monkeypatch.setattr(gpus, "gpu_problem", lambda: "")
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(builder.Mender, "mend", lambda mender, plan: [])
    monkeypatch.setattr(PieceEngine, "build", lambda piece: None)
    monkeypatch.setattr(assemble, "gpu_engine", engine)
    monkeypatch.setattr(
        PieceEngine,
        "load",
        lambda piece, runner: engine(piece._spec) if runner == "gpu" else real_load(piece, runner),
    )


class _Wrong(EmulatedEngine):
    def __call__(self, *inputs):
        return tuple(result * 1.5 + 0.5 for result in super().__call__(*inputs))


class _Rounding(EmulatedEngine):
    def __call__(self, *inputs):
        return super().__call__(*(x.half().float() for x in inputs))
