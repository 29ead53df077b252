"""Curing an engine that only TensorRT gets wrong, with barriers that keep it one engine.

Whether nodes fuse hangs on all that is around them, so every trial is of the whole model. A fault
recurs in each layer, so a barrier is tried after one op of a module in all its repeats at once.
"""

from collections.abc import Iterable

from compiler.protocol.bisecting import Finding
from trtviz.bisection.asking import Asker, Explanation, in_order
from trtviz.bisection.layout import Draft, Layout, Part
from trtviz.bisection.strategies import Asking, CulpritGroup, Nodes, earliest_needed

KERNEL_REACH = 2
"""How many edges from a barrier a reproducer looks for the rest of the wrong kernel."""


def wrong_fusion(asker: Asker, draft: Draft, failure: Finding) -> Asking[Explanation | None]:
    """None if no barriers cure the failure."""
    layout = asker.layout

    def cures(groups: Iterable[Nodes]) -> Asking[bool]:
        barriers = Part("barriers", in_order(failure, (n for group in groups for n in group)))
        title = f"a barrier after {layout.title((barriers,))}"
        return (yield from asker.runs_right((*draft, barriers), asker.purpose("barrier"), title))

    needed = yield from earliest_needed(_candidates(layout, failure), cures)
    if not needed:
        return None
    barred = in_order(failure, (name for group in needed for name in group))
    culprits = []
    if not asker.is_fixing:
        # From the end, so that the first node found is the earliest that needs its barrier.
        singles, most = [(name,) for name in reversed(barred)], None if asker.plan.find_all else 1
        culprits = [name for (name,) in (yield from earliest_needed(singles, cures, most))]
        if culprits and (yield from cures([tuple(culprits)])):
            barred = in_order(failure, culprits)
    cure = (Part("barriers", barred),)
    if (yield from asker.whole((*draft, *cure), fresh=True)).finding.fault == "accuracy":
        asker.known.intermittent = True  # these very barriers passed before
        asker.forget_passes()
        return None
    groups = (_fused_at(layout, failure, name) for name in in_order(failure, culprits))
    return Explanation(failure, tuple(groups), nature="fusion", cure=cure)


def _candidates(layout: Layout, failure: Finding) -> list[Nodes]:
    """The cheapest first: a barrier copies its node's result."""
    names = in_order(failure, layout.barrable)
    known = set(names)
    groups = {tuple(n for n in kin if n in known): None for kin in set(map(layout.kin, names))}
    return sorted(groups, key=lambda group: (layout.bytes(group), group))


def _fused_at(layout: Layout, failure: Finding, name: str) -> CulpritGroup:
    subgraph = in_order(failure, layout.around(name, KERNEL_REACH))
    return CulpritGroup((name, *in_order(failure, layout.readers(name))), subgraph)
