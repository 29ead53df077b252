"""Which runner this machine can use."""

import ctypes
import os
from functools import cache

import torch

from compiler.base.errors import InputError
from compiler.settings.options import Settings

ANY_GPU = "any"
OLDEST_FOR_ANY_GPU = (8, 0)
"""The least compute capability that suits an engine built with no GPU."""


def gpu_problem() -> str:
    """Why engines cannot run here, with the remedy; empty if they can."""
    if torch.cuda.is_available():
        return ""
    if torch.version.cuda is None:
        return (
            f"torch {torch.__version__} is built without CUDA. On a machine with an NVIDIA GPU, "
            "run: pip install --force-reinstall 'torch>=2.11,<2.15'"
        )
    return "torch finds no NVIDIA GPU. Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES."


def pick_runner(settings: Settings) -> str:
    if not settings.abilities.has_emulator and (gpu_problem() or settings.runner == "emulator"):
        raise InputError(
            f"{settings.abilities.title} needs a GPU to build, verify, profile or bisect, and has "
            f"no emulator. To emulate, use --target trtviz. {gpu_problem()}".rstrip()
        )
    if settings.runner == "emulator":
        return "emulator"
    problem = gpu_problem()
    if problem and settings.runner == "gpu":
        raise InputError(f"Running engines needs a GPU: {problem}")
    return "emulator" if problem else "gpu"


def device_of(runner: str) -> torch.device:
    return (
        torch.device("cuda", torch.cuda.current_device())
        if runner == "gpu"
        else torch.device("cpu")
    )


def target_gpu() -> str:
    """What engines are built for: this GPU, or with none, any of ``OLDEST_FOR_ANY_GPU`` on."""
    if not torch.cuda.is_available():
        return ANY_GPU
    major, minor = torch.cuda.get_device_capability()
    return f"{torch.cuda.get_device_name()} (compute capability {major}.{minor})"


def overlaps_kernels() -> bool:
    """Whether engines are built for a GPU on which a kernel can start before the last has ended."""
    return not torch.cuda.is_available() or torch.cuda.get_device_capability() >= (9, 0)


@cache
def driver_version() -> str:
    """Such as ``580.65.06``. Empty if NVIDIA's management library does not say."""
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return ""
    version = ctypes.create_string_buffer(80)
    if library.nvmlInit_v2() == 0:
        library.nvmlSystemGetDriverVersion(version, len(version))
        library.nvmlShutdown()
    return version.value.decode()


def gpu_mismatch(built_for: str) -> str:
    """Why engines built for a ``target_gpu()`` do not suit this machine's GPU; empty if they do."""
    here = target_gpu()
    if built_for != ANY_GPU:
        is_same = _capability_in(built_for) == _capability_in(here)
        return "" if is_same else f"was built for {built_for}, not {here}."
    if torch.cuda.get_device_capability() >= OLDEST_FOR_ANY_GPU:
        return ""
    major, minor = OLDEST_FOR_ANY_GPU
    return (
        f"was built with no GPU, and so for compute capability {major}.{minor} or later, "
        f"not {here}."
    )


def _capability_in(gpu: str) -> str:
    return gpu.rpartition("(")[2]


def allows_tf32() -> bool:
    """TensorRT-RTX ignores its own TF32 flag. Only NVIDIA's variable gives full fp32 products."""
    return os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
