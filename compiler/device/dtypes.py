"""How TensorRT spells dtypes and sizes."""

import torch

TRT_DTYPES = {
    torch.float32: "FLOAT",
    torch.float16: "HALF",
    torch.bfloat16: "BF16",
    torch.int64: "INT64",
    torch.int32: "INT32",
    torch.int8: "INT8",
    torch.uint8: "UINT8",
    torch.bool: "BOOL",
    torch.float8_e4m3fn: "FP8",
}
TORCH_DTYPES = {name: dtype for dtype, name in TRT_DTYPES.items()}
TORCH_DTYPES["INT4"] = torch.int4  # type: ignore[attr-defined]  # only a constant has it
DYNAMIC = -1
"""What TensorRT gives for a size that is not fixed."""
