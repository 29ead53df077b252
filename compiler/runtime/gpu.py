"""A built engine, run on torch's tensors and in the order of torch's current stream."""

import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from compiler.base.text import scaled
from compiler.device.check_names import message_of
from compiler.device.dtypes import DYNAMIC, TORCH_DTYPES
from compiler.device.kernels import branches_on_data
from compiler.device.library import Library
from compiler.graph.values import Value
from compiler.program.interpret import CPU
from compiler.program.ops import Engine
from compiler.runtime.engines import InputPort, RunFailed, as_results
from compiler.runtime.kernel_cache import Kernels
from compiler.runtime.refusals import diagnosis
from compiler.runtime.replay import Replay
from compiler.runtime.streams import Streams

ALIGNMENT = 256
"""TensorRT asks this of every address, which a view into another tensor need not meet."""
MAX_ASSERT_BYTES = 250
"""``_assert_async`` takes no longer message on a GPU."""


class GpuEngine(Engine):
    """It belongs to the GPU that is current when it is made."""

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
        # This also starts CUDA on the device, which TensorRT needs to read its kept kernels.
        self._spare = torch.empty(ALIGNMENT, dtype=torch.uint8, device=self.device)
        self._load(plan, key)
        self._branches_on_data = branches_on_data(plan)
        self._read_tensors()
        self._streams = Streams(self._new_scratch())
        self._turn = threading.Lock()
        self._has_run = False
        self._replay: Replay | None = None
        fixed = not (self._dynamic or self._on_host) and all(v.kind == "tensor" for v in outputs)
        self._wants_replay = cuda_graphs and fixed

    @property
    def replays(self) -> bool:
        return self._replay is not None

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        with self._turn, torch.cuda.device(self.device.index):
            tensors = self._accepted(inputs)
            if torch.cuda.is_current_stream_capturing():  # into a graph of the caller's own
                return as_results(self._capture(tensors), self.outputs)
            self._streams.follow_last_run(torch.cuda.current_stream(self.device.index))
            if self._wants_replay and self._has_run:
                self._start_replaying(tensors)
            if self._replay:
                return self._replay(tensors)
            results = self._run(tensors)
            if not self._has_run:
                self._has_run = True
                self._keep_kernels()
            return as_results(results, self.outputs)

    def enqueue(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        """Launch the engine's kernels one by one, into fresh tensors."""
        with self._turn, torch.cuda.device(self.device.index):
            self._streams.follow_last_run(torch.cuda.current_stream(self.device.index))
            return self._run(self._accepted(inputs))

    def _load(self, plan: bytes | memoryview, key: str) -> None:
        library = self.library
        library.take_messages()
        self.context: Any = None  # set first, so that it is released before what it uses
        self.engine = library.runtime.deserialize_cuda_engine(plan)
        if self.engine is None:
            failure = self._failure("could not be loaded")
            raise RunFailed(f"{failure} {diagnosis(library, plan)}")
        self._kernels = Kernels(library, self.engine, key, self.device) if library.is_rtx else None
        if self._kernels:
            # TensorRT-RTX compiles its kernels here, which takes seconds unless they were kept.
            self.context = self.engine.create_execution_context(self._kernels.config)
        else:
            self.context = self.engine.create_execution_context()
        if self.context is None:
            raise self._failure("was built, but no execution context could be made for it")
        if self._kernels:
            self._kernels.save()  # the engine may never run in this process

    def _new_scratch(self) -> torch.Tensor:
        """The memory that the kernels work in. Classic TensorRT allocates its own."""
        size = self.engine.device_memory_size_v2 if self.library.is_rtx else 0
        try:
            scratch = torch.empty(size, dtype=torch.uint8, device=self.device)
        except torch.OutOfMemoryError as error:
            raise RunFailed(
                f"{self.__name__} needs {scaled(size, 'B')} of GPU memory to work in, which is not "
                "free. If it has dynamic sizes, narrow them with --shape-range."
            ) from error
        if size:
            self.context.set_device_memory(scratch.data_ptr(), size)
        return scratch

    def _read_tensors(self) -> None:
        engine = self.engine
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self._dtypes = {name: TORCH_DTYPES[engine.get_tensor_dtype(name).name] for name in names}
        self._on_host = {name for name in names if engine.get_tensor_location(name).name == "HOST"}
        inputs = [name for name in names if name.startswith("input")]
        self._positions = [int(name.removeprefix("input")) for name in inputs]
        self._ports = [self._port(name) for name in inputs]
        self._dynamic = {port.name for port in self._ports if DYNAMIC in port.shape}
        self._outputs = [f"output{index}" for index in range(len(self.outputs))]
        self._checks = {
            name: _shortened(f"{self.__name__}: {message}")
            for name in names
            if (message := message_of(name)) is not None
        }

    def _port(self, name: str) -> InputPort:
        shape = tuple(self.engine.get_tensor_shape(name))
        return InputPort(self.__name__, name, self._dtypes[name], shape, self._device_of(name))

    def _device_of(self, name: str) -> torch.device:
        return CPU if name in self._on_host else self.device

    def _accepted(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        """A tensor for each port. Nothing else is ever bound, or copied into a CUDA graph."""
        return [port.accept(inputs[index]) for port, index in zip(self._ports, self._positions)]

    def _run(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        stream = torch.cuda.current_stream(self.device.index)
        bound = [self._bind_input(port.name, x) for port, x in zip(self._ports, tensors)]
        results = [self._bind_output(name) for name in self._outputs]
        checks = [self._bind_output(name) for name in self._checks]
        if not self._streams.launch(self.context.execute_async_v3, stream):
            raise self._failure("could not be run")
        if self._on_host and not torch.cuda.is_current_stream_capturing():
            stream.synchronize()  # host memory must outlive the run, and be complete when read
        del bound
        for holds, message in zip(checks, self._checks.values()):
            # As in eager, the GPU itself raises, so the call waits for nothing.
            torch.ops.aten._assert_async.msg(holds, message)
        return [
            t.to(self.device) if v.kind == "tensor" else t for t, v in zip(results, self.outputs)
        ]

    def _capture(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        for port, tensor in zip(self._ports, tensors):
            self._set_shape(port.name, tensor)
        if not self._is_capturable():
            raise RunFailed(
                f"TensorRT cannot capture {self.__name__} into a CUDA graph, since it allocates "
                "or waits as it runs. Call the module outside the capture."
            )
        return self._run(tensors)

    def _start_replaying(self, tensors: Sequence[torch.Tensor]) -> None:
        """Some engines wait for the GPU as they run, and cannot be captured. Those are enqueued."""
        self._wants_replay = False
        if self._is_capturable():
            with suppress(RuntimeError, RunFailed):
                self._replay = Replay(self._run, tensors)

    def _is_capturable(self) -> bool:
        """Classic TensorRT cannot tell beforehand."""
        if self._branches_on_data:  # a CUDA graph would repeat the path of the run it recorded
            return False
        stream = self._streams.own.cuda_stream
        return not self.library.is_rtx or bool(self.context.is_stream_capturable(stream))

    def _keep_kernels(self) -> None:
        """Runs add kernels for the shapes that they meet, which are compiled in the background."""
        if self._kernels:
            self._kernels.save()
            if self._dynamic or self._on_host:
                weakref.finalize(self, self._kernels.save)

    def _bind_input(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.contiguous()
        # A negated view holds its values with the other sign.
        if tensor.is_neg() or (tensor.is_cuda and tensor.data_ptr() % ALIGNMENT):
            tensor = tensor.clone()
        self._set_shape(name, tensor)
        return self._bind(name, tensor)

    def _set_shape(self, name: str, tensor: torch.Tensor) -> None:
        if name in self._dynamic and not self.context.set_input_shape(name, tuple(tensor.shape)):
            raise self._failure(f"cannot take the shape {list(tensor.shape)}")

    def _bind_output(self, name: str) -> torch.Tensor:
        try:
            shape = tuple(self.context.get_tensor_shape(name))
        except ValueError as error:
            raise self._failure("cannot work out its output shapes") from error
        tensor = torch.empty(shape, dtype=self._dtypes[name], device=self._device_of(name))
        return self._bind(name, tensor)

    def _bind(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        # An empty tensor has a null address, which TensorRT reads as "not set".
        if not self.context.set_tensor_address(name, tensor.data_ptr() or self._spare.data_ptr()):
            raise self._failure(f"cannot take the memory of {name}")
        return tensor

    def _failure(self, what: str) -> RunFailed:
        return RunFailed(f"{self.__name__} {what}: {self.library.take_cause()}.")


def _shortened(message: str) -> str:
    return message.encode()[:MAX_ASSERT_BYTES].decode(errors="ignore")
