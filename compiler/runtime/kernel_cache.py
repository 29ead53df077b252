"""The kernels that TensorRT-RTX compiles for an engine on this GPU, kept from run to run."""

import zlib
from typing import Any

import torch

from compiler.base import cache
from compiler.device.gpus import allows_tf32, target_gpu
from compiler.device.library import Library

MOST_INHERITED = 8 << 20
"""In bytes. Each engine stores what it inherits, so the line starts anew once it has grown so."""
SPECIALIZATION = "NONE"
"""Some kernels that TensorRT would swap in for a shape are wrong, and no check tries each shape."""
_last_saved: dict[str, bytes] = {}
"""By library and GPU. Engines that follow each other, as in a split model, share most kernels."""


class Kernels:
    """TensorRT's runtime cache. It must outlive the contexts that it makes."""

    def __init__(self, library: Library, engine: Any, key: str, device: torch.device) -> None:
        """With no ``key``, nothing is kept."""
        self._trt, self._device = library.trt, device
        platform = library.title, target_gpu(), allows_tf32()
        self._entry, self._platform = key and cache.digest(key, *platform), repr(platform)
        self._config = engine.create_runtime_config()
        self._cache = self._config.create_runtime_cache()
        self._engine = engine  # set last, so that it is released after what it made
        self._checksum: int | None = None
        kept = cache.fetch("kernels", self._entry) if self._entry else None
        if kept is not None and self._cache.deserialize(bytes(kept)):
            self._checksum = zlib.crc32(kept)
            self._pass_on(kept)
        elif inherited := _last_saved.get(self._platform):
            self._cache.deserialize(inherited)
        self._configure(self._config)

    @property
    def are_kept(self) -> bool:
        """Whether the disk has this engine's kernels."""
        return self._checksum is not None

    def new_context(self) -> Any:
        return self._engine.create_execution_context(self._config)

    def save(self) -> None:
        """Store the kernels compiled so far, unless the cache has just these."""
        if not self._entry:
            return
        with torch.cuda.device(self._device):
            serialized = self._cache.serialize()
        if serialized is None:  # after a kernel has failed, TensorRT cannot reach the GPU
            return
        data = memoryview(serialized)
        self._pass_on(data)
        if (checksum := zlib.crc32(data)) != self._checksum:
            cache.store("kernels", self._entry, data)
            self._checksum = checksum

    def _pass_on(self, data: memoryview) -> None:
        _last_saved[self._platform] = bytes(data) if data.nbytes <= MOST_INHERITED else b""

    def _configure(self, config: Any) -> None:
        # An engine that can be captured into a CUDA graph allocates nothing itself.
        strategy = self._trt.ExecutionContextAllocationStrategy.USER_MANAGED
        config.set_execution_context_allocation_strategy(strategy)
        config.set_runtime_cache(self._cache)
        strategies = self._trt.DynamicShapesKernelSpecializationStrategy
        config.dynamic_shapes_kernel_specialization_strategy = getattr(strategies, SPECIALIZATION)
