"""Keeping the sharing of memory that the code after a graph break may rely on.

An engine's results are fresh memory. But ``row = x[0]`` before a break and ``row.zero_()`` after it
must change ``x``. So a result that shares memory with an input, or with another result, is made in
PyTorch, by taking the same views again once the rest of the graph has run.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import torch
from torch import fx

from compiler.program.private_dynamo import traced_value

RESHAPING_IN_PLACE = frozenset(
    {"squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_", "swapdims_", "as_strided_"}
    | {"resize_", "resize_as_", "set_", "detach_"}
)


class NeedsPyTorch(Exception):
    """A graph does something that a compiled one cannot. The message completes "because ..."."""


class Split(NamedTuple):
    core: fx.GraphModule
    """Takes the graph's arguments. No result shares memory with them, or with another result."""
    views: fx.GraphModule
    """Takes the graph's arguments and the core's results, and gives the graph's results."""


def split_off_views(traced: fx.GraphModule) -> Split:
    splitter, results = _Splitter(traced.graph), traced.graph.output_node().args[0]
    splitter.views.output(fx.map_arg(results, splitter.result))
    core, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    core.graph_copy(traced.graph, copies)
    core.output(tuple(copies[node] for node in splitter.from_core))
    return Split(fx.GraphModule(traced, core), fx.GraphModule({}, splitter.views))


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)


class _Splitter:
    def __init__(self, graph: fx.Graph) -> None:
        self.views = fx.Graph()
        self.from_core: list[fx.Node] = []
        inputs = graph.find_nodes(op="placeholder")
        self._made = {node: self.views.placeholder(f"argument{n}") for n, node in enumerate(inputs)}
        self._results = self.views.placeholder("results")
        ends = dict.fromkeys([*inputs, *graph.output_node().all_input_nodes])
        counts = Counter(memory for node in ends for memory in _memories(node))
        self._shared = {memory for memory, count in counts.items() if count > 1}
        _refuse_reshaping(graph, self._shared.union(*map(_memories, inputs)))

    def result(self, node: fx.Node) -> fx.Node:
        made, value = self._value(node), traced_value(node)
        is_cut_off = isinstance(value, torch.Tensor) and not value.requires_grad
        if is_cut_off and _memories(node) & self._shared:
            return self.views.call_function(_without_gradient, (made,))
        return made

    def _value(self, node: fx.Node) -> fx.Node:
        if node not in self._made:
            self._made[node] = self._make(node)
        return self._made[node]

    def _make(self, node: fx.Node) -> fx.Node:
        memories = _memories(node) & self._shared
        sources = node.all_input_nodes if memories else []
        parents = [source for source in sources if _memories(source) & memories]
        if not parents:
            self.from_core.append(node)
            return self.views.call_method("__getitem__", (self._results, len(self.from_core) - 1))
        for parent in parents:
            if traced_value(parent) is traced_value(node):  # a write in place, which the core makes
                return self._value(parent)
        if any(source.op == "get_attr" for source in node.all_input_nodes):
            raise NeedsPyTorch(f"the result of {node.name} shares memory with another tensor")
        return self.views.node_copy(node, self._value)


def _without_gradient(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach() if tensor.requires_grad else tensor


def _memories(node: fx.Node) -> set[Hashable]:
    strided = (x for x in tensors_in(traced_value(node)) if x.layout == torch.strided)
    try:
        return {tensor.untyped_storage() for tensor in strided}
    except NotImplementedError as error:  # vmap and grad wrap their tensors, and hide the memory
        raise NeedsPyTorch("it may give or change a view within vmap or torch.func") from error


def _refuse_reshaping(graph: fx.Graph, visible: set[Hashable]) -> None:
    for node in graph.nodes:
        name = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
        if name in RESHAPING_IN_PLACE and _memories(node) & visible:
            raise NeedsPyTorch(f"it calls {name} on a tensor that is also used outside it")
