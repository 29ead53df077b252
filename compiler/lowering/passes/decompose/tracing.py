"""Recording the ops that a function calls, as a small program."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from compiler.graph.expressions import is_data_dependent
from compiler.graph.values import Value
from compiler.program.fakes import Fakes, size_of, value_of
from compiler.program.ops import as_list, base_name
from compiler.program.private_lowering import intercepting
from compiler.program.program import Program, fake_of


class Untraceable(Exception):
    """The function does something that a graph cannot hold."""


def trace(function: Callable[..., Any], node: fx.Node, fakes: Fakes) -> Program:
    """What ``function`` does with the node's arguments. Its inputs are the node's, contiguous."""
    recorder = _Recorder(Program(fakes))
    with fakes.mode, torch.inference_mode():
        inputs = {source: recorder.input(fake_of(source)) for source in node.all_input_nodes}
        args, kwargs = fx.map_arg((node.args, node.kwargs), inputs.__getitem__)
        with intercepting(recorder.record):
            result = function(*_plain(args), **{k: _plain(v) for k, v in kwargs.items()})
    if result is NotImplemented:
        raise Untraceable("it does not take these arguments")
    results = result if isinstance(result, list | tuple) else [result]
    recorder.program.graph.create_node("output", "output", tuple(recorder.nodes(results)))
    return recorder.program


def _plain(argument: Any) -> Any:
    """fx's lists are frozen, and decompositions edit theirs."""
    return [_plain(item) for item in argument] if isinstance(argument, list | tuple) else argument


def depends_on_data(fake: Any) -> bool:
    return any(map(is_data_dependent, value_of(fake).expressions()))


class _Recorder:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._nodes: dict[int, tuple[fx.Node, Any]] = {}
        """By the tensor's id, with the tensor, so that no other takes that id."""

    def input(self, outer: Any) -> Any:
        node = self.program.graph.placeholder(f"input{len(self.program.placeholders)}")
        fake = node.meta["val"] = self.program.fakes.fake(value_of(outer))
        if not isinstance(fake, torch.Tensor):
            return fake
        own = torch.empty(fake.shape, dtype=fake.dtype)
        self._nodes[id(own)] = node, own
        return own

    def record(self, op: Any, args: Any, kwargs: Any) -> Any:
        node_args, node_kwargs = self.nodes((args, kwargs))
        result = op(*args, **kwargs)
        if depends_on_data(result):
            raise Untraceable("a size or a branch depends on data")
        if any(isinstance(item, torch.Tensor) for item in as_list(result)):
            node = self.program.add(op, node_args, dict(node_kwargs), self._frozen(result))
            self._bind(node, result)
        elif base_name(op) == "_assert_async":
            self.program.add(op, node_args, dict(node_kwargs), None)
        return result

    def nodes(self, arguments: Any) -> Any:
        return fx.node.map_aggregate(arguments, self._node)

    def _node(self, argument: Any) -> Any:
        if isinstance(argument, torch.device):
            return torch.device("cpu")
        if not isinstance(argument, torch.Tensor):
            return argument
        if id(argument) in self._nodes:
            return self._nodes[id(argument)][0]
        if type(argument) is not torch.Tensor:
            raise Untraceable("it makes a tensor without calling an op")
        return self.program.constant(argument)

    def _bind(self, node: fx.Node, result: Any) -> None:
        if isinstance(result, torch.Tensor):
            self._nodes[id(result)] = node, result
        elif isinstance(result, list | tuple):
            for index, item in enumerate(result):
                self._bind(self.program.item(node, index), item)

    def _frozen(self, result: Any) -> Any:
        """A fake that later in-place ops leave alone, with the strides that views depend on."""
        return self.program.fakes.fake(_with_strides(result))


def _with_strides(result: Any) -> Value:
    if isinstance(result, list | tuple):
        return Value("tuple", items=tuple(map(_with_strides, result)))
    if isinstance(result, torch.Tensor):
        return value_of(result)._replace(strides=tuple(map(size_of, result.stride())))
    return value_of(result)
