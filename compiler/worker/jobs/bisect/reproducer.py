"""Exporting some of a model's nodes as a model of their own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export import Dim, ExportedProgram

from compiler.base.errors import CheckFailed, first_line
from compiler.base.files import replacing
from compiler.graph.bodies import FORMS, WHILE_LOOP
from compiler.graph.origin import Origin
from compiler.graph.snapshot import Snapshot
from compiler.graph.subgraph import Boundary
from compiler.program.bodies import bodies_of
from compiler.program.interpret import Interpreter
from compiler.program.program import Program, is_op, origin_of
from compiler.protocol.bisecting import in_own_precision
from compiler.protocol.progress import Progress, Step
from compiler.settings.options import Settings
from compiler.worker.jobs.bisect.stand_ins import stand_in
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.runs import watched_run

READ_OUT = ("aten.item", "aten._local_scalar_dense")


def export_cut(
    model: LoadedModel,
    progress: Progress,
    settings: Settings,
    names: Sequence[str],
    folder: Path,
    *,
    exported: bool,
    dynamic: bool,
    anonymous: bool,
) -> dict[str, str]:
    """The job. It writes ``model.pt2`` and ``inputs.pt``, and gives the versions in use.

    The nodes are the exported graph's, or else the lowered graph's in the model's own precision.
    """
    precise = in_own_precision(settings)
    program, lowering, *_ = model.lowered(precise, progress)
    snapshot = lowering.lowered
    if exported:
        program, snapshot = model.exported_program(settings), model.exported.snapshot
    progress(Step("Exporting the reproducer"))
    wanted = set(names)
    nodes = [node for node in program.ops if node.name in wanted]
    boundary = _boundary(nodes)
    seen = watched_run(
        Interpreter(), program, model.tested_batch(settings).values, set(boundary.inputs)
    )[1]
    module = _Excerpt(program, nodes, boundary, seen, anonymous)
    excerpt = _export(module, snapshot, dynamic)
    _restore_names(excerpt, excerpt.graph, nodes, anonymous)
    with replacing(folder / "model.pt2") as scratch, scratch.open("wb") as stream:
        torch.export.save(excerpt, stream)
    with replacing(folder / "inputs.pt") as scratch, scratch.open("wb") as stream:
        torch.save((tuple(module.inputs.values()), {}), stream)
    return {"torch": str(torch.__version__), "tensorrt": lowering.library}


def _boundary(nodes: Sequence[fx.Node]) -> Boundary:
    inside = set(nodes)
    read = {source: None for node in nodes for source in node.all_input_nodes}
    outside = [source for source in read if source not in inside]
    leaving = (n for n in nodes if n.meta["val"] is not None and not inside.issuperset(n.users))
    return Boundary(
        inputs=tuple(source.name for source in outside if source.op != "get_attr"),
        weights=tuple(source.name for source in outside if source.op == "get_attr"),
        outputs=tuple(node.name for node in leaving),
    )


class _Excerpt(torch.nn.Module):
    """Some nodes as a module. Tensors from outside are its inputs; sizes from outside are fixed."""

    def __init__(
        self,
        program: Program,
        nodes: Sequence[fx.Node],
        boundary: Boundary,
        values: dict[str, Any],
        anonymous: bool,
    ) -> None:
        super().__init__()
        self.nodes, self.boundary, self.by_name = nodes, boundary, program.by_name()
        given = {name: values[name] for name in boundary.inputs}
        random = torch.Generator().manual_seed(0)
        if anonymous:
            given = {
                n: _hidden(x, is_op(self.by_name[n], *READ_OUT), random) for n, x in given.items()
            }
        self.inputs = {n: x.contiguous() for n, x in given.items() if isinstance(x, torch.Tensor)}
        self.fixed = {name: x for name, x in given.items() if name not in self.inputs}
        for index, name in enumerate(boundary.weights):
            # A copy, since saving a view would save the whole of what it is a view of.
            tensor = self.by_name[name].meta["weight"].tensor()
            tensor = tensor.clone(memory_format=torch.contiguous_format)
            self.register_buffer(
                f"weight{index}", stand_in(tensor, random) if anonymous else tensor
            )

    def forward(self, *inputs: torch.Tensor) -> tuple[Any, ...]:
        weights = zip(self.boundary.weights, self.buffers(recurse=False))
        named = {**self.fixed, **dict(zip(self.inputs, inputs)), **dict(weights)}
        values = {self.by_name[name]: value for name, value in named.items()}
        interpreter = _Tracer()
        for node in self.nodes:
            values[node] = interpreter.evaluate(node, values)
        return tuple(values[self.by_name[name]] for name in self.boundary.outputs)


class _Tracer(Interpreter):
    def read(self, node: Any, values: dict[fx.Node, Any]) -> Any:
        return values[node] if node in values else super().read(node, values)

    def evaluate(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        """Export must see a branch or a loop as torch's own op."""
        if not is_op(node, *FORMS):
            return super().evaluate(node, values)
        args = [tuple(x) if isinstance(x, list) else x for x in self._bind(node.args, values)]
        if is_op(node, WHILE_LOOP):
            args[0] = lambda *operands, test=args[0]: test(*operands)[0]
        return node.target(*args)  # type: ignore[operator]


def _hidden(value: Any, is_read_out: bool, random: torch.Generator) -> Any:
    """A stand-in for a value that enters the excerpt. A size is no secret, and must fit.

    ``is_read_out`` says that a number was an element of a tensor.
    """
    if isinstance(value, torch.Tensor):
        return stand_in(value, random)
    if isinstance(value, float):
        return stand_in(torch.tensor(value, dtype=torch.float64), random).item()
    return stand_in(torch.tensor(value), random).item() if is_read_out else value


def _export(module: _Excerpt, snapshot: Snapshot, dynamic: bool) -> ExportedProgram:
    axes = tuple(
        {
            axis: Dim.AUTO
            for axis, size in enumerate(snapshot[name].value.shape)
            if type(size) is str
        }
        for name in module.inputs
    )
    shapes = (axes,) if dynamic and any(axes) else None
    try:
        return torch.export.export(module, tuple(module.inputs.values()), dynamic_shapes=shapes)
    except Exception as error:
        raise CheckFailed(f"torch.export refused the subgraph: {first_line(error)}") from error


def _restore_names(
    exported: ExportedProgram, graph: fx.Graph, nodes: Sequence[fx.Node], anonymous: bool
) -> None:
    """Give each node its old name, which settings and the bug report use, and its source line."""
    made = [node for node in graph.nodes if node.op == "call_function"]
    waiting, originals = list(nodes), {}
    for node in made:
        if original := next((other for other in waiting if other.target == node.target), None):
            waiting.remove(original)
            originals[node] = original
    for index, node in enumerate(made):  # out of the way first, as two may swap names
        _rename(exported, node, f"added_{index}")
    for node in made:
        origin = origin_of(originals[node]) if node in originals and not anonymous else Origin()
        node.meta = {"val": node.meta.get("val"), **_provenance(origin), **_bindings(node)}
        if node in originals:
            _rename(exported, node, originals[node].name)
        bodies = iter(bodies_of(originals[node]) if node in originals else ())
        for held in (x for x in node.all_input_nodes if x.op == "get_attr"):
            inner = body.program.ops if (body := next(bodies, None)) else ()
            _restore_names(
                exported, getattr(graph.owning_module, str(held.target)).graph, inner, anonymous
            )
    for node in graph.nodes:
        if node.op != "call_function":
            node.meta = {"val": node.meta.get("val")}


def _rename(exported: ExportedProgram, node: fx.Node, name: str) -> None:
    if node.graph is exported.graph:
        exported.graph_signature.replace_all_uses(node.name, name)
    node.name = name


def _provenance(origin: Origin) -> dict[str, Any]:
    modules = {f"L__self__{path}": (path, kind) for path, kind in origin.modules}
    return {"stack_trace": origin.stack, "nn_module_stack": modules}


def _bindings(node: fx.Node) -> dict[str, Any]:
    return {key: node.meta[key] for key in node.meta.keys() & {"unbacked_bindings"}}
