"""Giving a graph's inputs, weights and modules the names that they have in the user's model."""

import inspect
import keyword
import re
from collections.abc import Collection, Iterator
from types import FrameType

import torch
from torch import fx

from compiler.program.exporting import is_torchs
from compiler.program.private_dynamo import LOCAL, TracedFrame, compiled_part

REGISTRIES = re.compile(r"\._(modules|parameters|buffers)\b")
WORD = re.compile(r"\w+")
RESUMED = re.compile(r"^(torch_dynamo_resume_in_)+(.*?)(_at_\d+)+$")
RESERVED = frozenset(dir(fx.GraphModule({}, fx.Graph())))
ModuleEntry = tuple[str, type]


class Names:
    """After a break within a submodule, dynamo names things from there and not from the model."""

    def __init__(self, frame: TracedFrame | None) -> None:
        variables = frame.variables if frame else {}
        modules = {name: m for name, m in variables.items() if isinstance(m, torch.nn.Module)}
        running = _running_modules()
        model = running[0] if running else next(iter(modules.values()), None)
        named = () if model is None else model.named_modules()
        paths = {id(module): path for path, module in named}
        self._roots = {name: paths[id(m)] for name, m in modules.items() if id(m) in paths}
        self._enclosing = {paths[id(m)]: type(m) for m in running if id(m) in paths}
        self._roots.setdefault("kwargs", "")  # a wrapper's, whose keys are the real arguments
        self.function = _function_title(frame, running[-1] if running else None)
        self._arguments = frame.code.co_varnames if frame else ()

    def path(self, source: str) -> str:
        """``L['self']._modules['fc']._parameters['weight']`` as ``fc.weight``."""
        if (local := LOCAL.search(source)) is None:
            return ".".join(WORD.findall(source))
        root = self._roots.get(local[1], local[1].lstrip("_"))
        rest = WORD.findall(REGISTRIES.sub("", source[local.end() :]))
        return ".".join(filter(None, [root, *rest]))

    def position(self, source: str) -> int:
        """For putting inputs in the order of the function's arguments."""
        local = LOCAL.search(source)
        is_argument = local is not None and local[1] in self._arguments
        return self._arguments.index(local[1]) if local and is_argument else len(self._arguments)

    def module_stack(self, node: fx.Node) -> dict[str, ModuleEntry]:
        """The modules that a node is inside, from the model inwards, by their paths."""
        traced = node.meta.get("nn_module_stack", {}).values()
        inner = {self.path(source): kind for source, kind in traced}
        return {path: (path, kind) for path, kind in (self._enclosing | inner).items()}


def free_name(wanted: str, taken: Collection[str]) -> str:
    """A name that a graph module can have as an attribute, or its code as an argument."""
    head, dot, rest = (wanted or "value").partition(".")
    while head in RESERVED or keyword.iskeyword(head) or _clashes(head + dot + rest, taken):
        head += "_"
    return head + dot + rest


def function_name(traced: str) -> str:
    """The name of the function that dynamo made this one from, to resume it after a break."""
    return RESUMED.sub(r"\2", traced)


def callers() -> Iterator[FrameType]:
    """The running Python functions, from the innermost outwards."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _function_title(frame: TracedFrame | None, running: torch.nn.Module | None) -> str:
    """With the class of the module that is running, since most functions are called forward."""
    function = function_name(frame.code.co_name) if frame else "graph"
    if frame is None or running is None:
        return function
    is_wrapper = is_torchs(frame.code.co_filename)
    return type(running).__name__ + ("" if is_wrapper else f".{function}")


def _clashes(name: str, taken: Collection[str]) -> bool:
    return any(f"{name}.".startswith(f"{t}.") or t.startswith(f"{name}.") for t in taken)


def _running_modules() -> list[torch.nn.Module]:
    """The compiled model, then each module that it is in the middle of calling."""
    file = inspect.getfile(torch.nn.Module)
    owners = [f.f_locals.get("self") for f in callers() if f.f_code.co_filename == file]
    modules = [owner for owner in reversed(owners) if isinstance(owner, torch.nn.Module)]
    for index, module in enumerate(modules):
        if (model := compiled_part(module)) is not None:
            return [model, *(inner for inner in modules[index:] if inner is not module)]
    return []
