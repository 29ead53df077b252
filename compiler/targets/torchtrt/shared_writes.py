"""A failure of torch's decompositions whose error names neither its cause nor a node."""

from typing import Any, NamedTuple

import torch
from torch import fx

from compiler.program.ops import mutates

SYMPTOM = "expected compiled_fn to be GraphModule"


class SharedWrite(NamedTuple):
    node: str
    cause: str


def shared_write(program: Any) -> SharedWrite | None:
    """The first write to a tensor that an ``ExportedProgram`` also holds under another name."""
    held = {**program.constants, **program.state_dict}
    memories = {
        path: tensor.untyped_storage().data_ptr()
        for path, tensor in held.items()
        if type(tensor) is torch.Tensor and tensor.layout == torch.strided and tensor.numel()
    }
    paths = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    for node in program.graph.nodes:
        if not mutates(node.target) or (path := paths.get(_viewed(node).name)) not in memories:
            continue
        sharing = (other for other in memories if memories[other] == memories[path])
        if twin := next((other for other in sharing if other != path), None):
            cause = (
                f"torch cannot trace the write to {path}, which shares its memory with {twin}. "
                "Keep that tensor under one name, and export again."
            )
            return SharedWrite(node.name, cause)
    return None


def _viewed(node: fx.Node) -> fx.Node:
    """The tensor at the start of a chain of views and writes."""
    while mutates(node.target) or getattr(node.target, "is_view", False):
        if not node.all_input_nodes:
            break
        node = node.all_input_nodes[0]
    return node
