"""The compiled model, as an ``nn.Module`` with the original signature."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import torch

from compiler.base.errors import InputError
from compiler.graph.ranges import Ranges
from compiler.graph.snapshot import Node, Snapshot, engine_op
from compiler.program.contract import InputContract
from compiler.program.load import WeightSource, load_snapshot
from compiler.program.merged_inputs import check_merged
from compiler.program.modes import compiling_modes, default_dtype_of, is_plain, plain_modes
from compiler.program.ops import Op
from compiler.program.overlap import Region, first_overlap
from compiler.program.trees import flat_arity, flatten_call, nest_results
from compiler.program.weights import Weight
from compiler.pt2.exported import Signature
from compiler.runtime.frozen import FrozenModule, is_in_training
from compiler.runtime.gpu import GpuEngine
from compiler.runtime.replayer import Replayer
from compiler.runtime.runner import Runner
from compiler.runtime.state import State


class CompiledModule(FrozenModule):
    """Runs a graph in which each engine is one node, among the nodes that stay in PyTorch."""

    def __init__(
        self,
        graph: Snapshot,
        weights: WeightSource,
        engines: Mapping[str, Op],
        signature: Signature,
        ranges: Ranges,
        device: torch.device,
        exported: Snapshot | None = None,
        cuda_graphs: bool = False,
    ) -> None:
        """Every weight is read here, so that the module needs no file afterwards.

        For ``cuda_graphs``, the engines must share their memory.
        """

        def own_weight(node: Node) -> Weight:
            content = weights(node).tensor()
            return Weight.of(content if node.kind == "state" else content.to(device))

        own_ops = {engine_op(name): engine for name, engine in engines.items()}
        program = load_snapshot(graph, own_weight, None, own_ops)
        super().__init__(device, _float_dtypes(graph, exported), is_in_training(program))
        self.engines, self.signature, self.program = engines, signature, program
        self._contract = InputContract(graph, signature, ranges)
        self._takes_flat = flat_arity(signature)
        self._default_dtype = default_dtype_of(graph)
        self._interpreter = Runner(device)
        self._inputs = [node for node in program.placeholders if "weight" not in node.meta]
        self._written = [node.name for node in self._inputs if node.name in program.output.kwargs]
        self._state = State(program, device)
        self.replayer: Replayer | None = None
        if cuda_graphs and any(isinstance(engine, GpuEngine) for engine in engines.values()):
            self.replayer = Replayer(graph, program, self._interpreter, self._state.tensors)

    @property
    def runner(self) -> str:
        """``gpu``, or ``emulator`` if the engines are only interpreted on the CPU."""
        return "gpu" if self.device.type == "cuda" else "emulator"

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        flat = (
            args
            if self._takes_flat == len(args) and not kwargs
            else flatten_call(self.signature, args, kwargs)
        )
        return nest_results(self.signature, self.run(flat))

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """From flat inputs to flat results."""
        if is_plain(self._default_dtype):
            return self._run(inputs)
        with plain_modes(self._default_dtype):
            return self._run(inputs)

    def reset_state(self) -> None:
        """Give the buffers that the model writes their exported values, as for a new sequence."""
        self._state.reset()

    def checked(self, inputs: Sequence[Any]) -> Sequence[Any]:
        self._contract.check(inputs)
        for unread, read in self.signature.merged:
            names = self._inputs[unread].name, self._inputs[read].name
            check_merged(names, inputs[unread], inputs[read], names[1] in self._written)
        if self._written:
            self._refuse_shared_writes(inputs)
        return inputs

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The copy has its own state. Engines and weights never change, so both use the same."""
        shared = (self.engines, self.program, self._interpreter, *self.program.placeholders)
        memo.update({id(part): part for part in (*shared, self.replayer)})
        duplicate = memo[id(self)] = object.__new__(type(self))
        with compiling_modes():
            vars(duplicate).update(copy.deepcopy(vars(self), memo))
        duplicate.replayer = self.replayer and self.replayer.copy_for(duplicate._state.tensors)
        return duplicate

    def saved_tensors(self, prefix: str) -> dict[str, torch.Tensor]:
        return self._state.named(prefix)

    def load_tensors(self, given: Mapping[str, Any], prefix: str) -> list[str]:
        return self._state.load(given, prefix)

    def _run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        replayer = self.replayer
        is_checked_by_kind = not self.signature.merged
        if replayer and is_checked_by_kind and (results := replayer.repeat(inputs)) is not None:
            return results
        moved = [self._moved(value) for value in self.checked(inputs)]
        with torch.no_grad():
            values = {**self._state.tensors, **dict(zip(self._inputs, moved))}
            run = replayer.run if replayer else partial(self._interpreter.run_from, self.program)
            results = run(values)
            for node, original, used in zip(self._inputs, inputs, moved):
                if node.name not in self._written:
                    continue
                if used is not original:
                    original.copy_(used)
                torch.autograd.graph.increment_version(original)  # torch sees no engine's write
        return results

    def _moved(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return (value.detach() if value.requires_grad else value).to(self.device)

    def _refuse_shared_writes(self, inputs: Sequence[Any]) -> None:
        regions = {
            node.name: Region.of(value)
            for node, value in zip(self._inputs, inputs)
            if isinstance(value, torch.Tensor)
            and value.layout == torch.strided
            and (node.users or node.name in self._written)
        }
        if overlap := first_overlap(regions, self._written):
            raise InputError(
                f"The model writes to the input {overlap}. Compiled, it writes only as it ends, "
                "so its reads would miss the write. Pass a clone(), or export a model that takes "
                "the tensor once."
            )


def _float_dtypes(graph: Snapshot, exported: Snapshot | None) -> Iterable[torch.dtype]:
    """Those of the exported weights. Where there are none, those that go in and come out."""
    weights = [n for n in exported.nodes if n.op in ("parameter", "buffer")] if exported else []
    ends = [n for n in graph.nodes if n.kind in ("input", "state") or n.name in graph.output.inputs]
    for nodes in (weights, ends):
        tensors = (node.value for node in nodes if node.value.kind == "tensor")
        dtypes = {getattr(torch, value.dtype) for value in tensors}
        if floats := [dtype for dtype in dtypes if dtype.is_floating_point]:
            return floats
    return []
