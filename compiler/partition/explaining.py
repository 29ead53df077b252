"""A converter's verdict on a node, as the user reads it."""

from weakref import WeakKeyDictionary

from compiler.graph.data_sizes import DataSizes
from compiler.graph.lowered import Code, LoweredModel, Reason
from compiler.graph.size_names import SizeNames
from compiler.graph.snapshot import Node, Snapshot
from compiler.partition import remedies
from compiler.partition.complex_reasons import complex_reason
from compiler.settings.options import Settings

ASKS_FOR_A_CONVERTER = "converter"
"""The word in the remedy that any op gets, when nothing better is known."""
Reasons = dict[str, Reason]
_EXPLAINED: WeakKeyDictionary[LoweredModel, dict[tuple[str, ...], Reasons]] = WeakKeyDictionary()


def explained(lowering: LoweredModel, settings: Settings) -> Reasons:
    """Why each node cannot be converted. Every change of a partition setting asks again."""
    known = _EXPLAINED.setdefault(lowering, {})
    if settings.size_names not in known:
        known[settings.size_names] = _reasons(lowering, settings)
    return known[settings.size_names]


def _reasons(lowering: LoweredModel, settings: Settings) -> Reasons:
    graphs = lowering.stages[0].snapshot, lowering.lowered
    sizes = SizeNames(lowering.symbols, settings.size_names, graphs)
    data_sizes, reasons = DataSizes(lowering.lowered), {}
    for name, verdict in lowering.verdicts.items():
        if reason := verdict.reason:
            # The rewrites are known to help only with our own converters.
            if settings.abilities.is_own and not verdict.converter_failed:
                reason = _specific(lowering, lowering.lowered[name], reason, data_sizes)
            if settings.narrow_float64 and reason.remedy == remedies.FLOAT64.text:
                reason = reason._replace(remedy=remedies.STILL_FLOAT64.text)
            reasons[name] = reason._replace(message=sizes.text(reason.message))
    return reasons


def _specific(lowering: LoweredModel, node: Node, reason: Reason, data_sizes: DataSizes) -> Reason:
    """The true cause and its rewrite, where the converters could say only that there is none."""
    maker = data_sizes.maker(node)
    if maker is node and reason.code in ("no_converter", "shape"):
        return _from(remedies.for_data_size(node), node, "shape")
    is_check = node.value.kind == "none"
    if maker and maker.kind == "op" and (reason.code == "shape" or is_check):
        return _following(maker) if lowering.verdicts[maker.name].reason else reason
    if reason.code in ("dtype", "no_converter") and (found := complex_reason(lowering, node)):
        return found
    if reason.code == "dtype":
        return _for_dtype(lowering.lowered, node, reason)
    if ASKS_FOR_A_CONVERTER not in reason.remedy or not (remedy := remedies.for_op(node)):
        return reason
    if reason.code == "no_converter":
        return _from(remedy, node, reason.code)
    return reason._replace(remedy=remedy.text)


def _from(remedy: remedies.Remedy, node: Node, code: Code) -> Reason:
    return Reason(code, remedy.why.format(op=node.op), remedy.text)


def _following(maker: Node) -> Reason:
    message = f"It works with a size that depends on tensor data, from {maker.name} ({maker.op})."
    return Reason("shape", message, f"Rewrite {maker.name} as its own remedy says.")


def _for_dtype(snapshot: Snapshot, node: Node, reason: Reason) -> Reason:
    if node.origin.made_by == "narrow_float64":
        return reason._replace(remedy="Export the model with inputs and results in float32.")
    values = [node.value, *(snapshot[name].value for name in node.inputs)]
    dtypes = (part.dtype for value in values for part in value.parts())
    found = (remedies.BY_DTYPE[dtype] for dtype in dtypes if dtype in remedies.BY_DTYPE)
    remedy = next(found, None)
    return reason._replace(remedy=remedy.text) if remedy else reason
