"""The TensorRT network that converters add layers to."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch

from compiler.convert.extra_work import Budget
from compiler.convert.registry import Decline
from compiler.convert.tensor import Operand, Tensor
from compiler.convert.workarounds.attention_sums import in_fp32, keeps_shares, needs_fp32
from compiler.convert.workarounds.hazards import Padding
from compiler.convert.workarounds.padding_guard import guard_operands, padding_after
from compiler.convert.workarounds.stack_guard import guard_stack
from compiler.convert.workarounds.view_guard import guard_inputs, guard_output
from compiler.device.dtypes import TORCH_DTYPES, TRT_DTYPES
from compiler.device.library import Library
from compiler.program.weights import Weight

BYTES = (torch.int8, torch.uint8)
FP8_LAYERS = ("dequantize", "concatenation", "shuffle", "identity", "shape")
"""Any other layer accepts an input in fp8, and then the builder refuses it."""


class Requirement(NamedTuple):
    """A bool tensor that is true throughout unless eager PyTorch would have raised ``message``."""

    holds: Tensor
    message: str
    node_name: str


class Network:
    """A network being built. ``trt`` is TensorRT, and ``definition`` the ``INetworkDefinition``."""

    def __init__(self, library: Library, trial: bool = False) -> None:
        self.library, self.trt = library, library.trt
        self.definition = library.new_definition()
        self.trial = trial
        """True when the network only shows that a node converts, so large weights are not read."""
        self.budget = Budget()
        """The ranges of the dynamic sizes, and how much extra work a conversion may do."""
        self.node_name = ""
        self.node: Any = None
        """The fx node being converted, for the rare op whose arguments do not say it all."""
        self.result: Any = None
        """The fake value of the node being converted: what PyTorch says it gives."""
        self.requirements: list[Requirement] = []
        self.barriers: Collection[str] = ()
        """The nodes that a barrier to fusion follows."""
        self.overwriting: dict[Any, Tensor | None] = {}
        """The nodes that may write over an input of the network, each with its layer's output."""
        self.is_in_body = False
        """Whether the node is in a branch or a loop."""
        self.unrolls = True
        """Whether the recurrent layers have few enough steps, all together, to be unrolled."""
        self._weights: dict[tuple[str, str], torch.Tensor] = {}
        self._scalars: dict[tuple[str, torch.dtype, int], Tensor] = {}

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the node's result, or of its first one."""
        return dtype_of(self.result[0] if isinstance(self.result, tuple | list) else self.result)

    def add(self, kind: str, *args: Any, **attributes: Any) -> Tensor:
        """As ``layer``, giving the layer's first output, and guarded against faulty fusions."""
        if not args or not isinstance(args[0], Tensor | list):  # no input, or a bare ``ITensor``
            return self.output(self.layer(kind, *args, **attributes))
        if needs_fp32(kind, args):
            return self.add(kind, *in_fp32(args), **attributes).to(torch.float16)
        given = guard_operands(kind, guard_inputs(kind, args, attributes))
        y = self.output(self.layer(kind, *given, **attributes))
        y.hazards.padding = padding_after(kind, given)
        y.hazards.holds_shares |= keeps_shares(kind, given)
        return guard_stack(kind, given, attributes, guard_output(kind, given, attributes, y))

    def layer(
        self, kind: str, *args: Any, inputs: Mapping[int, Tensor] | None = None, **attributes: Any
    ) -> Any:
        """Call ``add_<kind>(*args)``, then set further ``inputs`` by index, and ``attributes``."""
        if kind not in FP8_LAYERS:
            _refuse_fp8(*(x.dtype for x in args if isinstance(x, Tensor)))
        if kind == "dequantize" and args[0].weight:
            args = (self._bare_constant(args[0].weight), *args[1:])
        layer = self.adopt(getattr(self.definition, f"add_{kind}")(*map(_unwrapped, args)), kind)
        for index, tensor in (inputs or {}).items():
            layer.set_input(index, tensor.trt)
        for name, value in attributes.items():
            setattr(layer, name, _unwrapped(value))
        return layer

    def adopt(self, layer: Any, kind: str) -> Any:
        """Name a new layer after the node being converted. None means that TensorRT refused it."""
        if layer is None:
            raise self.refusal()
        layer.name = f"{_plain(self.node_name)}/{kind}_{self.definition.num_layers}"
        layer.metadata = _plain(self.node_name)
        return layer

    def output(self, layer: Any, index: int = 0) -> Tensor:
        tensor = layer.get_output(index)
        y = Tensor(self, TORCH_DTYPES[tensor.dtype.name], tensor)
        is_softmax = layer.type == self.trt.LayerType.SOFTMAX
        y.hazards.padding = Padding.ZERO if is_softmax else Padding.FINITE
        y.hazards.holds_shares = is_softmax and y.dtype == torch.float32
        return y

    def weighted_layer(
        self, kind: str, *args: Any, weights: Mapping[str, Tensor | None], **attributes: Any
    ) -> Any:
        """As ``layer``, with constants passed by role, as ``trt.Weights``, after ``args``."""
        held = {
            role: self._content(t.weight)
            for role, t in weights.items()
            if t is not None and t.weight
        }
        pointers = [
            self._pointer(held[role]) if role in held else self.trt.Weights() for role in weights
        ]
        layer = self.layer(kind, *args, *pointers, **attributes)
        self._weights.update({(layer.name, role): tensor for role, tensor in held.items()})
        return layer

    def require(self, holds: Tensor, message: str) -> None:
        """Make a run fail with ``message`` unless every element of ``holds`` is true."""
        self.requirements.append(Requirement(holds, message, self.node_name))

    def keep(self, layer: Any, role: str, content: torch.Tensor) -> None:
        """Hold the memory behind ``trt.Weights`` that a converter has made itself."""
        self._weights[layer.name, role] = content

    def weights(self, layer: Any, role: str) -> torch.Tensor | None:
        """The tensors behind a layer's ``trt.Weights``, which must outlive the build."""
        return self._weights.get((layer.name, role))

    def release_weights(self) -> None:
        """After the last build. A network is in cycles, so it may not be collected for long."""
        self._weights.clear()

    def input(self, name: str, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
        x = Tensor(self, dtype, self.definition.add_input(name, self.trt_dtype(dtype), shape))
        if dtype == torch.uint8:  # allowed only at the network's edge; within, it is held as int32
            return _labelled(self.add("cast", x, self.trt_dtype(torch.int32)), dtype)
        return x

    def constant(self, content: Any, dtype: torch.dtype | None = None) -> Tensor:
        """A constant from a weight, a torch tensor, a number or a list of numbers."""
        if not isinstance(content, Weight):
            if not isinstance(content, torch.Tensor):
                # Through the widest type, so that what is out of range rounds or wraps as in torch.
                exact = torch.tensor(content)
                exact = (
                    torch.tensor(content, dtype=torch.float64)
                    if exact.is_floating_point()
                    else exact
                )
                content = exact.to(
                    dtype or (torch.float32 if exact.is_floating_point() else exact.dtype)
                )
            content = Weight.of(content)
        return Tensor(self, content.dtype, weight=content).to(dtype or content.dtype)

    def constant_layer(self, weight: Weight) -> Any:
        _refuse_fp8(weight.dtype)  # bare, only a dequantize layer may read it
        if weight.dtype not in BYTES:
            return self._bare_constant(weight)
        wide = self.constant(weight, torch.int32)
        if weight.dtype == torch.int8:  # bare, only a dequantize layer may read it
            return self.add("cast", wide, self.trt_dtype(torch.int8)).trt
        return wide.trt

    def _bare_constant(self, weight: Weight) -> Any:
        weights = {"weights": Tensor(self, weight.dtype, weight=weight)}
        return self.weighted_layer("constant", tuple(weight.shape), weights=weights).get_output(0)

    def tensor(self, operand: Operand, dtype: torch.dtype, rank: int = 0) -> Tensor:
        """A number or a tensor as a tensor of ``dtype``, with leading axes added up to ``rank``."""
        if isinstance(operand, Tensor):
            return self._with_rank(operand.to(dtype), rank)
        key = (repr(operand), dtype, rank)
        if key not in self._scalars:
            self._scalars[key] = self._with_rank(self.constant(operand, dtype), rank)
        return self._scalars[key]

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        if x.dtype == dtype:
            return x
        if x.weight:
            return self.constant(Weight(dtype, x.weight.shape, lambda: x.weight.tensor().to(dtype)))  # type: ignore[union-attr]
        _refuse_fp8(dtype)
        if x.dtype == torch.uint8:
            return _labelled(x, torch.int32).to(dtype)
        if dtype in BYTES and x.dtype != torch.bool and not x.dtype.is_floating_point:
            x = _wrapped(x.to(torch.int32) if x.dtype in BYTES else x, torch.iinfo(dtype).min)
        if dtype == torch.uint8:
            whole = x.to(torch.int32)
            return _labelled(_wrapped(whole, 0) if x.dtype.is_floating_point else whole, dtype)
        return self.add("cast", x, self.trt_dtype(dtype))

    def unary(self, operation: str, x: Tensor) -> Tensor:
        return self.add("unary", x, getattr(self.trt.UnaryOperation, operation))

    def binary(self, operation: str, first: Operand, second: Operand) -> Tensor:
        operands = self.aligned(first, second)
        if any(_decides(operation, x) for x in operands):
            # The builder crashes on a select by `mask & False` or `mask | True`.
            numbers = [x.to(torch.int32) for x in operands]
            return self.binary("MIN" if operation == "AND" else "MAX", *numbers).to(torch.bool)
        return self.add("elementwise", *operands, getattr(self.trt.ElementWiseOperation, operation))

    def where(self, condition: Tensor, chosen: Operand, otherwise: Operand) -> Tensor:
        first, second = self.aligned(chosen, otherwise, rank=condition.rank)
        if _are_one_number(first, second):
            # Given two such selects, the builder takes the number's bits for an integer.
            wide = first.dtype if first.dtype.is_floating_point else torch.int64
            ones = self.binary("MAX", self.tensor(condition, wide, first.rank), 1)
            return (first.to(wide) * ones).to(first.dtype)
        return self.add("select", self.tensor(condition, torch.bool, first.rank), first, second)

    def aligned(self, *operands: Operand, rank: int = 0) -> list[Tensor]:
        """The operands as tensors of one rank, and of the dtype that torch promotes them to."""
        dtype = promoted(*operands)
        rank = max([rank, *(x.rank for x in operands if isinstance(x, Tensor))])
        return [self.tensor(operand, dtype, rank) for operand in operands]

    def trt_dtype(self, dtype: torch.dtype) -> Any:
        if dtype not in TRT_DTYPES:
            raise Decline(f"TensorRT has no {dtype}")
        return getattr(self.trt.DataType, TRT_DTYPES[dtype])

    def inferred_shape(self, tensor: Any) -> tuple[int, ...]:
        try:
            dims = tensor.shape
            return tuple(dims[axis] for axis in range(len(dims)))
        except (ValueError, RuntimeError) as error:
            raise self.refusal() from error

    def refusal(self) -> Decline:
        return Decline(f"TensorRT refused the layers: {self.library.take_cause()}")

    def _with_rank(self, x: Tensor, rank: int) -> Tensor:
        if x.rank >= rank:
            return x
        shape = (1,) * (rank - x.rank) + x.shape
        if weight := x.weight:
            return self.constant(Weight(x.dtype, shape, lambda: weight.tensor().reshape(shape)))
        if x.is_dynamic:
            return self.add("unsqueeze", x, self.constant(list(range(rank - x.rank))))
        return self.add("shuffle", x, reshape_dims=shape, zero_is_placeholder=False)

    def _content(self, weight: Weight) -> torch.Tensor:
        if self.trial and not weight.is_small:
            return torch.empty(weight.shape, dtype=weight.dtype)  # its pages are never touched
        return weight.tensor().contiguous()

    def _pointer(self, tensor: torch.Tensor) -> Any:
        dtype = self.trt_dtype(tensor.dtype)
        if not tensor.numel():
            return self.trt.Weights(dtype)
        return self.trt.Weights(dtype, tensor.data_ptr(), tensor.numel())


def dtype_of(fake: Any) -> torch.dtype:
    """The dtype that a tensor or a Python scalar has inside an engine."""
    if isinstance(fake, torch.Tensor | Tensor):
        return fake.dtype
    if isinstance(fake, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(fake, int | torch.SymInt) else torch.float32


def promoted(*operands: Operand) -> torch.dtype:
    """torch's rule: numbers yield to rank-0 tensors and those to the rest, within one kind."""

    def kind(dtype: torch.dtype) -> int:
        return 2 if dtype.is_floating_point else int(dtype != torch.bool)

    def standing(x: Operand) -> tuple[int, int]:
        if not isinstance(x, Tensor):
            return kind(dtype_of(x)), 0
        return kind(x.dtype), 1 if x.rank == 0 else 2

    best = max(map(standing, operands))
    dtype, *others = (dtype_of(x) for x in operands if standing(x) == best)
    for other in others:
        dtype = torch.promote_types(dtype, other)
    return dtype


def _refuse_fp8(*dtypes: torch.dtype) -> None:
    if torch.float8_e4m3fn in dtypes:
        remedy = "Keep activations in float16 or bfloat16. Weights may be stored in fp8."
        raise Decline("TensorRT takes fp8 only in its quantization layers", remedy)


def _decides(operation: str, x: Tensor) -> bool:
    """Whether ``x`` is a constant that settles an AND or an OR by itself."""
    if operation not in ("AND", "OR") or x.weight is None:
        return False
    return bool((x.weight.tensor() == (operation == "OR")).all())


def _are_one_number(*operands: Tensor) -> bool:
    """Whether all are the same constant. Unlike ``==``, this tells the zeros apart."""
    singles = [x.weight for x in operands if x.weight and math.prod(x.shape) == 1]
    return len(singles) == len(operands) and len({repr(x.tensor().item()) for x in singles}) == 1


def _labelled(x: Tensor, dtype: torch.dtype) -> Tensor:
    """The same TensorRT tensor, standing for another of torch's dtypes."""
    result = Tensor(x.network, dtype, x.trt)
    result.shape, result.hazards = x.shape, copy.copy(x.hazards)
    return result


def _wrapped(x: Tensor, lowest: int) -> Tensor:
    """Into a byte's range, as torch wraps. TensorRT leaves a cast out of range undefined."""
    return x - (x - lowest) // 256 * 256


def _unwrapped(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_unwrapped(item) for item in argument]
    return argument.trt if isinstance(argument, Tensor) else argument


def _plain(name: str) -> str:
    return name if name.isidentifier() and name.isascii() else re.sub(r"[^!-~]", "_", name)
