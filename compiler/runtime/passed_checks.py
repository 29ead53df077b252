"""Which engines have passed their known-answer test on this GPU, with this driver."""

from compiler.base import cache
from compiler.device.gpus import allows_tf32, driver_version, target_gpu


def recall_pass(*engine: object) -> bytes | None:
    """The note that was kept with the pass, or None if the engine must be checked."""
    note = cache.fetch("kernels", _key(engine)) if driver_version() else None
    return None if note is None else bytes(note)


def record_pass(*engine: object, note: bytes = b"") -> None:
    """It is kept beside the compiled kernels, so clearing those also repeats the check."""
    cache.store("kernels", _key(engine), note)


def _key(engine: tuple[object, ...]) -> str:
    return cache.digest("checked", engine, target_gpu(), driver_version(), allows_tf32())
