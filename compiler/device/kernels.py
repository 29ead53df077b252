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
KERNEL = re.compile(r"^ +(\w+)(?:=\{ (.*) \}| \w+: )$", re.MULTILINE)
FIELD = re.compile(r'(\w+) ?= ?("[^"]*"|\{[^}]*\}|\S+)')
SOURCE = re.compile(
    rb'extern "C" __global__ void [^\0]*?(__myl_\w+)\(([^\0]*?)(?=\0|extern "C" __global__)'
)
VARIANT = re.compile(r"\b(?:fqn|function) ?= ?(__myl_\w+)")
"""With dynamic sizes, a kernel has a second form for the sizes that suit it."""
QUOTED = re.compile(r'"([^"]*)"')
TENSOR = re.compile(rb"^ +(?:sub_)?tensor=\{ (.*) \}$", re.MULTILINE)
INPUTS = re.compile(rb"\n  inputs=(\{[^}]*\})")
FOR_ANY_GPU = b"\n  accelerators={*}"
REDUCING = "2"
HEADER = struct.Struct("<8sQ48x8s16x8sQQ")
"""A mark and the count of sections. Then the name, offset and size of each, the weights last."""
PADDING = 64
MARKS = (b"vtrt\0\0\0\0", 2, b"NGNE\0\0\0\0", b"THGW\0\0\0\0")


class View(NamedTuple):
    """Part of a larger tensor. A size or stride that depends on the inputs' sizes is a name."""

    sizes: list[str]
    strides: list[str]
    axes: list[int]
    """In the order in which they lie in memory, the innermost first."""
    base_sizes: list[str]


class Kernel(NamedTuple):
    kind: str
    """Such as ``corrltn`` for a convolution, ``function`` for generated code, and ``label``."""
    fields: dict[str, str]
    source: str = ""
    """The CUDA code of a generated kernel."""
    reads_early: bool = False
    """Whether it may read a tensor that is not yet written. ``early_reads.py`` fills this in."""
    written_views: tuple[View, ...] = ()
    """Those of its results that it stores straight into a larger tensor."""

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


class Listing(NamedTuple):
    """One program. Those of an engine's runtime fusions follow its own, in their order."""

    is_a_fusion: bool
    inputs: list[str]
    bases: dict[str, str]
    """For each view, the tensor that it is of."""
    kernels: list[Kernel]


def without_weights(plan: bytes | memoryview) -> memoryview:
    """The part that is worth searching. It is the whole of a plan that is laid out otherwise."""
    whole = memoryview(plan)
    if len(whole) < HEADER.size:
        return whole
    *marks, offset, size = HEADER.unpack_from(whole)
    is_as_known = tuple(marks) == MARKS and offset + size <= len(whole) < offset + size + PADDING
    return whole[:offset] if is_as_known and PROGRAM.search(whole[:offset]) else whole


def kernels_in(plan: bytes | memoryview) -> Iterator[Kernel]:
    return (kernel for listing in listings_in(plan) for kernel in listing.kernels)


def listings_in(plan: bytes | memoryview) -> Iterator[Listing]:
    plan = without_weights(plan)
    sources = {name.decode(): code for name, code in SOURCE.findall(plan)}
    start = 0
    for program in PROGRAM.finditer(plan):
        head = bytes(plan[start : program.start()]).rpartition(b"header {")[2]
        inputs = QUOTED.findall(b"".join(INPUTS.findall(head)).decode())
        records = (dict(FIELD.findall(text.decode())) for text in TENSOR.findall(head))
        tensors = {record["name"].strip('"'): record for record in records}
        bases = {name: x["base"].strip('"') for name, x in tensors.items() if "base" in x}
        views = {name: _view(tensors[name], tensors.get(base, {})) for name, base in bases.items()}
        kernels = [
            kernel._replace(written_views=tuple(views[x] for x in kernel.outputs if x in views))
            for kernel in _kernels(program[0].decode(errors="replace"), sources)
        ]
        yield Listing(FOR_ANY_GPU in head, inputs, bases, kernels)
        start = program.end()


def _view(record: dict[str, str], base: dict[str, str]) -> View:
    places = list(map(int, _listed(record, "stride_order")))
    axes = sorted(range(len(places)), key=places.__getitem__)
    return View(_listed(record, "dims"), _listed(record, "strides"), axes, _listed(base, "dims"))


def _listed(record: dict[str, str], field: str) -> list[str]:
    return record.get(field, "").strip("{}").split()


def _kernels(program: str, sources: dict[str, bytes]) -> Iterator[Kernel]:
    for kind, text in KERNEL.findall(program):
        fields = dict(FIELD.findall(text))
        for variant in VARIANT.findall(text) or [""]:
            yield Kernel(kind, fields, sources.get(variant, b"").decode(errors="replace"))


def branches_on_data(plan: bytes | memoryview) -> bool:
    """Whether the host reads a value back from the GPU, and has a jump that may hang on it."""
    plan = without_weights(plan)
    programs = (program[0].partition(b"\nshape_main {")[0] for program in PROGRAM.finditer(plan))
    return any(b" cjmp={" in text and b'name="copy_d2h' in text for text in programs)
