"""Signs in an exported graph that it is not the model that its author meant to export."""

from collections.abc import Iterator

from compiler.base.text import listed
from compiler.graph.snapshot import Argument, Node, Snapshot

DROPOUTS = (
    "dropout",
    "native_dropout",
    "feature_dropout",
    "alpha_dropout",
    "feature_alpha_dropout",
)
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
PATH_DROPPERS = ("DropPath", "StochasticDepth", "DropBlock")
"""Modules that draw their own random numbers, and only in training."""
DRAWS = ("bernoulli", "rand", "rand_like")
READ_NO_VALUES = ("sym_size", "sym_numel", "_assert_tensor_metadata")


def export_mistakes(graph: Snapshot) -> Iterator[str]:
    """A warning for each."""
    if places := dict.fromkeys(node.origin.module or node.name for node in _training_nodes(graph)):
        yield (
            f"The model was exported in training mode (see {listed(places, 3)}), so its results "
            "are random or depend on the rest of the batch. Call eval() and export it again."
        )
    inputs = [node for node in graph.nodes if node.kind == "input"]
    if unread := [node.name for node in inputs if _is_unread(graph, node, inputs)]:
        noun = "input" if len(unread) == 1 else "inputs"
        yield (
            f"The model never reads its {noun} {listed(unread, 8)}. If one example tensor was "
            "given for two inputs, export took them for one: export again with a tensor for each."
        )


def _training_nodes(graph: Snapshot) -> Iterator[Node]:
    for node in graph.ops:
        if node.holds_bodies:
            for body in node.bodies:
                yield from _training_nodes(body)
        elif node.op.startswith("aten.") and _is_training(node):
            yield node


def _is_training(node: Node) -> bool:
    op = node.short_op.removesuffix("_")
    if op in DROPOUTS:
        return bool(_argument(node, 1, "p")) and _argument(node, 2, "train") is not False
    if "batch_norm" in op or op == "instance_norm":
        # With no running statistics, a norm uses those of its input in evaluation too.
        has_statistics = (
            _argument(node, 3, "running_mean") is not None and "no_stats" not in node.op
        )
        return "with_update" in op or (has_statistics and _argument(node, 5, "training") is True)
    if op == "scaled_dot_product_attention":
        return bool(_argument(node, 4, "dropout_p"))
    if op in RECURRENT:
        position = 6 if node.op.endswith(".data") else 5
        return bool(_argument(node, position, "dropout") and _argument(node, position + 1, "train"))
    if op == "rrelu":
        return _argument(node, 3, "training") is True
    return op in DRAWS and any(
        name in kind for _, kind in node.origin.modules[-1:] for name in PATH_DROPPERS
    )


def _argument(node: Node, position: int, name: str) -> Argument:
    return node.args[position] if position < len(node.args) else dict(node.kwargs).get(name)


def _is_unread(graph: Snapshot, node: Node, inputs: list[Node]) -> bool:
    """An input may be there only for its size. That is suspect if another has the same."""
    if node.value.kind != "tensor" or 0 in node.value.shape:
        return False
    users = [graph[name] for name in graph.users[node.name]]
    if any(user.short_op not in READ_NO_VALUES for user in users):
        return False
    return not users or any(n is not node and n.value.type == node.value.type for n in inputs)
