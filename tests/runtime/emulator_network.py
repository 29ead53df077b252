"""A terse way to define small TensorRT networks and emulate them."""

from typing import Any

import pytest
import torch
from torch import Tensor

from compiler.runtime.emulator import emulate

trt: Any = pytest.importorskip("tensorrt_rtx")

_LOGGER = trt.Logger(trt.Logger.INTERNAL_ERROR)
_DTYPES = {
    torch.float32: trt.float32,
    torch.float16: trt.float16,
    torch.bfloat16: trt.bfloat16,
    torch.int8: trt.int8,
    torch.int32: trt.int32,
    torch.int64: trt.int64,
    torch.bool: trt.bool,
}


class Network:
    """Torch tensors given as a layer's arguments become network inputs."""

    def __init__(self) -> None:
        self.builder = trt.Builder(_LOGGER)
        strongly_typed = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        self.definition = self.builder.create_network(strongly_typed)
        self.inputs: list[Tensor] = []
        self.weights: dict[tuple[str, str], Tensor] = {}

    def input(self, value: Tensor, shape: tuple[int, ...] | None = None) -> Any:
        self.inputs.append(value)
        name = f"input_{len(self.inputs)}"
        return self.definition.add_input(name, _DTYPES[value.dtype], shape or tuple(value.shape))

    def add(self, kind: str, *arguments: Any, **settings: Any) -> Any:
        """Adds a layer. A setting named `input_N` is given to `set_input`."""
        layer = getattr(self.definition, f"add_{kind}")(*map(self._argument, arguments))
        for argument in arguments:
            if isinstance(argument, Weights):
                self.weights[layer.name, argument.role] = argument.value
        for name, value in settings.items():
            if name.startswith("input_"):
                layer.set_input(int(name.removeprefix("input_")), self._argument(value))
            else:
                setattr(layer, name, self._argument(value))
        return layer

    def run(self, layer: Any) -> list[Tensor]:
        for index in range(layer.num_outputs):
            self.definition.mark_output(layer.get_output(index))
        return emulate(trt, self.definition, self._lookup, self.inputs)

    def _lookup(self, layer: Any, role: str) -> Tensor | None:
        return self.weights.get((layer.name, role))

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.input(value)
        if isinstance(value, Dynamic):
            return self.input(value.value, (-1,) * value.value.dim())
        if isinstance(value, Constant):
            weights = Weights("weights", value.value)
            return self.add("constant", tuple(value.value.shape), weights).get_output(0)
        if isinstance(value, Weights):
            tensor = value.value
            return trt.Weights(_DTYPES[tensor.dtype], tensor.data_ptr(), tensor.numel())
        return [self._argument(each) for each in value] if isinstance(value, list) else value


class Dynamic:
    """An input none of whose lengths TensorRT knows."""

    def __init__(self, value: Tensor) -> None:
        self.value = value


class Constant:
    def __init__(self, value: object) -> None:
        self.value = torch.as_tensor(value)


class Weights:
    def __init__(self, role: str, value: Tensor) -> None:
        self.role, self.value = role, value.contiguous()
