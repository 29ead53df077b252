"""What ``torch.save`` wrote, read as a description. Nothing it names is imported or called."""

import io
import pickle
import struct
import zipfile
from typing import Any, NamedTuple

from compiler.graph.values import Value
from compiler.pt2.archive import LOCAL_HEADER
from compiler.pt2.exported import MALFORMED

MAX_DESCRIPTION_BYTES = 1_000_000
"""The pickle itself holds no tensor's content; a real one has a few thousand bytes."""
UNREADABLE = (
    *MALFORMED,
    *(pickle.UnpicklingError, zipfile.BadZipFile, struct.error),
    *(EOFError, MemoryError, RuntimeError, OSError),
)
STORAGES = {
    **{"Double": "float64", "Float": "float32", "Half": "float16", "BFloat16": "bfloat16"},
    **{"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8"},
    **{"Bool": "bool", "ComplexFloat": "complex64", "ComplexDouble": "complex128"},
}
TYPED_TENSOR = "torch._utils._rebuild_tensor_v2"
UNTYPED_TENSOR = "torch._utils._rebuild_tensor_v3"
SUBCLASS = "torch._tensor._rebuild_from_type_v2"
PARAMETERS = ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state")


class Call:
    """What the pickle would have called, and on what. Each name has a subclass of its own."""

    name = ""
    args: tuple[Any, ...] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> "Call":
        call = super().__new__(cls)
        call.args = args
        return call

    def _ignore(self, *_: Any) -> None:
        """The state and items of an object that is no tensor are of no use."""

    __setstate__ = __setitem__ = append = extend = _ignore


class Place(NamedTuple):
    """Where a plain tensor lies in the saved bytes."""

    value: Value
    storage: range
    offset: int
    """In elements, from the start of ``storage``."""


class Wrapper(NamedTuple):
    """A tensor of a subclass."""

    kind: str
    attributes: dict[str, Any]
    """Each is a ``Place``, a ``Wrapper``, a ``Call`` or plain data."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Call", (Call,), {"name": f"{module}.{name}"})

    def persistent_load(self, storage: Any) -> Any:
        return storage


def describe_saved(saved: bytes) -> Any:
    """A saved tensor, as a ``Place`` or a ``Wrapper``. Raises one of ``UNREADABLE``."""
    with zipfile.ZipFile(io.BytesIO(saved)) as folder:
        extents = {m.filename.partition("/")[2]: _extent(saved, m) for m in folder.infolist()}
    text = extents["data.pkl"]
    if len(text) > MAX_DESCRIPTION_BYTES:
        raise ValueError("its pickle is too long for a tensor's")
    return _Describer(extents).describe(
        _Unpickler(io.BytesIO(saved[text.start : text.stop])).load()
    )


def _extent(saved: bytes, member: zipfile.ZipInfo) -> range:
    if member.compress_type:
        raise ValueError("it is compressed, which torch.save never does")
    _, name_length, extra_length = LOCAL_HEADER.unpack_from(saved, member.header_offset)
    start = member.header_offset + LOCAL_HEADER.size + name_length + extra_length
    return range(start, min(start + member.file_size, len(saved)))


class _Describer:
    def __init__(self, extents: dict[str, range]) -> None:
        self._extents = extents
        self._wrappers: dict[Call, Wrapper] = {}
        """A pickle can refer to one object many times."""

    def describe(self, item: Any) -> Any:
        name = item.name if isinstance(item, Call) else ""
        if name in PARAMETERS:
            return self.describe(item.args[0])
        if name in (TYPED_TENSOR, UNTYPED_TENSOR):
            return self._place(item)
        if name == SUBCLASS and item.args[1].name == "torch.Tensor":  # as torch.compile marks it
            rebuild, _, arguments, _ = item.args
            return self.describe(rebuild(*arguments))
        if name == SUBCLASS and item not in self._wrappers:
            self._wrappers[item] = self._wrapper(*item.args)
        return self._wrappers[item] if name == SUBCLASS else item

    def _wrapper(self, _rebuild: Any, kind: Any, _args: Any, state: Any) -> Wrapper:
        parts = state if isinstance(state, tuple) else (state,)  # its dictionary, then its slots
        items = (item for part in parts if part for item in part.items())
        return Wrapper(str(kind.name), {key: self.describe(value) for key, value in items})

    def _place(self, call: Call) -> Place:
        (_, kind, key, *_), offset, shape, strides, _, _, *rest = call.args
        if call.name == UNTYPED_TENSOR:
            dtype = rest.pop(0).name.removeprefix("torch.")
        else:
            dtype = STORAGES[kind.name.removeprefix("torch.").removesuffix("Storage")]
        if any(rest):
            raise ValueError("a tensor is a conjugated or negated view")
        value = Value("tensor", dtype, tuple(map(int, shape)), strides=tuple(map(int, strides)))
        return Place(value, self._extents[f"data/{key}"], int(offset))
