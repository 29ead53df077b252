"""The one loader: from a snapshot to a program. It runs nothing from the file."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import fx

from compiler.base.errors import InputError, first_line
from compiler.graph.snapshot import Argument, Named, Node, Ref, Snapshot
from compiler.partition.selectors import node_names
from compiler.program.fakes import Fakes
from compiler.program.ops import Op, holds_bodies, may_alias, resolve, written_by
from compiler.program.pickles import pickled_weight
from compiler.program.program import Body, Program
from compiler.program.shared_weights import refuse_shared_writes
from compiler.program.subclasses import SubclassWeights
from compiler.program.trust import refuse_code
from compiler.program.weights import Weight, WeightStore
from compiler.pt2.exported import MALFORMED, Exported, Stored, collector_paused
from compiler.settings.options import Settings

WeightSource = Callable[[Node], Weight]


def load_exported(exported: Exported, store: WeightStore, settings: Settings) -> Program:
    warnings: list[str] = []
    subclasses = SubclassWeights(store)

    def weight(node: Node) -> Weight:
        if node.op == "token":
            return Weight.of(torch.empty(0))
        stored = _stored(exported, store, node)
        if not stored.pickled:
            return store.weight(stored)
        name = str(node.args[0])
        return subclasses.weight(stored, name, warnings) or pickled_weight(
            store.archive, stored, name, settings.trust, warnings
        )

    if not settings.trust:
        refuse_code(exported)
    try:
        program = load_snapshot(exported.snapshot, weight, Fakes(exported.symbols, exported.bounds))
    except (*MALFORMED, RuntimeError, AssertionError) as error:
        raise store.archive.damaged(f"torch refuses its graph ({first_line(error)})") from error
    fp32_nodes = node_names(settings, "fp32_nodes", exported.snapshot)
    program.settings = settings.replace(fp32_nodes=fp32_nodes)
    program.exported_ops = exported.snapshot.ops
    program.check_writes = partial(refuse_shared_writes, store.archive, exported)
    program.warnings += dict.fromkeys(warnings)
    return program


def _stored(exported: Exported, store: WeightStore, node: Node) -> Stored:
    if node.op == "custom_obj":
        raise InputError(
            f"The model holds the opaque object {node.args[0]}, which trtviz cannot compile. "
            "Export it without that object, or open it with --view-only."
        )
    stored, archive = exported.weights.get(str(node.args[0])), store.archive
    if stored is None and archive.member(f"data/weights/{archive.program}.pt"):
        raise InputError(
            f"{archive.path} holds its weights in one pickle, as torch {exported.torch_version} "
            "wrote them. Export it with torch 2.11 or newer, or open it with --view-only."
        )
    if stored is None or stored.value.type != node.value.type:
        raise archive.damaged(f"the weight {node.args[0]} is missing or misshapen")
    return stored


def load_snapshot(
    snapshot: Snapshot,
    weights: WeightSource,
    fakes: Fakes | None,
    own_ops: Mapping[str, Op] | None = None,
) -> Program:
    """With no ``fakes``, the program can be run but not rewritten."""
    with collector_paused():
        loader = _Loader(weights, fakes, own_ops or {})
        for node in snapshot.nodes:
            loader.add(node)
        _promote_written_weights(loader.program)
    return loader.program


class _Loader:
    def __init__(
        self, weights: WeightSource, fakes: Fakes | None, own_ops: Mapping[str, Op]
    ) -> None:
        self.program = Program(fakes)  # type: ignore[arg-type]
        self.weights, self.fakes, self.own_ops = weights, fakes, own_ops
        self.made: dict[str, fx.Node] = {}

    def add(self, node: Node) -> None:
        made = self.made[node.name] = self._create(node)
        made.name = node.name  # fx would rename one that is not a free Python identifier
        made.meta.update(origin=node.origin, note=node.note, stored=node)
        made.meta["val"] = self.fakes.fake(node.value) if self.fakes else None
        if node.kind in ("weight", "state"):
            made.meta["weight"] = self.weights(node)

    def _create(self, node: Node) -> fx.Node:
        create = self.program.graph.create_node
        if node.kind not in ("op", "output"):
            return create("get_attr" if node.kind == "weight" else "placeholder", node.name)
        args = tuple([self._argument(argument) for argument in node.args])
        kwargs = {key: self._argument(argument) for key, argument in node.kwargs}
        if kwargs.get("pin_memory") is True:  # that works only on a CPU with a GPU beside it
            kwargs["pin_memory"] = False
        if node.kind == "output":
            return create("output", "output", args, kwargs, node.name)
        return create(
            "call_function", self.own_ops.get(node.op) or resolve(node.op), args, kwargs, node.name
        )

    def _argument(self, argument: Argument) -> Any:
        if isinstance(argument, Ref):
            return self.made[argument.name]
        if isinstance(argument, tuple):
            return [self._argument(item) for item in argument]
        if isinstance(argument, Named):
            return _object(argument)
        if isinstance(argument, Snapshot):
            return Body(argument, load_snapshot(argument, self.weights, self.fakes))
        return argument


def _object(named: Named) -> Any:
    if named.kind == "device":
        return torch.device("cpu")  # wherever it was exported; running moves it where it runs
    if named.kind == "op":
        return resolve(named.text)
    if named.kind == "complex":
        return complex(named.text)
    found = getattr(torch, named.text, None)
    if not isinstance(found, torch.dtype | torch.layout | torch.memory_format):
        raise InputError(
            f"torch {torch.__version__} has no {named.kind} {named.text}. Upgrade torch."
        )
    return found


def _promote_written_weights(program: Program) -> None:
    """A weight that the model writes is state: a placeholder, never folded or built in."""
    written = set(written_sources(program))
    for node in [node for node in program.graph.nodes if node.op == "get_attr"]:
        if node in written or node.name in program.output.kwargs:
            with program.graph.inserting_before(node):
                state = program.graph.create_node("placeholder", node.name)
            state.name, state.meta = node.name, node.meta
            node.replace_all_uses_with(state)
            program.graph.erase_node(node)


def written_sources(program: Program) -> Iterator[fx.Node]:
    """The placeholders and weights that are written in place, directly or through a view."""
    for node in program.ops:
        for tensor in (*written_by(node), *_written_by_bodies(node)):
            while tensor.op == "call_function" and _passes_on(tensor):
                tensor = tensor.all_input_nodes[0]
            if tensor.op != "call_function":
                yield tensor


def _passes_on(node: fx.Node) -> bool:
    return may_alias(node.target) and bool(node.all_input_nodes)


def _written_by_bodies(node: fx.Node) -> Iterator[fx.Node]:
    if not holds_bodies(node):
        return
    args: Any = node.args
    for body in (argument for argument in args if isinstance(argument, Body)):
        inputs, written = body.program.placeholders, set(written_sources(body.program))
        flat = [leaf for item in node.args for leaf in (item if isinstance(item, list) else [item])]
        for inner, outer in zip(reversed(inputs), reversed(flat)):  # the operands come last
            if inner in written and isinstance(outer, fx.Node):
                yield outer
