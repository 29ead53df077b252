"""Curing an engine that only TensorRT gets wrong, with barriers that keep it one engine."""

from collections.abc import Iterable

from compiler.base.searching import Asking, earliest_needed
from compiler.protocol.bisecting import Finding
from trtviz.bisection.asking import Asker, Explanation, in_order
from trtviz.bisection.layout import Draft, Layout, Part
from trtviz.bisection.strategies import CulpritGroup

KERNEL_REACH = 2
"""How many edges from a barrier a reproducer looks for the rest of the wrong kernel."""


def wrong_fusion(asker: Asker, draft: Draft, failure: Finding) -> Asking[Explanation | None]:
    """None if no barriers cure the failure."""
    layout = asker.layout

    def cures(names: Iterable[str]) -> Asking[bool]:
        barriers = Part("barriers", in_order(failure, names))
        title = f"a barrier after {layout.title((barriers,))}"
        return (yield from asker.runs_right((*draft, barriers), asker.purpose("barrier"), title))

    needed = yield from layout.barrier_search.cheapest(in_order(failure), cures)
    if not (barred := in_order(failure, needed)):
        return None
    culprits = []
    if not asker.is_fixing:
        # From the end, so that the first node found is the earliest that needs its barrier.
        most = None if asker.plan.find_all else 1
        culprits = yield from earliest_needed(barred[::-1], cures, most)
        if culprits and (yield from cures(culprits)):
            barred = in_order(failure, culprits)
    cure = (Part("barriers", barred),)
    if (yield from asker.whole((*draft, *cure), fresh=True)).finding.fault == "accuracy":
        asker.known.intermittent = True  # these very barriers passed before
        asker.forget_passes()
        return None
    groups = (_fused_at(layout, failure, name) for name in in_order(failure, culprits))
    return Explanation(failure, tuple(groups), nature="fusion", cure=cure)


def _fused_at(layout: Layout, failure: Finding, name: str) -> CulpritGroup:
    subgraph = in_order(failure, layout.around(name, KERNEL_REACH))
    return CulpritGroup((name, *in_order(failure, layout.readers(name))), subgraph)
