"""A partition as graphs that can be shown like any other stage."""

from compiler.base.text import plural
from compiler.graph.snapshot import GETITEM, Node, Ref, Snapshot, engine_op
from compiler.graph.subgraph import subgraph
from compiler.graph.values import Value
from compiler.partition.result import Block, Partition

PARTITIONED, SPLIT = "partitioned", "split"


def partitioned_graph(partition: Partition) -> Snapshot:
    """The lowered graph with its nodes in the order in which the blocks run them."""
    lowered = partition.snapshot
    sources = [node for node in lowered.nodes if node.kind not in ("op", "output")]
    by_name = lowered.by_name
    ops = [by_name[name] for block in partition.blocks for name in block.nodes]
    return Snapshot(PARTITIONED, (*sources, *ops, lowered.output))


def split_graph(partition: Partition) -> Snapshot:
    """One node for each block, followed by the values that leave it."""
    body = [node for block in partition.blocks for node in _call(partition, block)]
    return Snapshot(SPLIT, _with_sources(partition.snapshot, body))


def executable_graph(partition: Partition) -> Snapshot:
    """One node for each engine, among the nodes that stay in PyTorch and their weights."""
    lowered, body = partition.snapshot, list[Node]()
    for block in partition.blocks:
        if block.kind == "tensorrt":
            call, *results = _call(partition, block)
            body += [
                call._replace(op=engine_op(block.name)),
                *(r._replace(op=GETITEM) for r in results),
            ]
        else:
            body += [lowered[name] for name in block.nodes]
    return Snapshot("executable", _with_sources(lowered, body))


def block_graph(partition: Partition, block: Block) -> Snapshot:
    return subgraph(partition.snapshot, block.nodes, block.name)


def _call(partition: Partition, block: Block) -> list[Node]:
    inputs, _, outputs = partition.boundary(block)
    leaving = [partition.snapshot[name] for name in outputs]
    value = Value("tuple", items=tuple(node.value for node in leaving))
    op, note = f"block.{block.kind}", plural(len(block.nodes), "node")
    call = Node(block.name, "op", op, tuple(map(Ref, inputs)), (), inputs, value, note=note)
    results = [
        node._replace(
            op="block.result", args=(Ref(block.name), index), kwargs=(), inputs=(block.name,)
        )
        for index, node in enumerate(leaving)
    ]
    return [call, *results]


def _with_sources(lowered: Snapshot, body: list[Node]) -> tuple[Node, ...]:
    read = {name for node in (*body, lowered.output) for name in node.inputs}
    sources = [
        node
        for node in lowered.nodes
        if node.kind in ("input", "state") or (node.kind == "weight" and node.name in read)
    ]
    return (*sources, *body, lowered.output)
