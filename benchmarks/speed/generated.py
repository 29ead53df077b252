"""Models of any depth and width, written straight as archives: exporting one would take minutes."""

import json
import math
import struct
import zipfile
from pathlib import Path
from typing import Any

FLOAT32, STRIDED = 7, 7
NODES_PER_LAYER = 10
ALIGNMENT, LOCAL_HEADER_BYTES = 64, 30
LAYERS_PER_ENGINE = 10
BLOCKER = "tanh"
"""Excluding it cuts the model after every ``LAYERS_PER_ENGINE`` layers."""
NONE = {"as_none": True}


def write_model(path: Path, layers: int, width: int) -> Path:
    """A chain of residual layers, each with a write in place, a fusion and a no-op for lowering."""
    model = _Model(width)
    result = model.input
    for index in range(layers):
        result = model.layer(index, result)
    with zipfile.ZipFile(path, "w") as archive:
        _store(archive, "archive_format", b"pt2")
        _store(archive, "models/model.json", json.dumps(model.document(result)).encode())
        index_text = json.dumps({"config": model.weights})
        _store(archive, "data/weights/model_weights_config.json", index_text.encode())
        for entry in model.weights.values():
            count = math.prod(size["as_int"] for size in entry["tensor_meta"]["sizes"])
            _store(archive, f"data/weights/{entry['path_name']}", struct.pack("f", 0.01) * count)
    return path


class _Model:
    def __init__(self, width: int) -> None:
        self.width, self.module = width, ""
        self.values: dict[str, Any] = {}
        self.weights: dict[str, Any] = {}
        self.nodes: list[Any] = []
        self.input = self._value("x", (1, width))

    def layer(self, index: int, x: Any) -> Any:
        self.module, width = f"layers.{index}", self.width
        scale, bias = self._weight("scale", width), self._weight("bias", width)
        up, down = self._weight("up", width, width), self._weight("down", width, width)
        y = self._call("layer_norm.default", x, {"as_ints": [width]}, scale, NONE)
        y = self._call("relu_.default", self._call("linear.default", y, up))
        y = self._call("dropout.default", y, {"as_float": 0.1}, {"as_bool": False})
        y = self._call("add.Tensor", self._call("matmul.default", y, down), bias)
        y = self._call("view.default", y, {"as_ints": [1, width]})
        y = self._call("mul.Tensor", y, {"as_float": 0.5})
        y = self._call(f"{'sigmoid' if index % LAYERS_PER_ENGINE else BLOCKER}.default", y)
        return self._call("add.Tensor", x, y)

    def document(self, result: Any) -> dict[str, Any]:
        named = {path: {"name": entry["path_name"]} for path, entry in self.weights.items()}
        specs = [{"parameter": {"arg": arg, "parameter_name": path}} for path, arg in named.items()]
        graph = {
            "inputs": [*({"as_tensor": arg} for arg in named.values()), self.input],
            "outputs": [result],
            "nodes": self.nodes,
            "tensor_values": self.values,
            **{f"sym_{kind}_values": {} for kind in ("int", "float", "bool")},
        }
        signature = {
            "input_specs": [*specs, {"user_input": {"arg": self.input}}],
            "output_specs": [{"user_output": {"arg": result}}],
        }
        module = {"graph": graph, "signature": signature}
        return {"graph_module": module, "schema_version": {"major": 8, "minor": 20}}

    def _call(self, op: str, *arguments: Any) -> Any:
        name = f"{op.partition('.')[0]}_{len(self.nodes)}"
        result = self._value(name, (1, self.width))
        metadata = {
            "stack_trace": f'File "model.py", line {len(self.nodes) % NODES_PER_LAYER}, in forward',
            "nn_module_stack": f"L__self__,,Model;L__self__{self.module},{self.module},Layer",
        }
        inputs = [{"name": "", "arg": argument, "kind": 1} for argument in arguments]
        call = {"target": f"torch.ops.aten.{op}", "inputs": inputs, "outputs": [result]}
        self.nodes.append(call | {"metadata": metadata, "name": name})
        return result

    def _weight(self, role: str, *shape: int) -> Any:
        name = f"weight_{len(self.weights)}"
        argument = self._value(name, shape)
        entry = {"path_name": name, "use_pickle": False, "tensor_meta": self.values[name]}
        self.weights[f"{self.module}.{role}"] = entry
        return argument

    def _value(self, name: str, shape: tuple[int, ...]) -> Any:
        self.values[name] = {
            "dtype": FLOAT32,
            "sizes": [{"as_int": size} for size in shape],
            "strides": [{"as_int": math.prod(shape[axis + 1 :])} for axis in range(len(shape))],
            "storage_offset": {"as_int": 0},
            "device": {"type": "cpu", "index": None},
            "layout": STRIDED,
        }
        return {"as_tensor": {"name": name}}


def _store(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
    """Aligned by a padding field, as torch does it."""
    member, field = zipfile.ZipInfo(f"model/{name}"), struct.Struct("<2sH")
    padding = -(archive.start_dir + LOCAL_HEADER_BYTES + len(member.filename) + field.size)
    member.extra = field.pack(b"FB", padding % ALIGNMENT) + bytes(padding % ALIGNMENT)
    archive.writestr(member, data)
