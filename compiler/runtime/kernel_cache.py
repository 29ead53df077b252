"""The kernels that TensorRT-RTX compiles for an engine on this GPU, kept from run to run."""

import zlib
from typing import Any

import torch

from compiler.base import cache
from compiler.device.gpus import allows_tf32, target_gpu
from compiler.device.library import Library


class Kernels:
    """TensorRT's runtime cache. ``config`` makes a context that uses it, and must outlive that."""

    def __init__(self, library: Library, engine: Any, key: str, device: torch.device) -> None:
        """With no ``key``, nothing is kept."""
        self._device = device
        self._entry = key and cache.digest(key, library.title, target_gpu(), allows_tf32())
        self.config = engine.create_runtime_config()
        # An engine that can be captured into a CUDA graph allocates nothing itself.
        strategy = library.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        self.config.set_execution_context_allocation_strategy(strategy)
        self._cache = self.config.create_runtime_cache()
        self._checksum: int | None = None
        kept = cache.fetch("kernels", self._entry) if self._entry else None
        if kept is not None and self._cache.deserialize(bytes(kept)):
            self._checksum = zlib.crc32(kept)
        self.config.set_runtime_cache(self._cache)

    def save(self) -> None:
        """Store the kernels compiled so far, unless the cache has just these."""
        if not self._entry:
            return
        with torch.cuda.device(self._device):
            serialized = self._cache.serialize()
        if serialized is None:  # after a kernel has failed, TensorRT cannot reach the GPU
            return
        data = memoryview(serialized)
        if (checksum := zlib.crc32(data)) != self._checksum:
            cache.store("kernels", self._entry, data)
            self._checksum = checksum
