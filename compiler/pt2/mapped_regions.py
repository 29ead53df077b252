"""Turning the calls with which export marks a ``torch.vmap`` into one node that holds a body.

Those calls switch a mode of torch's on and off, so the nodes between them mean nothing alone.
"""

from collections import defaultdict
from collections.abc import Sequence

from compiler.graph.bodies import VMAP, claim_name
from compiler.graph.snapshot import (
    GETITEM,
    Argument,
    Node,
    Ref,
    Snapshot,
    output_node,
    referenced,
)
from compiler.graph.values import Value

MARKS = "torch._functorch.predispatch."
BEGIN, END = f"{MARKS}_vmap_increment_nesting", f"{MARKS}_vmap_decrement_nesting"
ENTER, LEAVE = f"{MARKS}_add_batch_dim", f"{MARKS}_remove_batch_dim"
IDLE = f"{MARKS}lazy_load_decompositions"


def with_mapped_regions(graph: Snapshot, most_depth: int) -> Snapshot:
    """Raises a built-in error if the marks do not pair up."""
    marks = {node.op for node in graph.nodes if node.op.startswith(MARKS)}
    if marks.isdisjoint((BEGIN, LEAVE)):
        return graph
    marked = graph.nodes if BEGIN in marks else _with_both_ends(graph.nodes)
    last_read = {name: index for index, node in enumerate(marked) for name in node.inputs}
    taken, regions = set(graph.by_name), [list[Node]()]
    for index, node in enumerate(marked):
        if node.op == BEGIN:
            regions.append([node])
            if len(regions) > most_depth:
                raise RecursionError
        elif node.op == END:
            begin, *nodes = regions.pop()
            read_later = {x.name for x in nodes if last_read.get(x.name, 0) > index}
            regions[-1] += _folded(graph, begin, nodes, read_later, claim_name("vmap", taken))
        elif node.op != IDLE:
            regions[-1].append(node)
    [nodes] = regions
    return Snapshot(graph.name, tuple(nodes))


def _with_both_ends(nodes: Sequence[Node]) -> Sequence[Node]:
    """In a branch or a loop, export drops the marks that give no value. The levels still tell."""
    runs: dict[Argument, list[list[Node]]] = defaultdict(list)
    for node in (node for node in nodes if node.op in (ENTER, LEAVE)):
        at_level = runs[node.args[2 if node.op == ENTER else 1]]
        last = at_level[-1][-1] if at_level else None
        if last is None or (last.op == LEAVE and (node.op, node.args[2]) != (LEAVE, last.args[2])):
            at_level.append([])
        at_level[-1].append(node)
    regions = [marks for at_level in runs.values() for marks in at_level]
    sizes = {marks[0].name: marks[-1].args[2] for marks in regions}
    ends, marked = {marks[-1].name for marks in regions}, []
    for node in nodes:
        if node.name in sizes:
            marked.append(node._replace(op=BEGIN, args=(sizes[node.name], "error")))
        marked.append(node)
        if node.name in ends:
            marked.append(Node("", "op", END))
    return marked


def _folded(
    graph: Snapshot, begin: Node, nodes: list[Node], read_later: set[str], name: str
) -> list[Node]:
    """The node for a region, its results, and whatever export put among them that reads those."""
    entering = [node for node in nodes if node.op == ENTER]
    leaving = [node for node in nodes if node.op == LEAVE]
    unmarked = (node for node in nodes if node.op not in (ENTER, LEAVE))
    inside, after = _parted([node for node in unmarked if not _is_stray(graph, node)], leaving)
    read_later |= {source for node in after for source in node.inputs}
    # What does not depend on the mapped axis can be read later with no mark.
    unmapped = [node for node in inside if node.name in read_later]
    results = [*(node.args[0] for node in leaving), *(Ref(node.name) for node in unmapped)]
    output = output_node(results, name=graph.output.name)
    own = {node.name for node in (*entering, *inside)}
    captured = {n: graph[n] for node in (*inside, output) for n in node.inputs if n not in own}
    inputs = [
        Node(x.name, "input", "input", value=x.value) for x in (*entering, *captured.values())
    ]
    args: tuple[Argument, ...] = (
        *begin.args[:2],
        (*(node.args[1] for node in entering), *[None] * len(captured)),
        (*(node.args[3] for node in leaving), *[None] * len(unmapped)),
        Snapshot(f"{name}_graph", (*inputs, *inside, output)),
        (*(node.args[0] for node in entering), *map(Ref, captured)),
    )
    given = [*leaving, *unmapped]
    value = Value("tuple", items=tuple(node.value for node in given))
    origin = begin.origin._replace(nodes=(name,), ops=(VMAP,))
    holder = Node(name, "op", VMAP, args, (), referenced(args), value, origin)
    return [holder, *(_item(holder, index, node) for index, node in enumerate(given)), *after]


def _is_stray(graph: Snapshot, node: Node) -> bool:
    """Export also records how a mark moves or adds the axis, on a tensor that may not exist."""
    return node.short_op in ("permute", "expand") and not graph.users[node.name]


def _parted(nodes: list[Node], leaving: list[Node]) -> tuple[list[Node], list[Node]]:
    outside, inside, after = {node.name for node in leaving}, [], []
    for node in nodes:
        if outside.isdisjoint(node.inputs):
            inside.append(node)
        else:
            after.append(node)
            outside.add(node.name)
    return inside, after


def _item(holder: Node, index: int, result: Node) -> Node:
    origin = holder.origin._replace(nodes=(result.name,))
    args = Ref(holder.name), index
    return Node(result.name, "op", GETITEM, args, (), (holder.name,), result.value, origin)
