"""What a node gives: its kind, dtype and shape."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

SizeExpression = int | str
"""A fixed size, or an expression of symbols such as ``2*s0``."""
FixedShape = tuple[int, ...]


class DataType(NamedTuple):
    short: str
    bytes: int


DATA_TYPES = {
    "float64": DataType("f64", 8),
    "float32": DataType("f32", 4),
    "float16": DataType("f16", 2),
    "bfloat16": DataType("bf16", 2),
    "int64": DataType("i64", 8),
    "int32": DataType("i32", 4),
    "int16": DataType("i16", 2),
    "int8": DataType("i8", 1),
    "int4": DataType("i4", 1),  # only in a network, where two share the byte
    "uint64": DataType("u64", 8),
    "uint32": DataType("u32", 4),
    "uint16": DataType("u16", 2),
    "uint8": DataType("u8", 1),
    "bool": DataType("bool", 1),
    "complex32": DataType("c32", 4),
    "complex64": DataType("c64", 8),
    "complex128": DataType("c128", 16),
    "float8_e4m3fn": DataType("f8e4m3", 1),
    "float8_e5m2": DataType("f8e5m2", 1),
    "float8_e4m3fnuz": DataType("f8e4m3uz", 1),
    "float8_e5m2fnuz": DataType("f8e5m2uz", 1),
    "float8_e8m0fnu": DataType("f8e8m0", 1),
}


class Value(NamedTuple):
    kind: Literal["tensor", "int", "float", "bool", "tuple", "none"]
    dtype: str = ""
    shape: tuple[SizeExpression, ...] = ()
    expression: str = ""
    """What a scalar equals, in symbols."""
    items: tuple[Value, ...] = ()
    strides: tuple[SizeExpression, ...] = ()
    """As exported. Empty when the tensor is contiguous or a pass made it."""

    @property
    def type(self) -> tuple[str, str, tuple[SizeExpression, ...]]:
        """The kind, dtype and shape. Two tensors of one type can take each other's place."""
        return self.kind, self.dtype, self.shape

    @property
    def without_strides(self) -> Value:
        return self._replace(strides=()) if self.strides else self

    def __str__(self) -> str:
        if self.kind == "tensor":
            short = DATA_TYPES[self.dtype].short if self.dtype in DATA_TYPES else self.dtype
            return f"{short}[{','.join(map(str, self.shape))}]"
        if self.kind == "tuple":
            return f"({', '.join(map(str, self.items))})"
        return "" if self.kind == "none" else f"{self.kind} {self.expression}".rstrip()

    def parts(self) -> Iterator[Value]:
        """The tensors and scalars that the value consists of."""
        if self.kind == "tuple":
            for item in self.items:
                yield from item.parts()
        elif self.kind != "none":
            yield self

    def expressions(self) -> Iterator[str]:
        for part in self.parts():
            yield from (size for size in part.shape if isinstance(size, str))
            if part.expression:
                yield part.expression


NO_VALUE = Value("none")
