"""Whether each quantized product got a kernel that reads its levels. This needs no GPU."""

import re
from collections.abc import Iterator

from compiler.device.kernels import FIELD, Kernel, kernels_in
from compiler.engine.builder import Built
from compiler.engine.spec import EngineSpec
from compiler.partition.quantized import DEQUANTIZE, leaders
from compiler.protocol.quantized import QuantizedProduct

TENSOR = re.compile(rb"\n  (?:sub_)?tensor=\{ ([^\n\0]*) \}(?=\n)")
LEVELS = {"int8": "int8", "int4": "int4", "fp8_e4m3": "fp8"}
"""By how a plan spells them."""
PRODUCT_KERNELS = ("runtime_fusion", "fully_connected", "corrltn")
"""A runtime fusion holds one of the others, which comes later in the plan and reads only floats."""


def quantized_products(spec: EngineSpec, built: Built) -> Iterator[QuantizedProduct]:
    """Nothing for a plan that holds no text."""
    in_plan = dict(zip(spec.names, built.layer_names))
    led_by = leaders(spec.snapshot).values()
    names = [name for name in dict.fromkeys(led_by) if name in in_plan]
    products = [name for name in names if spec.snapshot[name].op != DEQUANTIZE]
    if not products:
        return
    kernels: dict[str, list[Kernel]] = {}
    for kernel in kernels_in(built.plan):
        for node in kernel.nodes:
            kernels.setdefault(node, []).append(kernel)
    dtypes = _level_dtypes(built.plan)
    for name in (name for name in reversed(products) if in_plan[name] in kernels):
        own = kernels[in_plan[name]]
        main = [kernel for kernel in own if kernel.kind in PRODUCT_KERNELS] or own
        found = max(([dtypes[x] for x in kernel.inputs if x in dtypes] for kernel in main), key=len)
        if "fp8" in found:  # any int8 beside it is a scale that was kept from being folded
            found = [dtype for dtype in found if dtype == "fp8"]
        yield QuantizedProduct(name, tuple(found[:2]))


def _level_dtypes(plan: memoryview) -> dict[str, str]:
    """The tensors that hold levels."""
    tensors = (dict(FIELD.findall(text.decode(errors="replace"))) for text in TENSOR.findall(plan))
    return {x["name"].strip('"'): LEVELS[x["type"]] for x in tensors if x.get("type") in LEVELS}
