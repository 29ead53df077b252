"""Why TensorRT would not load an engine, and what to do about it."""

from compiler.device.library import INSTALL, Library

DIAGNOSES = {
    "VERSION_MISMATCH": "Another release of TensorRT built it.",
    "UNSUPPORTED_CC": "It does not suit this GPU's compute capability.",
    "OLD_CUDA_DRIVER": "The NVIDIA driver is too old: update it.",
    "OLD_CUDA_RUNTIME": "The CUDA runtime is too old: update it.",
    "INSUFFICIENT_GPU_MEMORY": "The GPU is short of memory: free some, or lower the precision.",
    "MALFORMED_ENGINE": "Its data is damaged.",
    "CUDA_ERROR": "CUDA does not work: check the driver with nvidia-smi.",
}
"""By their names in TensorRT-RTX's ``EngineInvalidityDiagnostics``."""


def diagnosis(library: Library, plan: bytes | memoryview) -> str:
    """Ask only after a refusal: engines for a GPU that NVIDIA does not list run, though invalid."""
    findings = _findings(library, plan) if library.is_rtx else []
    sentences = [DIAGNOSES[name] for name in findings]
    if not findings or "UNSUPPORTED_CC" in findings:
        sentences.append(f"If TensorRT refuses this GPU, run: {INSTALL[library.name]}")
    return " ".join(sentences)


def _findings(library: Library, plan: bytes | memoryview) -> list[str]:
    _, bits = library.runtime.get_engine_validity(plan)
    known = library.trt.EngineInvalidityDiagnostics
    return [name for name in DIAGNOSES if bits & getattr(known, name).value]
