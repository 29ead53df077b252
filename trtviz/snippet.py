"""The settings as a ``torch_tensorrt.dynamo.compile`` call that runs as pasted."""

import math
import textwrap
from collections.abc import Iterator
from typing import Any

from compiler.base.text import printable
from compiler.graph.expressions import evaluate
from compiler.graph.lowered import LoweredModel, Stage
from compiler.graph.snapshot import Node
from compiler.protocol.progress import Progress, silent
from compiler.settings.options import Settings
from compiler.targets.torchtrt import options
from trtviz.session.session import Session


def torch_tensorrt_call(
    session: Session, settings: Settings | None = None, progress: Progress = silent
) -> str:
    """A Python script. What it cannot express is said in comments at the top.

    Exclusions need Torch-TensorRT installed: ops are spelled as its lowering leaves them.
    """
    settings = session.by_name(settings)
    lowering = _torchtrt_lowering(session, settings, progress)
    settings = _by_exported_names(session, settings, progress)
    arguments = options.partition_options(settings, options.nearest_ops(lowering, settings))
    arguments |= options.autocast_options(session.exported.snapshot, settings)
    notes = [
        line
        for note in options.caveats(lowering, settings)
        for line in textwrap.wrap(printable(note), 96)
    ]
    lines = [*(f"# {line}" for line in notes), *_loading(session, settings), *_call(arguments)]
    return "\n".join(lines) + "\n"


def _torchtrt_lowering(session: Session, settings: Settings, progress: Progress) -> LoweredModel:
    if not any(getattr(settings, name) for name in ("exclude_ops", *options.BY_NODE)):
        return LoweredModel((Stage("exported", session.exported.snapshot),), {}, "")
    passes = () if settings.abilities.is_own else settings.skip_passes
    return session.lowering(settings.replace(target="torch-tensorrt", skip_passes=passes), progress)


def _by_exported_names(session: Session, settings: Settings, progress: Progress) -> Settings:
    """The two compilers name lowered nodes differently, but both know the exported names."""
    if not settings.abilities.is_own or not (settings.exclude_nodes or settings.unbuildable_nodes):
        return settings
    ours = session.lowering(settings, progress).lowered
    theirs = _torchtrt_lowering(session, settings, progress).lowered
    named = (*settings.exclude_nodes, *settings.unbuildable_nodes)
    exported = {
        source for name in named for source in (ours[name].origin.nodes if name in ours else [name])
    }
    nodes = [node.name for node in theirs.ops if exported.intersection(node.origin.nodes)]
    return settings.replace(exclude_nodes=nodes, unbuildable_nodes=())


def _loading(session: Session, settings: Settings) -> Iterator[str]:
    yield from (
        "import torch",
        "import torch_tensorrt",
        "from torch.export.passes import move_to_device_pass",
        "",
    )
    for name in settings.imports:
        yield (
            f"__import__('runpy').run_path({name!r})"
            if name.endswith(".py")
            else f"__import__({name!r})"
        )
    path, program = str(session.model_file()), session.archive.program
    if program == "model":
        yield f"program = torch.export.load({path!r})"
    else:
        yield "from torch.export.pt2_archive._package import load_pt2"
        yield f"program = load_pt2({path!r}).exported_programs[{program!r}]"
    yield 'program = move_to_device_pass(program, "cuda")'
    stored = session.archive.member(f"data/sample_inputs/{program}.pt")
    if stored and stored.file_size:
        yield "args, kwargs = program.example_inputs"
    else:
        inputs = (node for node in session.exported.snapshot.nodes if node.kind == "input")
        yield "# The file has no example inputs, so these are made up."
        yield f"args, kwargs = [{', '.join(_zeros(session, node) for node in inputs)}], {{}}"


def _zeros(session: Session, node: Node) -> str:
    sizes = {name: span.opt for name, span in session.ranges().items()}
    if node.value.kind != "tensor":
        return repr(node.args[0] if node.args else evaluate(node.value.expression, sizes))
    shape = [int(evaluate(size, sizes)) for size in node.value.shape]
    return f'torch.zeros({shape}, dtype=torch.{node.value.dtype}, device="cuda")'


def _call(arguments: dict[str, Any]) -> Iterator[str]:
    yield from (
        "compiled = torch_tensorrt.dynamo.compile(",
        "    program,",
        "    arg_inputs=list(args),",
        "    kwarg_inputs=kwargs,",
    )
    yield from (f"    {name}={_source(name, value)}," for name, value in arguments.items())
    if arguments.get("enable_autocast"):
        yield "    autocast_calibration_dataloader=[[*args, *kwargs.values()]],"
    yield ")"


def _source(name: str, value: Any) -> str:
    if name == "autocast_low_precision_type":
        return f"torch.{value}"
    if isinstance(value, set):
        return "{" + ", ".join(map(repr, sorted(value))) + "}" if value else "set()"
    return 'float("inf")' if value == math.inf else repr(value)
