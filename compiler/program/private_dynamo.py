"""What dynamo knows of the graphs that it hands to a backend, and of the breaks between them."""

import functools
import re
import traceback
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import fx

from compiler.program.private import _needed

MODE_SWITCHES = ("_set_grad_enabled", "_enter_inference_mode", "_exit_inference_mode")
LOCAL = re.compile(r"[LG]\['(\w+)'\]")


class TracedFrame(NamedTuple):
    """The call of a Python function that dynamo is compiling."""

    code: CodeType
    variables: Mapping[str, Any]


class BreakEvent(NamedTuple):
    message: str
    stack: list[traceback.FrameSummary]
    """From the function that was being compiled, inwards."""


BreakListener = Callable[[Mapping[str, Any], BreakEvent], None]
"""Takes the keyword arguments that ``torch.compile`` has for the backend, and the break."""


def traced_frame() -> TracedFrame | None:
    """None if something other than dynamo has called the backend."""
    try:
        from torch._dynamo.symbolic_convert import InstructionTranslator

        translator = InstructionTranslator.current_tx().output.root_tx
        return TracedFrame(translator.f_code, translator.f_locals)
    except (ImportError, AttributeError):
        return None


def source_of(placeholder: fx.Node) -> str:
    """How the function reaches an input, such as ``L['self']._buffers['mean']``."""
    name = getattr(getattr(placeholder, "_dynamo_source", None), "name", placeholder.name)
    return str(name() if callable(name) else name)


def traced_value(node: fx.Node) -> Any:
    """The node's fake value. A node that writes in place has that of what it writes."""
    return node.meta.get("example_value")


def final_break(graph: fx.GraphModule) -> BreakEvent | None:
    reason = getattr(graph, "compile_subgraph_reason", None)
    is_break = reason is not None and reason.graph_break
    return BreakEvent(reason.reason, list(reason.user_stack)) if reason and is_break else None


def listen_to_breaks(backend: object, listener: BreakListener) -> None:
    """Report each break in what ``backend`` compiles, and change nothing else.

    A backend is told only of the break that ends its graph. It would miss one that follows no op,
    and one in a loop or a ``try``, for which dynamo gives up the whole function.
    """
    try:
        from torch._dynamo.symbolic_convert import InstructionTranslatorBase

        log = InstructionTranslatorBase.log_graph_break
    except (ImportError, AttributeError):
        return

    @functools.wraps(log)
    def log_and_report(translator: Any, *args: Any, **kwargs: Any) -> None:
        compiler, error = translator.output.compiler_fn, kwargs.get("exc")
        if getattr(compiler, "compiler_fn", None) is backend and error is not None:
            stack = getattr(error, "real_stack", None) or [translator.frame_summary()]
            listener(compiler.kwargs, BreakEvent(str(error), list(stack)))
        log(translator, *args, **kwargs)

    InstructionTranslatorBase.log_graph_break = log_and_report  # type: ignore[method-assign, assignment]


def compiled_part(module: torch.nn.Module) -> torch.nn.Module | None:
    """The module itself after ``module.compile()``, or the one that ``torch.compile`` wrapped."""
    if getattr(module, "_compiled_call_impl", None) is not None:
        return module
    return dict(module.named_children()).get("_orig_mod")


def switches_mode(node: fx.Node) -> bool:
    """Whether a node turns gradients or inference mode on or off."""
    return node.op == "call_function" and getattr(node.target, "__name__", "") in MODE_SWITCHES


def reads_data(node: fx.Node) -> bool:
    """Whether a node is ``tensor.data``, which export cannot trace."""
    return node.op == "call_function" and getattr(node.target, "__name__", "") == "_get_data_attr"


def last_grad_mode(graph: fx.Graph) -> bool | None:
    """The grad mode that a graph leaves behind, if it sets one."""
    setters = graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    return bool(setters[-1].args[0]) if setters else None


def autocast_switches() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The functions that stand for ``with torch.autocast(...)`` in a graph."""
    with _needed("autocast's nodes"):
        return torch.amp.autocast_mode._enter_autocast, torch.amp.autocast_mode._exit_autocast


def upper_bound(size: torch.SymInt) -> int | None:
    """The most that dynamo allows a size to be, as ``mark_dynamic`` may have told it."""
    try:
        upper = size.node.shape_env.bound_sympy(size.node.expr).upper
        return int(upper) if upper.is_Integer else None
    except AttributeError:
        return None


def example_size(size: int | torch.SymInt) -> int:
    """What a size is in the traced call, with no guard on that. One from data counts as 2."""
    if isinstance(size, int):
        return size
    with _needed("symbolic shapes"):
        return 2 if size.node.hint is None else int(size.node.hint)
