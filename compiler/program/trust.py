"""Which ops a stranger's file may make us call: those that compute, and the user's own."""

from collections.abc import Iterator

from compiler.base.errors import InputError
from compiler.graph.snapshot import Named, Snapshot, leaves
from compiler.program.op_sources import brought_along_by, package_of
from compiler.program.ops import PYTHON_OPS, OnCopies, op_name, resolve
from compiler.program.private import is_dispatched
from compiler.pt2.exported import Exported

COMPUTING_NAMESPACES = frozenset(
    {"aten", "prims", "quantized", "quantized_decomposed", "mkl", "mkldnn", "onednn", "sparse"}
    | {"torch_nn", "trtviz"}
)
REFUSED_NAMESPACES = {
    name: cause
    for names, cause in {
        "c10d c10d_functional _c10d_functional _c10d_functional_autograd symm_mem fsdp _dtensor "
        "device_mesh": "talks to other processes",
        "debugprims": "reads files",
        "tensorrt": "runs a stored engine, which is native code",
        "profiler": "drives the profiler",
        "prim static_runtime": "belongs to TorchScript",
        "_quantized quantization mkldnn_prepacked inductor inductor_prims _inductor_test _test "
        "streams rngprims onnx onnx_symbolic flex_lib _native debug_mode_ops export cuda "
        "_inductor_debug triton torch_attn coor mempool prepacked": "is internal to torch",
    }.items()
    for name in names.split()
}
"""torch's other namespaces. Any beyond these was registered by code that the user imported."""
REFUSED_OPS = {
    "aten.from_file": "reads and writes files",
    "image.read_file": "reads files",
    "image.write_file": "writes files",
    "aten._print": "writes to the terminal",
    "aten._backward": "runs autograd's hooks",
    "aten._cufft_clear_plan_cache": "changes the state of the process",
    "aten._cufft_set_plan_cache_max_size": "changes the state of the process",
}
HARMLESS = frozenset(
    {*PYTHON_OPS, "prim.device.default", "prim.dtype.default", "prim.layout.default"}
    | {
        f"higher_order.{name}"  # each calls only the graphs and ops that it is given
        for name in (
            *("cond", "while_loop", "map_impl", "scan", "associative_scan", "flex_attention"),
            *("wrap_with_set_grad_enabled", "wrap_with_autocast", "wrap", "hints_wrapper"),
            *("auto_functionalized", "auto_functionalized_v2", "with_effects", "out_dtype"),
            *("invoke_subgraph", "strict_mode", "tag_activation_checkpoint"),
        )
    }
)
REMEDY = "Pass --trust if you trust the file, or open it with --view-only."


def refuse_code(exported: Exported) -> None:
    if exported.code:
        text = exported.code[0][:80]
        raise InputError(f"A size in the model is code, not arithmetic: {text!r}. {REMEDY}")
    for name, node in dict(_named_ops(exported.snapshot)).items():
        if cause := why_refused(name):
            raise InputError(f"The model's node {node} calls {name}, which {cause}. {REMEDY}")


def why_refused(name: str) -> str:
    op = resolve(name)
    while isinstance(op, OnCopies):
        op = op.op
    name = op_name(op)  # a file can spell an op in more ways than one
    namespace = name.partition(".")[0]
    if name in HARMLESS or package_of(name):
        return ""
    if namespace == "higher_order":
        return "can run code from outside the graph"
    if namespace in COMPUTING_NAMESPACES and not is_dispatched(op):
        return "belongs to TorchScript"
    if cause := REFUSED_OPS.get(name.rpartition(".")[0]) or REFUSED_NAMESPACES.get(namespace):
        return cause
    if namespace not in COMPUTING_NAMESPACES and (package := brought_along_by(name)):
        return f"came with {package}, and is not known only to compute"
    return ""


def _named_ops(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Each op that is called or passed as an argument, at any depth, with its node's name."""
    for node in snapshot.nodes:
        if node.kind == "op":
            yield node.op, node.name
        for leaf in leaves((node.args, node.kwargs)):
            if isinstance(leaf, Snapshot):
                yield from _named_ops(leaf)
            elif isinstance(leaf, Named) and leaf.kind == "op":
                yield leaf.text, node.name
