"""Why Torch-TensorRT does not take a node, from its own converter registry."""

from typing import Any

from torch import fx

from compiler.graph.lowered import Reason, Verdict
from compiler.program.ops import op_name
from compiler.targets.torchtrt.package import TorchTensorRT

REWRITE = "Rewrite it with ops that Torch-TensorRT takes, or register a converter with it."


def judge(torchtrt: TorchTensorRT, module: fx.GraphModule, its_settings: Any) -> dict[str, Verdict]:
    """Every node counts towards a block's size, views and getitem too, as it does there."""
    torchtrt.registry.set_compilation_settings(its_settings)
    nodes = (node for node in module.graph.nodes if node.op == "call_function")
    return {
        n.name: Verdict(None if torchtrt.supports(n) else _reason(torchtrt, n, its_settings))
        for n in nodes
    }


def _reason(torchtrt: TorchTensorRT, node: fx.Node, its_settings: Any) -> Reason:
    op, candidates = op_name(node.target), torchtrt.candidates(node)
    if not candidates:
        return Reason("no_converter", f"Torch-TensorRT has no converter for {op}.", REWRITE)
    willing = [each for each in candidates if each.capability_validator(node, its_settings)]
    if not willing:
        names = " and ".join(_describe(each.capability_validator) for each in candidates)
        remedy = f"Read that function to see which arguments it takes. {REWRITE}"
        return Reason("declined", f"Torch-TensorRT's validator {names} refuses this {op}.", remedy)
    if torchtrt.is_dynamic(node) and not any(each.supports_dynamic_shapes for each in willing):
        message = f"Torch-TensorRT's converter for {op} does not support dynamic shapes."
        remedy = "Export with fixed sizes, or try its assume_dynamic_shape_support=True."
        return Reason("shape", message, remedy)
    message = f"Torch-TensorRT has a converter for {op}, but keeps complex tensors in PyTorch."
    return Reason("dtype", message, "Work on the real and imaginary parts instead.")


def _describe(validator: Any) -> str:
    function = getattr(validator, "func", validator)
    name, code = getattr(function, "__name__", repr(function)), getattr(function, "__code__", None)
    place = f" ({code.co_filename.rpartition('/')[2]}:{code.co_firstlineno})" if code else ""
    return name + place
