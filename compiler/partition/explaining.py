"""A converter's verdict on a node, as the user reads it."""

from weakref import WeakKeyDictionary

from compiler.graph.lowered import LoweredModel, Reason
from compiler.graph.size_names import SizeNames
from compiler.settings.options import Settings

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
    return {
        name: verdict.reason._replace(message=sizes.text(verdict.reason.message))
        for name, verdict in lowering.verdicts.items()
        if verdict.reason
    }
