"""One graph from dynamo, as a module that ``torch.export`` can take.

dynamo makes an argument of everything: parameters, buffers, Python floats and each dynamic size.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.export import Dim, ExportedProgram

from compiler.dynamo.aliases import NeedsPyTorch, split_off_views
from compiler.dynamo.autocast_regions import regions
from compiler.dynamo.naming import Names, free_name, function_name
from compiler.program import private_dynamo
from compiler.program.live_program import LiveProgram
from compiler.program.live_tensors import is_plain
from compiler.program.modes import AUTOCAST_DEVICES, compiling_modes
from compiler.program.private_dynamo import source_of, traced_value

AUTOGRAD_METHODS = ("register_hook", "retain_grad", "requires_grad_", "backward")
RESUMED_IN_STACK = re.compile(r"torch_dynamo_resume_in_\w+")


class Export(NamedTuple):
    program: LiveProgram
    inputs: tuple[int, ...]
    """The position of each of its inputs among the graph's arguments."""
    weights: dict[str, int]
    """The position of each weight, by its path."""


class CapturedGraph:
    """Made while dynamo compiles. It holds fake tensors only, and so keeps no model alive."""

    def __init__(self, traced: fx.GraphModule, examples: Sequence[Any], names: Names) -> None:
        _check_is_plain(traced, examples)
        self.core, self.views = split_off_views(traced)
        self.arguments: list[fx.Node] = self.core.graph.find_nodes(op="placeholder")
        results: Any = self.core.graph.output_node().args[0]
        self.results = [traced_value(node) for node in results]
        sources = [source_of(node) for node in traced.graph.find_nodes(op="placeholder")]
        self._paths = [names.path(source) for source in sources]
        self._order = sorted(range(len(sources)), key=lambda n: names.position(sources[n]))
        self.weights = tuple(
            position
            for position, node in enumerate(self.arguments)
            if node.users and _is_weight(node, sources[position], examples[position])
        )
        self.floats = tuple(n for n, node in enumerate(self.arguments) if _is_float(node))
        self._has_grad_mode = torch.is_grad_enabled()
        self.autocast = {
            device: torch.get_autocast_dtype(device)
            for device in AUTOCAST_DEVICES
            if torch.is_autocast_enabled(device)
        }
        for node in self.core.graph.nodes:
            node.meta["nn_module_stack"] = names.module_stack(node)
            stack = node.meta.get("stack_trace") or ""
            node.meta["stack_trace"] = RESUMED_IN_STACK.sub(lambda m: function_name(m[0]), stack)

    def writes_gradients(self, written: Collection[int]) -> bool:
        """Whether autograd must record the writes to the arguments at these positions."""
        fakes = [traced_value(self.arguments[position]) for position in written]
        return self._has_grad_mode and any(fake.requires_grad for fake in fakes)

    def export(
        self, name: str, values: Sequence[Any], fixed: Collection[int], dynamic: bool
    ) -> Export:
        """The weights and floats at the positions ``fixed`` are built in, as they are now."""
        with compiling_modes(torch.get_default_dtype()), regions() as switches:
            maker = _ModuleMaker(self, values, fixed)
            inputs = tuple(maker.add_inputs(self._order, self._paths))
            module = maker.finish(self._paths, *switches)
            examples = tuple(_example(values[position]) for position in inputs)
            fakes = [traced_value(self.arguments[position]) for position in inputs]
            shapes = tuple(map(_dynamic_axes, fakes)) if dynamic else None
            program = torch.export.export(module, examples, dynamic_shapes=shapes, strict=False)
        self._check_results(program)
        return Export(LiveProgram(program, name), inputs, maker.weights)

    def _check_results(self, program: ExportedProgram) -> None:
        """Another dtype would mean that export has missed some mode of the caller's."""
        results: Any = program.graph.output_node().args[0]
        for traced, node in zip(self.results, results):
            if isinstance(traced, torch.Tensor) and node.meta["val"].dtype != traced.dtype:
                raise ValueError(f"it gives {node.meta['val'].dtype} for {traced.dtype}")


class _ModuleMaker:
    def __init__(self, graph: CapturedGraph, values: Sequence[Any], fixed: Collection[int]) -> None:
        self.captured, self.values, self.fixed = graph, values, fixed
        self.graph = fx.Graph()
        self.made: dict[fx.Node, Any] = {}
        self.weights: dict[str, int] = {}
        self.attributes: dict[str, Any] = {}
        self._axes: dict[str, tuple[fx.Node, int]] = {}

    def add_inputs(self, order: Sequence[int], paths: Sequence[str]) -> list[int]:
        """A size is read from a tensor that has it, so that export knows them to be equal."""
        arguments = self.captured.arguments
        given = [n for n in order if n not in self.fixed and arguments[n].users]
        for node in (arguments[position] for position in given):
            for axis, size in enumerate(getattr(traced_value(node), "shape", ())):
                self._axes.setdefault(str(size), (node, axis))
        inputs = [position for position in given if not self._axis_of(arguments[position])]
        for position in inputs:
            wanted = re.sub(r"^(?=\d)|\.", "_", paths[position]).strip("_").lower()
            wanted = wanted if wanted.isidentifier() else f"input_{wanted}"
            taken = ["self", "torch", *(node.name for node in self.made.values())]
            self.made[arguments[position]] = self.graph.placeholder(free_name(wanted, taken))
        return inputs

    def finish(self, paths: Sequence[str], enter: Any, leave: Any) -> fx.GraphModule:
        """Export records only an autocast within the graph, so the caller's is put there."""
        core = self.captured.core
        for node in core.graph.find_nodes(op="get_attr"):
            self.attributes[node.target] = getattr(core, node.target)
        for position, node in enumerate(self.captured.arguments):
            self._add_argument(node, position, paths[position])
        real = dict(zip(private_dynamo.autocast_switches(), (enter, leave)))
        entered = [
            self.graph.call_function(enter, (device, dtype, True, False))
            for device, dtype in self.captured.autocast.items()
        ]
        *body, output = core.graph.nodes
        for node in body:
            is_done = node.op == "placeholder" or node in self.made
            if not (is_done or private_dynamo.switches_mode(node)):
                self.made[node] = copy = self.graph.node_copy(node, self.made.__getitem__)
                is_data = private_dynamo.reads_data(node)
                copy.target = torch.detach if is_data else real.get(node.target, node.target)
        for region in reversed(entered):
            self.graph.call_function(leave, (region,))
        # torch cannot save a graph with no result, as one that only writes would be.
        self.graph.output(fx.map_arg(output.args[0], self.made.__getitem__) or (None,))
        return fx.GraphModule(self.attributes, self.graph)

    def _add_argument(self, node: fx.Node, position: int, path: str) -> None:
        value = self.values[position]
        if position in self.fixed and position in self.captured.floats:
            self.made |= dict.fromkeys(node.users, value.item())
        elif position in self.fixed:
            path = free_name(path, self.attributes)
            is_parameter = isinstance(value, torch.nn.Parameter)
            held = torch.nn.Parameter(value.detach(), False) if is_parameter else value.detach()
            self.attributes[path], self.weights[path] = held, position
            self.made[node] = self.graph.get_attr(path)
        elif node.users and (found := self._axis_of(node)):
            self.made[node] = self.graph.call_method("size", (self.made[found[0]], found[1]))

    def _axis_of(self, node: fx.Node) -> tuple[fx.Node, int] | None:
        value = traced_value(node)
        return self._axes.get(str(value)) if isinstance(value, torch.SymInt) else None


def _check_is_plain(traced: fx.GraphModule, examples: Sequence[Any]) -> None:
    for node, value in zip(traced.graph.find_nodes(op="placeholder"), examples):
        if not isinstance(value, torch.Tensor | torch.SymInt | int):
            raise NeedsPyTorch(f"it takes a {type(value).__name__}")
        if isinstance(value, torch.Tensor) and value.is_meta:
            raise NeedsPyTorch("its tensors are on the meta device")
        if isinstance(value, torch.Tensor) and _has_tangent(value):
            raise NeedsPyTorch("it is differentiated in forward mode")
        is_odd = isinstance(value, torch.Tensor) and not is_plain(value)
        if is_odd and not _is_weight(node, source_of(node), value):
            raise NeedsPyTorch(f"it takes a {type(value).__name__} that is no plain, dense tensor")
    for node in traced.graph.nodes:
        name = getattr(node.target, "__name__", node.target)
        if node.op.startswith("call") and name in AUTOGRAD_METHODS:
            raise NeedsPyTorch(f"it calls {name}")


def _has_tangent(tensor: torch.Tensor) -> bool:
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def _is_weight(node: fx.Node, source: str, example: Any) -> bool:
    fake = traced_value(node)
    is_fixed = isinstance(fake, torch.Tensor) and all(isinstance(n, int) for n in fake.shape)
    return is_fixed and (isinstance(example, torch.nn.Parameter) or "._buffers[" in source)


def _is_float(node: fx.Node) -> bool:
    """dynamo passes a Python float that may change as a tensor, and reads it with ``item``."""
    fake = traced_value(node)
    is_number = isinstance(fake, torch.Tensor) and fake.dtype == torch.float64 and not fake.dim()
    return is_number and {user.target for user in node.users} == {"item"}


def _example(value: Any) -> Any:
    """Outside inference mode, a tensor that was made in it cannot be written, nor can its fake."""
    if not isinstance(value, torch.Tensor):
        return value
    return value.clone() if value.is_inference() else value.detach()


def _dynamic_axes(fake: Any) -> Any:
    if not isinstance(fake, torch.Tensor):
        return Dim.AUTO
    sizes = enumerate(fake.shape)
    return {axis: Dim.AUTO for axis, size in sizes if isinstance(size, torch.SymInt)} or None
