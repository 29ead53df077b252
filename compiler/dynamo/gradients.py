"""Gradients for results that engines computed. Engines have none, so PyTorch runs the graph again.

A script that merely forgot ``torch.no_grad()`` thus gets its engines, and one that trains gets its
gradients.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from compiler.dynamo.captured import CapturedGraph
from compiler.program.modes import AUTOCAST_DEVICES

Run = Callable[[Sequence[Any]], Sequence[Any]]


def with_gradients(
    graph: CapturedGraph, values: Sequence[Any], run: Run, on_backward: Callable[[], None]
) -> Sequence[Any]:
    """``run(values)``, for a graph that writes no argument and draws no random number."""
    # Later code may write to an input that eager PyTorch had no need to keep.
    kept = [
        value.clone() if isinstance(value, torch.Tensor) and n not in graph.weights else value
        for n, value in enumerate(values)
    ]
    return _Recomputed.apply(graph, lambda: run(values), on_backward, *kept)


def wants_gradient(fake: Any) -> bool:
    return isinstance(fake, torch.Tensor) and fake.requires_grad


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        graph: CapturedGraph,
        run: Callable[[], Sequence[Any]],
        on_backward: Callable[[], None],
        *values: Any,
    ) -> tuple[Any, ...]:
        ctx.graph, ctx.on_backward = graph, on_backward
        ctx.numbers = {n: v for n, v in enumerate(values) if not isinstance(v, torch.Tensor)}
        ctx.save_for_backward(*(v if isinstance(v, torch.Tensor) else None for v in values))
        ctx.set_materialize_grads(False)
        # Autograd forbids writing to a view that a function has returned.
        results = [x.detach() if isinstance(x, torch.Tensor) else x for x in run()]
        plain = (x for x, fake in zip(results, graph.results) if not wants_gradient(fake))
        ctx.mark_non_differentiable(*(x for x in plain if isinstance(x, torch.Tensor)))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        ctx.on_backward()
        is_differentiated, needed = torch.is_grad_enabled(), ctx.needs_input_grad[3:]
        with torch.enable_grad():
            # A view of its own for each, or the hooks of a parameter would be called twice.
            saved = [x.view_as(x) if need else x for x, need in zip(ctx.saved_tensors, needed)]
            values = [ctx.numbers.get(position, x) for position, x in enumerate(saved)]
            results = _eagerly(ctx.graph, values)
        pairs = [(x, g) for x, g in zip(results, gradients) if g is not None and x.requires_grad]
        if not pairs:
            return (None,) * len(ctx.needs_input_grad)
        found = torch.autograd.grad(
            [result for result, _ in pairs],
            [value for value, need in zip(values, needed) if need],
            [gradient for _, gradient in pairs],
            create_graph=is_differentiated,
            allow_unused=True,
        )
        each = iter(found)
        return (None, None, None, *(next(each) if need else None for need in needed))


def _eagerly(graph: CapturedGraph, values: Sequence[Any]) -> Sequence[Any]:
    """Under the autocast of the forward call, whatever that of the backward call is."""
    with ExitStack() as stack:
        for device in AUTOCAST_DEVICES:
            if device in graph.autocast or torch.is_autocast_enabled(device):
                dtype = graph.autocast.get(device)
                stack.enter_context(torch.autocast(device, dtype, enabled=dtype is not None))
        return graph.core(*values)
