"""Everything that lowering finds out, as plain data: the stages, and a verdict on each node."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from compiler.graph.snapshot import Snapshot
from compiler.graph.symbols import Symbol

Code = Literal[
    "no_converter",
    "declined",
    "dtype",
    "shape",
    "batch_axis",
    "excluded",
    "small_block",
    "build_failed",
    "graph_break",
    "speed",
]


class Reason(NamedTuple):
    """Why a node runs in PyTorch, and what would change that."""

    code: Code
    message: str
    remedy: str


class Verdict(NamedTuple):
    """The facts about a node that need torch to find out. No partition setting alters them."""

    reason: Reason | None = None
    """Why the node cannot be converted; None if it can."""
    computes: int = 1
    """What it adds to a block's size: 0 for views, ``getitem`` and size arithmetic, and for a
    recurrent layer, the number of its steps."""
    touches_batch_axis: bool = False
    converter_failed: bool = False
    """The converter raised an error, crashed or hung, as opposed to declining."""
    has_effects: bool = False
    """It acts outside the graph, so it must run after the earlier nodes that do."""
    blamed: str = ""
    """For a branch or a loop that has a reason, the node within it that the reason is about."""
    slower_in_engine: str = ""
    """It converts, but why PyTorch would run it more quickly, even at the cost of a split."""


class Stage(NamedTuple):
    name: str
    snapshot: Snapshot
    changed: bool = True
    seconds: float = 0.0
    note: str = ""
    """``skipped``, how the pass failed, or what validating it found."""
    valid: bool | None = None
    """Whether the pass kept the model's outputs; None unless it was validated, or failed."""
    left_alone: Mapping[str, str] = {}
    """Why the pass did not rewrite a node that it might have, by the node's name."""


class FailedPass(NamedTuple):
    """The pass at which lowering stopped."""

    name: str
    node: str | None
    """The node that the pass was working on, if it was on one."""
    source: str | None
    """That node's ``file:line`` in the model."""
    message: str
    raised_at: str = ""
    """The ``file:line`` in the pass, or in what it called. Empty if the message was for users."""
    remedy: str = ""
    skippable: tuple[str, ...] = ()
    """Those of the passes that ran, this one included, which may be left out."""
    is_refusal: bool = False
    """The pass declared the model to be bad input, rather than broke."""


@dataclass(frozen=True, eq=False)
class LoweredModel:
    stages: tuple[Stage, ...]
    """The exported graph, then the graph after each pass."""
    verdicts: Mapping[str, Verdict]
    library: str
    """The TensorRT that judged the nodes, with its version; empty if support is unchecked."""
    warnings: tuple[str, ...] = ()
    symbols: tuple[Symbol, ...] = ()
    """The dynamic sizes as exported, so that a cached lowering spares reading the graph."""
    failure: FailedPass | None = None
    """If a pass failed, its stage is the last, and no node was judged."""

    @property
    def lowered(self) -> Snapshot:
        return self.stages[-1].snapshot
