"""Calling converters: for one node, and for a block of them."""

import inspect
import operator
from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import fx

from compiler.base.errors import CheckFailed, first_line
from compiler.convert import control_flow, families  # noqa: F401  (registers the converters)
from compiler.convert.checks.bounds import Prover
from compiler.convert.checks.outputs import check_outputs
from compiler.convert.checks.requirements import Read, add_checks
from compiler.convert.extra_work import Budget
from compiler.convert.families.recurrent import can_unroll
from compiler.convert.network import Network, dtype_of
from compiler.convert.registry import Converter, Decline, converter, converter_for
from compiler.convert.tensor import Tensor
from compiler.convert.workarounds.barrier import behind_barrier
from compiler.device.dtypes import DYNAMIC
from compiler.device.library import Library
from compiler.device.output_names import output_name
from compiler.graph.ranges import Ranges
from compiler.program.bodies import OpenBody
from compiler.program.cache_update import UPDATE_CACHE, is_only_reader
from compiler.program.fakes import size_of
from compiler.program.ops import arguments, op_name
from compiler.program.private import parameters
from compiler.program.program import fake_of, weight_of

IMMATERIAL = frozenset(
    {
        "device",
        "layout",
        "pin_memory",
        "memory_format",
        "non_blocking",
        "cudnn_enable",
        "cudnn_enabled",
    }
)
"""Arguments that mean nothing inside an engine."""


class ConversionFailed(CheckFailed):
    def __init__(self, message: str, node: str = "") -> None:
        super().__init__(message)
        self.node = node


def convert_block(
    library: Library,
    nodes: Sequence[fx.Node],
    inputs: Sequence[fx.Node],
    outputs: Sequence[fx.Node],
    *,
    barriers: Collection[str] = (),
    ranges: Ranges | None = None,
) -> Network:
    """Inputs and outputs are named by position, so that equal blocks give equal engines.

    After the block's own outputs come those that say whether its requirements were met.
    """
    network, prover = Network(library), Prover(set(nodes))
    network.budget = Budget(ranges)  # whether the extra work is worth it was judged in the trials
    network.barriers, network.unrolls = barriers, can_unroll(nodes)
    if hasattr(network.definition, "add_kv_cache_update"):
        network.overwriting = {node: None for node in outputs if _may_overwrite(node, inputs)}
    values = _Values(network)
    for index, node in enumerate(inputs):
        values[node] = network_input(network, f"input{index}", fake_of(node))
    for node in nodes:
        try:
            values.convert(node, prover)
        except Exception as error:
            if getattr(error, "exit_status", None) == 2:
                raise
            cause = str(error) if isinstance(error, Decline) else first_line(error)
            at: fx.Node = network.node  # which may be within one of the node's bodies
            message = f"Converting {at.name} ({op_name(at.target)}) failed: {cause}"
            raise ConversionFailed(message, node.name) from error
    for index, node in enumerate(outputs):
        network.node_name = node.name
        if (updated := network.overwriting.get(node)) is not None:
            _mark_output(network, output_name(index, inputs.index(node.args[0])), updated)
        else:
            _mark_output(network, output_name(index), values[node])
    for name, holds in check_outputs(network).items():
        _mark_output(network, name, holds)
    return network


def _may_overwrite(node: fx.Node, inputs: Sequence[fx.Node]) -> bool:
    if node.target is not UPDATE_CACHE:
        return False
    cache = node.all_input_nodes[0]
    return cache in inputs and is_only_reader(node, cache)


def convert_body(network: Network, body: OpenBody, operands: Sequence[Any]) -> list[Any]:
    """Add the layers of a branch or of one trip of a loop. Gives its results."""
    holder = network.node, network.node_name, network.result, network.is_in_body
    values, prover = _Values(network), Prover(set(body.ops))
    network.is_in_body = True
    values.update(zip(body.sources, operands, strict=True))
    for node in body.ops:
        values.convert(node, prover)
    network.node, network.node_name, network.result, network.is_in_body = holder
    return list(fx.map_arg(body.output.args, values.__getitem__))


for _op, _function in control_flow.CONVERTERS.items():
    converter(_op)(partial(_function, convert_body))


class _Values(dict[fx.Node, Any]):
    """What each node of one graph has become. A weight becomes a constant when it is read."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def __missing__(self, node: fx.Node) -> Tensor:
        return self.setdefault(node, self.network.constant(node.meta["weight"]))

    def convert(self, node: fx.Node, prover: Prover) -> None:
        self[node] = convert_node(self.network, node, self.__getitem__, prover)
        if node.name in self.network.barriers:
            self[node] = behind_barrier(node, self[node])


def convert_node(network: Network, node: fx.Node, read: Read, prover: Prover | None = None) -> Any:
    """Add one node's layers, and check that they give the dtype and shape that PyTorch gives.

    With a ``prover``, the engine also checks the indices and divisors that it cannot vouch for.
    """
    network.node, network.node_name, network.result = node, node.name, fake_of(node)
    if node.target is operator.getitem:
        return read(node.all_input_nodes[0])[node.args[1]]
    if isinstance(fake := network.result, torch.Tensor) and _is_fixed_and_empty(fake):
        return network.constant(torch.empty(network_shape(fake), dtype=fake.dtype))
    function = converter_for(op_name(node.target))
    if function is None:
        raise Decline("it has no converter")
    if prover:
        read = add_checks(network, node, read, prover)
    args, kwargs = fx.map_arg(_call_of(node, function), read)
    result = function(network, *args, **kwargs)
    if network.result is None:  # an assert
        return None
    if not isinstance(network.result, tuple | list):
        return _conformed(network, result, network.result)
    used = {user.args[1] for user in node.users}
    return [
        _conformed(network, result[index], fake) if index in used else None
        for index, fake in enumerate(network.result)
    ]


def network_input(network: Network, name: str, fake: Any) -> Tensor:
    """A symbolic int enters as a rank-0 int64 tensor; a symbolic float, as a float one."""
    return network.input(name, dtype_of(fake), network_shape(fake))


def network_shape(fake: Any) -> tuple[int, ...]:
    sizes = map(size_of, fake.shape) if isinstance(fake, torch.Tensor) else ()
    return tuple(size if isinstance(size, int) else DYNAMIC for size in sizes)


def _is_fixed_and_empty(fake: torch.Tensor) -> bool:
    shape = network_shape(fake)
    return 0 in shape and DYNAMIC not in shape


def _call_of(node: fx.Node, function: Converter) -> tuple[list[Any], dict[str, Any]]:
    schema = parameters(node.target)
    if schema is None:
        return list(node.args), dict(node.kwargs)
    room, names = _accepted(function)
    given, args, kwargs = arguments(node), list[Any](), {}
    for parameter in schema:
        value = given[parameter.name]
        if not parameter.keyword_only and len(args) < room:
            args.append(value)
        elif parameter.keyword_only and (names is None or parameter.name in names):
            kwargs[parameter.name] = value
        elif parameter.name not in IMMATERIAL and not (
            parameter.has_default and value == parameter.default
        ):
            raise Decline(f"its converter does not take {parameter.name}={value}")
    return args, kwargs


@cache
def _accepted(function: Converter) -> tuple[int, frozenset[str] | None]:
    """How many positional arguments follow the network, and which can be given by name."""
    _, *declared = inspect.signature(function).parameters.values()
    kinds = [parameter.kind for parameter in declared]
    room = 99 if inspect.Parameter.VAR_POSITIONAL in kinds else sum(kind <= 1 for kind in kinds)
    names = frozenset(p.name for p in declared if p.kind in (1, inspect.Parameter.KEYWORD_ONLY))
    return room, None if inspect.Parameter.VAR_KEYWORD in kinds else names


def _conformed(network: Network, result: Any, fake: Any) -> Tensor:
    if result is None:
        raise Decline("its converter does not give a result that the model reads")
    tensor, wanted = network.tensor(result, dtype_of(fake)), network_shape(fake)
    agrees = all(a == b or DYNAMIC in (a, b) for a, b in zip(tensor.shape, wanted))
    if tensor.rank != len(wanted) or not agrees:
        raise Decline(
            f"the layers give the shape {list(tensor.shape)}, not {list(wanted)}", shape=True
        )
    # PyTorch often knows a size that TensorRT has lost track of.
    tensor.shape = tuple(map(max, tensor.shape, wanted))
    return tensor


def _mark_output(network: Network, name: str, tensor: Tensor) -> None:
    if tensor.dtype == torch.uint8:  # which is held as int32 up to here
        tensor = network.add("cast", tensor, network.trt_dtype(torch.uint8))
    # An output can be neither an input, another output, nor a bare constant.
    if tensor.weight or tensor.trt.is_network_input or tensor.trt.is_network_output:
        tensor = network.add("identity", tensor)
    tensor.trt.name = name
    network.definition.mark_output(tensor.trt)


def trial(library: Library, node: fx.Node, budget: Budget) -> None:
    """Convert one node into a network of its own. Raises what the converter raises."""
    network, values = Network(library, trial=True), {}
    network.budget = budget
    network.unrolls = can_unroll([node])
    for index, source in enumerate(node.all_input_nodes):
        weight = weight_of(source)
        values[source] = (
            network.constant(weight)
            if weight
            else network_input(network, f"input{index}", fake_of(source))
        )
    library.take_messages()
    convert_node(network, node, values.__getitem__)
