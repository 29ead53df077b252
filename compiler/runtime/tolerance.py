"""How close a compiled model must come, which depends on what runs it."""

from compiler.device.gpus import allows_tf32
from compiler.graph.bodies import every_op
from compiler.graph.snapshot import Snapshot
from compiler.program.compare import TOLERANCES, Tolerance
from compiler.settings.options import Settings


def tolerance_for(snapshot: Snapshot, settings: Settings, runner: str) -> Tolerance:
    """Suited to the lowest precision in the graph, unless the settings say otherwise."""
    dtypes = {part.dtype for node in every_op(snapshot) for part in node.value.parts()}
    fallback = "tf32" if runner == "gpu" and allows_tf32() else "float32"
    default = TOLERANCES[next((low for low in ("bfloat16", "float16") if low in dtypes), fallback)]
    rtol = default.rtol if settings.rtol is None else settings.rtol
    return Tolerance(rtol, default.share, settings.atol)
