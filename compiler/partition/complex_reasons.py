"""Why a node still reads or gives a complex tensor, after the pass that splits those into parts."""

from compiler.graph.lowered import LoweredModel, Reason
from compiler.graph.snapshot import Node
from compiler.partition.remedies import FLOAT64

PAIRING = "pair_complex"
NO_DTYPE = "TensorRT has no complex dtype."
AS_PAIRS = (
    "Take and return torch.view_as_real(z) in place of a complex tensor z. Write any other op "
    "that stays complex in terms of z.real and z.imag."
)


def complex_reason(lowering: LoweredModel, node: Node) -> Reason | None:
    """None for a node that deals in no complex tensor."""
    values = [node.value, *(lowering.lowered[name].value for name in node.inputs)]
    dtypes = {part.dtype for value in values for part in value.parts()}
    if not any(dtype.startswith("complex") for dtype in dtypes):
        return None
    if "complex128" in dtypes:
        message = "It reads or gives complex128, whose parts are float64, which TensorRT lacks."
        return Reason("dtype", message, FLOAT64.advice)
    stage = next((stage for stage in lowering.stages if stage.name == PAIRING), None)
    if stage is None:
        return None
    if stage.note == "skipped":
        return Reason("dtype", f"{NO_DTYPE} {PAIRING} was skipped.", f"Drop --skip-pass {PAIRING}.")
    why = stage.left_alone.get(node.name, "It reads or gives a tensor that stays complex.")
    return Reason("dtype", f"{NO_DTYPE} {why}", AS_PAIRS)
