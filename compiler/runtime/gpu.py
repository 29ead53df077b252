"""A built engine, run on torch's tensors and torch's current stream."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from compiler import cache
from compiler.convert.network import TORCH_DTYPES
from compiler.engine.library import INSTALL, Library
from compiler.graph.values import Value
from compiler.program.ops import Engine
from compiler.runtime.devices import allows_tf32, target_gpu
from compiler.runtime.engines import RunFailed, as_results, as_tensor
from compiler.runtime.replay import Replay

ALIGNMENT = 256
"""TensorRT asks this of every address, which a view into another tensor need not meet."""


class GpuEngine(Engine):
    def __init__(
        self,
        name: str,
        library: Library,
        plan: bytes | memoryview,
        outputs: Sequence[Value],
        key: str = "",
        cuda_graphs: bool = False,
    ) -> None:
        """``key`` names the engine's compiled kernels in the cache."""
        super().__init__(name)
        self.library, self.outputs = library, outputs
        self.device = torch.device("cuda", torch.cuda.current_device())
        library.take_messages()
        self.engine = library.runtime.deserialize_cuda_engine(plan)
        if self.engine is None:
            raise self._failure(
                "could not be loaded",
                f" If TensorRT refuses this GPU, run: {INSTALL[library.name]}",
            )
        self.context = self._new_context(key)
        names = [self.engine.get_tensor_name(index) for index in range(self.engine.num_io_tensors)]
        self._inputs = [(int(name[5:]), name) for name in names if name.startswith("input")]
        self._outputs = [f"output{index}" for index in range(len(outputs))]
        self._dtypes = {
            name: TORCH_DTYPES[self.engine.get_tensor_dtype(name).name] for name in names
        }
        self._on_host = {
            name for name in names if self.engine.get_tensor_location(name).name == "HOST"
        }
        self._dynamic = {
            name for _, name in self._inputs if -1 in tuple(self.engine.get_tensor_shape(name))
        }
        self._spare = torch.empty(ALIGNMENT, dtype=torch.uint8, device=self.device)
        self._last_stream: torch.cuda.Stream | None = None
        self._turn = threading.Lock()
        self._replay: Replay | None = None
        fixed = not (self._dynamic or self._on_host) and all(v.kind == "tensor" for v in outputs)
        self._wants_replay = cuda_graphs and fixed

    @property
    def replays(self) -> bool:
        return self._replay is not None

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        with self._turn:
            if torch.cuda.is_current_stream_capturing():  # into a graph of the caller's own
                return as_results(self.enqueue(inputs), self.outputs)
            has_run = self._follow_last_run()
            if self._wants_replay and has_run:
                self._start_replaying(inputs)
            if self._replay:
                return self._replay(inputs)
            return as_results(self.enqueue(inputs), self.outputs)

    def enqueue(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        """Launch the engine's kernels on the current stream, into fresh tensors."""
        stream = torch.cuda.current_stream(self.device.index)
        bound = [self._bind_input(name, inputs[index]) for index, name in self._inputs]
        results = [self._bind_output(name) for name in self._outputs]
        if not self.context.execute_async_v3(stream.cuda_stream):
            raise self._failure("could not be run")
        if self._on_host and not torch.cuda.is_current_stream_capturing():
            stream.synchronize()  # host memory must outlive the run, and be complete when read
        del bound
        return [
            t.to(self.device) if v.kind == "tensor" else t for t, v in zip(results, self.outputs)
        ]

    def _follow_last_run(self) -> bool:
        """One context has one scratch area, so a run on a new stream waits for the run before."""
        stream, last = torch.cuda.current_stream(self.device.index), self._last_stream
        if last is not None and last.cuda_stream != stream.cuda_stream:
            stream.wait_stream(last)
        self._last_stream = stream
        return last is not None

    def _start_replaying(self, inputs: Sequence[Any]) -> None:
        """Some engines wait for the GPU as they run, and cannot be captured. Those are enqueued."""
        self._wants_replay = False
        if all(isinstance(x, torch.Tensor) and x.is_cuda for x in inputs):
            with suppress(RuntimeError, RunFailed):
                self._replay = Replay(self.enqueue, inputs)

    def _bind_input(self, name: str, value: Any) -> torch.Tensor:
        tensor = as_tensor(value).to("cpu" if name in self._on_host else self.device).contiguous()
        if tensor.is_cuda and tensor.data_ptr() % ALIGNMENT:
            tensor = tensor.clone()
        if name in self._dynamic and not self.context.set_input_shape(name, tuple(tensor.shape)):
            raise self._failure(f"cannot take the shape {list(tensor.shape)}")
        return self._bind(name, tensor)

    def _bind_output(self, name: str) -> torch.Tensor:
        try:
            shape = tuple(self.context.get_tensor_shape(name))
        except ValueError as error:
            raise self._failure("cannot work out its output shapes") from error
        device = "cpu" if name in self._on_host else self.device
        return self._bind(name, torch.empty(shape, dtype=self._dtypes[name], device=device))

    def _bind(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        # An empty tensor has a null address, which TensorRT reads as "not set".
        self.context.set_tensor_address(name, tensor.data_ptr() or self._spare.data_ptr())
        return tensor

    def _new_context(self, key: str) -> Any:
        context = (
            self._context_with_kept_kernels(key)
            if self.library.is_rtx
            else self.engine.create_execution_context()
        )
        if context is None:
            raise self._failure("was built, but no execution context could be made for it")
        return context

    def _context_with_kept_kernels(self, key: str) -> Any:
        """TensorRT-RTX compiles its kernels here, which takes seconds unless they were kept."""
        entry = cache.digest(key, self.library.title, target_gpu(), allows_tf32())
        kept = cache.fetch("kernels", entry) if key else None
        self._config = self.engine.create_runtime_config()
        self._kernels = self._config.create_runtime_cache()
        if kept is not None:
            self._kernels.deserialize(bytes(kept))
        self._config.set_runtime_cache(self._kernels)
        context = self.engine.create_execution_context(self._config)
        if context is not None and key and kept is None:
            cache.store("kernels", entry, memoryview(self._kernels.serialize()))
        return context

    def _failure(self, what: str, remedy: str = "") -> RunFailed:
        said = next(iter(self.library.take_messages()), "TensorRT gave no cause")
        return RunFailed(f"{self.__name__} {what}: {said.rstrip('.')}.{remedy}")
