"""Binding torch's tensors to an engine's execution context, and enqueueing a run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from compiler.device.library import Library
from compiler.graph.values import Value
from compiler.runtime.engines import RunFailed, as_results
from compiler.runtime.ports import Ports
from compiler.runtime.workspace import Workspace

ALIGNMENT = 256
"""TensorRT asks this of every address, which a view into another tensor need not meet."""


class Launcher:
    """An execution context for each profile that it has run. Its caller holds the workspace."""

    def __init__(
        self,
        name: str,
        library: Library,
        ports: Ports,
        outputs: Sequence[Value],
        new_context: Callable[[], Any],
    ) -> None:
        self._name, self._library, self._ports, self._outputs = name, library, ports, outputs
        self.contexts: dict[int, Any] = {}
        self._new_context, self._profile = new_context, 0
        self._scratch_addresses: dict[int, int] = {}
        self.contexts[0] = self._checked(new_context())

    def __del__(self) -> None:
        self.contexts.clear()  # before the engine and the kernels that they use

    @property
    def context(self) -> Any:
        """The one that ran last."""
        return self.contexts[self._profile]

    def __call__(self, workspace: Workspace, *inputs: Any, in_place: bool) -> tuple[Any, ...]:
        """``in_place`` lets the engine write over the caches that it is given."""
        tensors = self._ports.accepted(inputs)
        spared = () if in_place else self._ports.overwritten.values()
        bound = {at: _bindable(x, copy=at in spared) for at, x in tensors.items()}
        self.prepare(workspace, bound)
        results = self._run(workspace, bound)
        for output, at in self._ports.overwritten.items():
            if in_place and bound[at] is not inputs[at]:
                results[output] = inputs[at].copy_(bound[at])
        return as_results(results, self._outputs)

    def prepare(self, workspace: Workspace, tensors: dict[int, torch.Tensor]) -> None:
        """Choose the context for these inputs, and tell it their shapes."""
        self._choose(workspace, self._ports.profile_for(tensors))
        scratch = workspace.scratch
        if len(scratch) and self._scratch_addresses.get(self._profile) != scratch.data_ptr():
            self.context.set_device_memory(scratch.data_ptr(), len(scratch))
            self._scratch_addresses[self._profile] = scratch.data_ptr()
        for at, port in self._ports.inputs.items():
            shape = tuple(tensors[at].shape)
            is_dynamic = port.name in self._ports.dynamic
            if is_dynamic and not self.context.set_input_shape(port.name, shape):
                raise self._failure(f"cannot take the shape {list(shape)}")

    def is_capturable(self, workspace: Workspace) -> bool:
        """At the shapes that were last prepared. Classic TensorRT cannot tell beforehand."""
        stream = workspace.own_stream.cuda_stream
        return not self._library.is_rtx or bool(self.context.is_stream_capturable(stream))

    def _choose(self, workspace: Workspace, profile: int) -> None:
        if profile not in self.contexts:
            context = self._checked(self._new_context())
            if not workspace.launch(partial(context.set_optimization_profile_async, profile)):
                raise self._failure(f"cannot take its shape profile {profile}")
            self.contexts[profile] = context
        self._profile = profile

    def _run(self, workspace: Workspace, inputs: dict[int, torch.Tensor]) -> list[torch.Tensor]:
        ports = self._ports
        for at, port in ports.inputs.items():
            self._bind(workspace, port.name, inputs[at])
        caches = {output: inputs[at] for output, at in ports.overwritten.items()}
        results = [
            self._bind(workspace, name, caches[output] if output in caches else self._fresh(name))
            for output, name in enumerate(ports.outputs)
        ]
        checks = [self._bind(workspace, name, self._fresh(name)) for name in ports.checks]
        if not workspace.launch(self.context.execute_async_v3):
            raise self._failure("could not be run")
        if ports.on_host and not torch.cuda.is_current_stream_capturing():
            # Host memory must outlive the run, and be complete when it is read.
            torch.cuda.current_stream().synchronize()
        for holds, message in zip(checks, ports.checks.values()):
            # As in eager, the GPU itself raises, so the call waits for nothing.
            torch.ops.aten._assert_async.msg(holds, message)
        return [
            t.to(workspace.device) if v.kind == "tensor" else t
            for t, v in zip(results, self._outputs)
        ]

    def _fresh(self, name: str) -> torch.Tensor:
        try:
            shape = tuple(self.context.get_tensor_shape(name))
        except ValueError as error:
            raise self._failure("cannot work out its output shapes") from error
        return torch.empty(shape, dtype=self._ports.dtypes[name], device=self._ports.devices[name])

    def _bind(self, workspace: Workspace, name: str, tensor: torch.Tensor) -> torch.Tensor:
        # An empty tensor has a null address, which TensorRT reads as "not set".
        address = tensor.data_ptr() or workspace.spare.data_ptr()
        if not self.context.set_tensor_address(name, address):
            raise self._failure(f"cannot take the memory of {name}")
        return tensor

    def _checked(self, context: Any) -> Any:
        if context is None:
            raise self._failure("was built, but no execution context could be made for it")
        return context

    def _failure(self, what: str) -> RunFailed:
        return RunFailed(f"{self._name} {what}: {self._library.take_cause()}.")


def _bindable(tensor: torch.Tensor, copy: bool) -> torch.Tensor:
    is_misaligned = tensor.is_cuda and tensor.data_ptr() % ALIGNMENT
    # A negated view holds its values with the other sign.
    if copy or is_misaligned or tensor.is_neg() or not tensor.is_contiguous():
        return tensor.clone(memory_format=torch.contiguous_format)
    return tensor
