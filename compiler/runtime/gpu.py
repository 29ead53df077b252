"""A built engine, run on torch's tensors and in the order of torch's current stream."""

import weakref
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch

from compiler.device.kernels import branches_on_data
from compiler.device.library import Library
from compiler.graph.values import Value
from compiler.program.ops import Engine
from compiler.runtime.engines import RunFailed
from compiler.runtime.kernel_cache import Kernels
from compiler.runtime.launcher import Launcher
from compiler.runtime.ports import Ports
from compiler.runtime.refusals import diagnosis
from compiler.runtime.workspace import Workspace


class GpuEngine(Engine):
    """It belongs to the GPU that is current when it is made."""

    def __init__(
        self,
        name: str,
        library: Library,
        plan: bytes | memoryview,
        outputs: Sequence[Value],
        key: str = "",
    ) -> None:
        """``key`` names the engine's compiled kernels in the cache."""
        super().__init__(name)
        self.library, self.outputs = library, outputs
        # This also starts CUDA on the device, which TensorRT needs to read its kept kernels.
        self.workspace = Workspace(torch.device("cuda", torch.cuda.current_device()))
        self.engine = self._deserialized(plan)
        device = self.workspace.device
        self.ports = Ports(name, self.engine, device)
        self.overwritten = self.ports.overwritten
        self._kernels = Kernels(library, self.engine, key, device) if library.is_rtx else None
        # TensorRT-RTX compiles its kernels here, which takes seconds unless they were kept.
        self._launcher, self._is_lent = self._new_launcher(), False
        self._has_run = False
        if self._kernels and not self._kernels.are_kept:
            self._kernels.save()  # the engine may never run in this process
        self.scratch_bytes = self.engine.device_memory_size_v2
        # A CUDA graph would repeat the path of the run that it recorded.
        self._branches_on_data = branches_on_data(plan)

    @property
    def context(self) -> Any:
        """The execution context of the last call."""
        return self._launcher.context

    @property
    def may_be_recorded(self) -> bool:
        """Whether it runs without the host. TensorRT has the last word, after a run."""
        gives_tensors = all(value.kind == "tensor" for value in self.outputs)
        return gives_tensors and not (self.ports.on_host or self._branches_on_data)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        return self._run(inputs, in_place=False)

    def in_place(self, *inputs: Any) -> tuple[Any, ...]:
        return self._run(inputs, in_place=True)

    def lend(self) -> Launcher:
        """A launcher for one CUDA graph. By NVIDIA's rule, nothing else may use its context."""
        if not self.ports.are_fixed:
            return self._new_launcher()
        launcher, self._is_lent = self._own_launcher(), True
        return launcher

    def take_back(self, launcher: Launcher) -> None:
        """When the graph could not be recorded after all."""
        if launcher is self._launcher:
            self._is_lent = False

    def keep_kernels(self) -> None:
        """The first run may compile further kernels."""
        if self._kernels and not self._has_run:
            self._kernels.save()
            if not self.ports.are_fixed:  # so may that of each profile
                weakref.finalize(self, self._kernels.save)
        self._has_run = True

    def _run(self, inputs: Sequence[Any], in_place: bool) -> tuple[Any, ...]:
        workspace = self.workspace
        with workspace.lock, torch.cuda.device(workspace.device.index):
            if torch.cuda.is_current_stream_capturing():  # into a graph of the caller's own
                self._refuse_unless_capturable(inputs)
                # No context can be made during a capture, so this uses even one that is lent.
                return self._launcher(workspace, *inputs, in_place=in_place)
            workspace.reserve(self.scratch_bytes, self.__name__)  # a module's engines have theirs
            workspace.follow_last_run(torch.cuda.current_stream())
            results = self._own_launcher()(workspace, *inputs, in_place=in_place)
            self.keep_kernels()
            return results

    def _refuse_unless_capturable(self, inputs: Sequence[Any]) -> None:
        self._launcher.prepare(self.workspace, self.ports.accepted(inputs))
        if self._branches_on_data or not self._launcher.is_capturable(self.workspace):
            raise RunFailed(
                f"TensorRT cannot capture {self.__name__} into a CUDA graph, since it allocates "
                "or waits as it runs. Call the module outside the capture."
            )

    def _deserialized(self, plan: bytes | memoryview) -> Any:
        library = self.library
        library.take_messages()
        if (engine := library.runtime.deserialize_cuda_engine(plan)) is None:
            failure = f"{self.__name__} could not be loaded: {library.take_cause()}."
            raise RunFailed(f"{failure} {diagnosis(library, plan)}")
        return engine

    def _own_launcher(self) -> Launcher:
        if self._is_lent:
            self._launcher, self._is_lent = self._new_launcher(), False
        return self._launcher

    def _new_launcher(self) -> Launcher:
        if self._kernels:
            make = self._kernels.new_context
        else:
            strategy = self.library.trt.ExecutionContextAllocationStrategy.USER_MANAGED
            make = partial(self.engine.create_execution_context, strategy)
        return Launcher(self.__name__, self.library, self.ports, self.outputs, make)


def sharing_memory(engines: Iterable[Engine]) -> dict[str, Engine]:
    """The engines by name. Each gives up any working memory of its own as it is taken."""
    shared: Workspace | None = None
    by_name = {}
    for engine in engines:
        if isinstance(engine, GpuEngine):
            engine.workspace = shared = shared or engine.workspace
            shared.reserve(engine.scratch_bytes, engine.__name__)
        by_name[engine.__name__] = engine
    return by_name
