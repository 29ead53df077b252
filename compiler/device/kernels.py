"""Reads the kernels that TensorRT chose out of a built engine. This needs no GPU.

A TensorRT-RTX engine holds its program as text, with a line for each kernel, and a further program
for each kernel that is compiled on the GPU. The format is not documented, so a test pins it. An
engine of another library has no such text, and gives no kernels.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

PROGRAM = re.compile(rb"\nmain \{\n label [^\0]*")
KERNEL = re.compile(r"^ +(\w+)=\{ (.*) \}$", re.MULTILINE)
FIELD = re.compile(r'(\w+) ?= ?("[^"]*"|\{[^}]*\}|\S+)')
SOURCE = re.compile(
    rb'extern "C" __global__ void [^\0]*?(__myl_\w+)\(([^\0]*?)(?=\0|extern "C" __global__)'
)
VARIANT = re.compile(r"\b(?:fqn|function) ?= ?(__myl_\w+)")
"""With dynamic sizes, a kernel has a second form for the sizes that suit it."""
QUOTED = re.compile(r'"([^"]*)"')
VIEW = re.compile(rb'sub_tensor=\{ base="([^"]*)"[^\n]*? name="([^"]*)"')
REDUCING = "2"
HEADER = struct.Struct("<8sQ48x8s16x8sQQ")
"""A mark and the count of sections. Then the name, offset and size of each, the weights last."""
PADDING = 64
MARKS = (b"vtrt\0\0\0\0", 2, b"NGNE\0\0\0\0", b"THGW\0\0\0\0")


class Kernel(NamedTuple):
    kind: str
    """``fully_connected``, ``corrltn`` for a convolution, or ``function`` for generated code."""
    fields: dict[str, str]
    source: str = ""
    """The CUDA code of a generated kernel."""
    just_written: frozenset[str] = frozenset()
    """Those of its inputs that the kernel before it wrote, if that one is not generated."""

    @property
    def nodes(self) -> frozenset[str]:
        """The nodes whose layers it computes."""
        return frozenset(self.fields.get("layers", "").strip('"').split("\x1f"))

    @property
    def reduces(self) -> bool:
        return self.fields.get("kernel_kind") == REDUCING

    @property
    def name(self) -> str:
        """A fused kernel is named after its steps, four letters each: ``__myl_SlicConcMean``."""
        return self.fields.get("name", "")

    def tensors(self, field: str) -> list[str]:
        return QUOTED.findall(self.fields.get(field, ""))

    @property
    def inputs(self) -> list[str]:
        return self.tensors("input") or self.tensors("input_args")

    @property
    def outputs(self) -> list[str]:
        return self.tensors("output") or self.tensors("output_args")

    def has(self, flag: str) -> bool:
        return self.fields.get(flag) == "true"


def without_weights(plan: bytes | memoryview) -> memoryview:
    """The part that is worth searching. It is the whole of a plan that is laid out otherwise."""
    whole = memoryview(plan)
    if len(whole) < HEADER.size:
        return whole
    *marks, offset, size = HEADER.unpack_from(whole)
    is_as_known = tuple(marks) == MARKS and offset + size <= len(whole) < offset + size + PADDING
    return whole[:offset] if is_as_known and PROGRAM.search(whole[:offset]) else whole


def kernels_in(plan: bytes | memoryview) -> Iterator[Kernel]:
    plan = without_weights(plan)
    sources = {name.decode(): code for name, code in SOURCE.findall(plan)}
    start = 0
    for program in PROGRAM.finditer(plan):
        streams, start = _Streams(plan[start : program.start()]), program.end()
        for kind, text in KERNEL.findall(program[0].decode(errors="replace")):
            kernel = streams.enqueue(Kernel(kind, dict(FIELD.findall(text))))
            for variant in VARIANT.findall(text) or [""]:
                yield kernel._replace(source=sources.get(variant, b"").decode(errors="replace"))


class _Streams:
    """Follows what the last kernel on each stream of one program wrote."""

    def __init__(self, descriptors: memoryview) -> None:
        views = VIEW.findall(descriptors)
        self._bases = {view.decode(): base.decode() for base, view in views}
        self._written: dict[str | None, set[str]] = {}

    def enqueue(self, kernel: Kernel) -> Kernel:
        """The kernel, with its ``just_written``."""
        if kernel.kind != "function" and "scratchspace" not in kernel.fields:
            return kernel  # a step of the host, or a copy
        stream = kernel.fields.get("stream")
        before = self._written.get(stream, ())
        is_generated = kernel.kind == "function"
        self._written[stream] = set() if is_generated else set(map(self._base, kernel.outputs))
        found = frozenset(name for name in kernel.inputs if self._base(name) in before)
        return kernel._replace(just_written=found)

    def _base(self, name: str) -> str:
        return self._base(self._bases[name]) if name in self._bases else name


def branches_on_data(plan: bytes | memoryview) -> bool:
    """Whether the host reads a value back from the GPU, and has a jump that may hang on it."""
    plan = without_weights(plan)
    programs = (program[0].partition(b"\nshape_main {")[0] for program in PROGRAM.finditer(plan))
    return any(b" cjmp={" in text and b'name="copy_d2h' in text for text in programs)
