"""Where a node came from: the exported nodes, the module, the source line and the pass."""

import re
from functools import lru_cache
from typing import NamedTuple

FRAME = re.compile(r'^ *File "(.*)", line (\d{1,9}), in (.*)(?:\n(?! *File ")(.*))?', re.MULTILINE)
INSIDE_TORCH = re.compile(
    r"(^|-packages[/\\]|pytorch[/\\])torch[/\\]|^<|[/\\]torch[/\\]nn[/\\]modules[/\\]"
)
TORCH_PASS = re.compile(r"[/\\]torch[/\\]fx[/\\]")
"""Where torch makes nodes of its own, such as those that read a size."""
INSTALLED = re.compile(r"-packages[/\\]")
WRAPPER_NAME = re.compile(r"wrap|decorat|^(inner|_fn|new_forward|__call__)$")
PASSING_ON = re.compile(r"(?<![\w.])(?!torch\.|F\.)[\w.]+\((\w+, )*\*\w+, \*\*\w+\)")
"""A call such as ``func(self, *args, **kwargs)``, which says nothing of what is computed."""
AUTOCAST = "autocast"
"""``Origin.made_by`` for the casts and the converted weights that autocast adds."""


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    code: str
    """The line's text as the archive holds it, which serves where the file is absent."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def short(self) -> str:
        return re.split(r"[/\\]", self.file)[-1] + f":{self.line}"

    @property
    def is_wrapper(self) -> bool:
        """Whether it only hands a call on, as a decorator does."""
        is_named_so = INSTALLED.search(self.file) and WRAPPER_NAME.search(self.function)
        return bool(is_named_so or PASSING_ON.search(self.code))


class Origin(NamedTuple):
    nodes: tuple[str, ...] = ()
    """The exported nodes that this one stands for."""
    ops: tuple[str, ...] = ()
    """Their ops, as exported."""
    modules: tuple[tuple[str, str], ...] = ()
    """The path and class of each enclosing module, outermost first."""
    stack: str = ""
    made_by: str = ""
    """The pass that made the node; empty for one that was exported."""

    @property
    def module(self) -> str:
        return self.modules[-1][0] if self.modules else ""

    @property
    def frames(self) -> tuple[Frame, ...]:
        return _frames(self.stack)

    @property
    def source(self) -> Frame | None:
        """The innermost frame that is neither torch's nor a wrapper, else the next best."""
        return _source(self.stack)


NO_ORIGIN = Origin()


@lru_cache(maxsize=4096)
def _frames(stack: str) -> tuple[Frame, ...]:
    found = FRAME.findall(stack)
    return tuple(Frame(file, int(line), name, code.strip()) for file, line, name, code in found)


@lru_cache(maxsize=4096)
def _source(stack: str) -> Frame | None:
    frames = [frame for frame in _frames(stack) if not TORCH_PASS.search(frame.file)]
    outside = [frame for frame in frames if not INSIDE_TORCH.search(frame.file)]
    candidates = [frame for frame in outside if not frame.is_wrapper] or outside or frames
    return candidates[-1] if candidates else None
