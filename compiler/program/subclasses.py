"""Weights of tensor subclasses, such as torchao's, read without their classes."""

from typing import Any

import torch

from compiler.base.errors import InputError, first_line
from compiler.graph.values import DATA_TYPES
from compiler.program.inert_pickles import UNREADABLE, Place, Wrapper, describe_saved
from compiler.program.pickles import MAX_PICKLE_BYTES
from compiler.program.weights import (
    QuantizedWeight,
    Weight,
    WeightsMissing,
    WeightStore,
    stored_region,
)
from compiler.pt2.exported import Stored

AFFINE_CLASSES = ("Int8Tensor", "Float8Tensor", "IntxUnpackedToInt8Tensor")
"""torchao's classes that stand for ``(qdata - zero_point) * scale``, in blocks."""
ON_ACTIVATIONS = ("act_quant_kwargs", "act_pre_scale", "activation_quantization")


class SubclassWeights:
    def __init__(self, store: WeightStore) -> None:
        self._store = store
        self._described: dict[str, Any] = {}

    def weight(self, stored: Stored, name: str, notes: list[str]) -> Weight | None:
        """None if only its class can tell what the weight stands for."""
        if stored.attributes:
            dtype, shape = getattr(torch, stored.value.dtype), stored_region(stored).shape
            return Weight(dtype, shape, lambda: self._read_inner(stored, name))
        try:
            return self._quantized(stored, name, notes)
        except (*UNREADABLE, InputError):
            return None  # torch's own unpickler says what is wrong

    def _read_inner(self, stored: Stored, name: str) -> torch.Tensor:
        if stored.device == "meta":
            return self._store.weight(stored).tensor()  # which says that there are no weights
        try:
            found = self._describe(stored)
            for attribute in stored.attributes:
                found = found.attributes[attribute]
            if found.value.type != stored.value.type:
                raise ValueError(f"it is a {found.value}")
            return self._plain(stored, found).tensor()
        except InputError as error:
            raise WeightsMissing(str(error)) from error
        except UNREADABLE as error:
            detail = f"the weight {name} is not in {stored.member} ({first_line(error)[:120]})"
            raise WeightsMissing(str(self._store.archive.damaged(detail))) from error

    def _quantized(self, stored: Stored, name: str, notes: list[str]) -> Weight | None:
        """An op that the class leaves whole, such as ``embedding``, reads the weight itself."""
        wrapper = self._describe(stored)
        if not isinstance(wrapper, Wrapper) or not _is_affine(wrapper.kind):
            return None
        levels, scale, zero_point = map(wrapper.attributes.get, ("qdata", "scale", "zero_point"))
        weight = QuantizedWeight(
            getattr(torch, stored.value.dtype),
            self._plain(stored, levels),
            self._plain(stored, scale),
            self._plain(stored, zero_point) if zero_point else None,
        )
        if any(map(wrapper.attributes.get, ON_ACTIVATIONS)):
            notes.append(
                f"The graph reads the weight {name} whole. That is right for a lookup, but a "
                "product with it would not quantize its other operand as torchao does."
            )
        return weight if weight.shape == stored.value.shape else None

    def _describe(self, stored: Stored) -> Any:
        if stored.member not in self._described:
            saved = self._store.archive.read_bounded(stored.member, MAX_PICKLE_BYTES)
            self._described[stored.member] = describe_saved(saved)
        return self._described[stored.member]

    def _plain(self, outer: Stored, place: Any) -> Weight:
        if not isinstance(place, Place):
            raise ValueError("it is no plain tensor")
        start, stray = divmod(place.storage.start, DATA_TYPES[place.value.dtype].bytes)
        stored = Stored(outer.member, place.value, start + place.offset, outer.device, False)
        if stray or place.offset < 0 or stored_region(stored).end > place.storage.stop:
            raise ValueError("it lies outside its storage")
        return self._store.weight(stored)


def _is_affine(kind: str) -> bool:
    return kind.startswith("torchao.") and kind.rpartition(".")[2] in AFFINE_CLASSES
