"""The settings as a ``torch_tensorrt.dynamo.compile`` call that runs as pasted."""

import math
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from compiler.base.text import printable
from compiler.graph.lowered import LoweredModel, Stage
from compiler.graph.stopped import PassFailed
from compiler.protocol.progress import Progress, silent
from compiler.settings.options import Settings
from compiler.targets.torchtrt import options
from trtviz.session.saved_graphs import require_whole_model
from trtviz.session.session import Session
from trtviz.snippet import inputs, loading
from trtviz.snippet.translating import as_its_settings

HEADER = (
    "import torch",
    "import torch_tensorrt",
    "from torch.export.passes import move_to_device_pass",
    "",
)
MODULES_FOR_NODES = (
    "# autocast_excluded_nodes matches a node's innermost module, so each gets one of its own.",
    "for node in program.graph.nodes:",
    '    if node.op == "call_function":',
    '        node.meta.setdefault("nn_module_stack", {})[node.name] = (node.name, "")',
)
LINE_STARTS = (
    *("#", "__import__", "from torch.export", "program =", "device =", "args, kwargs ="),
    *("inputs = {n.name", "for size, low", "    [symbol], sizes =", "    sizes."),
    *(f"from {inputs.PASS_LISTS}", "skipped =", "manager.passes ="),
    *MODULES_FOR_NODES,
    *inputs.HIDING_STRINGS,
)
"""How the lines between the header and the call begin, which tells a script that is unedited."""


class Script(NamedTuple):
    """Its lines, in the parts that a dry run must tell apart."""

    settings: Settings
    """Those that it stands for, with Torch-TensorRT as the target."""
    notes: list[str]
    user_imports: list[str]
    loading: list[str]
    """Gives ``program``, and may run code from the file."""
    compiling: list[str]

    @property
    def text(self) -> str:
        lines = [*self.notes, *HEADER, *self.user_imports, *self.loading, *self.compiling]
        return "\n".join(lines) + "\n"


def torch_tensorrt_call(
    session: Session, settings: Settings | None = None, progress: Progress = silent
) -> str:
    """A Python script. What it cannot express is said in comments at the top.

    Exclusions need Torch-TensorRT installed: ops are spelled as its lowering leaves them.
    """
    return write_script(session, settings, progress).text


def write_script(
    session: Session, settings: Settings | None = None, progress: Progress = silent
) -> Script:
    require_whole_model(session.archive, "write one script for them")
    given = session.by_name(settings)
    settings = as_its_settings(session, given, progress)
    lowering = _its_lowering(session, settings, progress)
    arguments = options.partition_options(settings, options.nearest_ops(lowering, settings))
    arguments |= options.autocast_options(session.exported.snapshot, settings)
    notes = [*options.caveats(lowering, settings), *_omissions(given)]
    compiling = [
        *inputs.example_lines(session, settings),
        *inputs.range_lines(session, settings),
        *(MODULES_FOR_NODES if "autocast_excluded_nodes" in arguments else ()),
        *inputs.string_lines(session),
        *_skipping(lowering, settings),
        *_call(inputs.specification_lines(session, settings), arguments),
    ]
    user_imports = list(loading.user_import_lines(settings))
    return Script(settings, _comment(notes), user_imports, list(loading.lines(session)), compiling)


def _its_lowering(session: Session, settings: Settings, progress: Progress) -> LoweredModel:
    """Made only if the script must name its ops or its passes."""
    excludes = any(getattr(settings, name) for name in ("exclude_ops", *options.BY_NODE))
    if not (excludes or settings.skip_passes):
        return LoweredModel((Stage("exported", session.exported.snapshot),), {}, "")
    try:
        return session.lowering(settings, progress)
    except PassFailed as error:
        if excludes:
            raise
        return error.lowering


def _omissions(settings: Settings) -> Iterator[str]:
    if settings.skip_passes and settings.abilities.is_own:
        yield "--skip-pass names passes of trtviz, so it is left out."
    if settings.calibration and settings.precision != "fp32":
        yield "It calibrates on the example inputs. Put your batches in the dataloader's list."


def _comment(notes: Iterable[str]) -> list[str]:
    return [f"# {line}" for note in notes for line in textwrap.wrap(printable(note), 96)]


def _skipping(lowering: LoweredModel, settings: Settings) -> Iterator[str]:
    names = [stage.name for stage in lowering.stages]
    early = (
        names[: names.index(options.DECOMPOSITIONS)] if options.DECOMPOSITIONS in names else names
    )
    for when, is_early in (("PRE", True), ("POST", False)):
        skipped = (name for name in settings.skip_passes if (name in early) == is_early)
        if functions := {options.function_name(name, names) for name in skipped}:
            yield "# No argument skips a pass, so it is taken off the list, for this whole process."
            yield f"from {inputs.PASS_LISTS} import ATEN_{when}_LOWERING_PASSES as manager"
            yield f"skipped = {_source('', functions)}"
            yield "manager.passes = [p for p in manager.passes if p.__name__ not in skipped]"


def _call(specifications: Iterable[str], arguments: dict[str, Any]) -> Iterator[str]:
    yield from ("compiled = torch_tensorrt.dynamo.compile(", "    program,", "    arg_inputs=[")
    yield from (f"        {line}" for line in specifications)
    yield "    ],"
    yield from (f"    {name}={_source(name, value)}," for name, value in arguments.items())
    yield ")"


def _source(name: str, value: Any) -> str:
    if name == "autocast_low_precision_type":
        return f"torch.{value}"
    if name == options.CALIBRATION:
        return "[[*args, *kwargs.values()]]"
    if isinstance(value, set):
        return "{" + ", ".join(map(repr, sorted(value))) + "}" if value else "set()"
    return 'float("inf")' if value == math.inf else repr(value)
