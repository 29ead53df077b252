"""Running a program's nodes in PyTorch. No Python source is generated from the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import fx

from compiler.base.errors import CheckFailed, TrtvizError, first_line
from compiler.program.control_flow import RUNNERS, Function
from compiler.program.layouts import laid_out, relied_on_layouts
from compiler.program.ops import op_name, owner_of
from compiler.program.portable import run_op
from compiler.program.private import parameters
from compiler.program.program import Body, Program, origin_of
from compiler.program.writes import addresses_of, apart_from, write

CPU = torch.device("cpu")
Values = dict[fx.Node, Any]
Schedule = list[tuple[fx.Node, list[int] | None, list[fx.Node]]]
"""Each op, the memory order that its result must have, and the values to let go after it."""
NodeObserver = Callable[[fx.Node, Any], None]


class Outcome(NamedTuple):
    results: list[Any]
    placeholders: dict[str, Any]
    """What each input and written buffer holds after the run."""


class Interpreter:
    """Runs nodes on one device, wherever they were exported."""

    def __init__(self, device: torch.device = CPU, keep_weights: bool = False) -> None:
        """``keep_weights`` is for running one program many times; it must not change meanwhile."""
        self.device = device
        self._schedules: dict[Program, Schedule] = {}
        self._weights: Values | None = {} if keep_weights else None

    def run(
        self, program: Program, inputs: Sequence[Any], observe: NodeObserver | None = None
    ) -> Outcome:
        """Run on copies of ``inputs``, and of the buffers as they were exported.

        ``observe`` sees each placeholder and op with its value, which it must copy to keep safe
        from later writes. Values are let go after their last use.
        """
        start = self.placeholders(program, inputs)
        for node, value in start.items() if observe else ():
            observe(node, value)  # type: ignore[misc]
        with torch.no_grad():
            results = self.run_from(program, dict(start), observe)
        return Outcome(results, {node.name: value for node, value in start.items()})

    def placeholders(self, program: Program, inputs: Sequence[Any]) -> Values:
        """Copies of the inputs, and of the buffers as they were exported."""
        given = iter(inputs)
        return {
            node: self.copy(node.meta["weight"].tensor() if "weight" in node.meta else next(given))
            for node in program.placeholders
        }

    def run_from(
        self, program: Program, values: Values, observe: NodeObserver | None = None
    ) -> list[Any]:
        """Run with these very placeholder values, which the model may write."""
        written = {node: values[node] for node in values if node.name in program.output.kwargs}
        self.run_steps(self.schedule(program), values, observe)
        return self.finish(program.output, values, written)

    def run_steps(
        self, steps: Schedule, values: Values, observe: NodeObserver | None = None
    ) -> None:
        for node, order, expired in steps:
            values[node] = laid_out(self.evaluate(node, values), order)
            if observe:
                observe(node, values[node])
            for source in expired:
                values.pop(source, None)

    def run_body(self, body: Body, *operands: Any) -> tuple[Any, ...]:
        return tuple(self.run_from(body.program, dict(zip(body.program.placeholders, operands))))

    def finish(self, output: fx.Node, values: Values, written: Values) -> list[Any]:
        """Gather the results, and make the model's writes to its inputs and buffers."""
        results = [
            self.copy(result) if _is_weight(node) else result  # the caller may write to it
            for node, result in zip(output.args, self._bind(output.args, values))
        ]
        if not written:
            return results
        # A new value, or a result, may be a view of a tensor that is about to be overwritten.
        addresses = addresses_of(written.values())
        updates = {node: self._bind(output.kwargs[node.name], values) for node in written}
        pending = [node for node in written if updates[node] is not written[node]]
        results, apart = apart_from([results, [updates[node] for node in pending]], addresses)
        for node, update in zip(pending, apart):
            write(node.name, written[node], update)
        return results

    def evaluate(self, node: fx.Node, values: Values) -> Any:
        args = self._bind(node.args, values)
        kwargs = {key: self._bind(value, values) for key, value in node.kwargs.items()}
        if self.device != CPU and _makes_on_default_device(node):
            kwargs["device"] = self.device
        try:
            if runner := HIGHER_ORDER.get(op_name(node.target)):
                return runner(self, node, *args, **kwargs)
            return self.function_of(node)(*args, **kwargs)
        except TrtvizError:
            raise
        except Exception as error:
            source = origin_of(node).source
            where = f"{node.name} ({op_name(node.target)}{f', {source.short}' if source else ''})"
            raise CheckFailed(f"PyTorch could not run {where}: {first_line(error)}") from error

    def function_of(self, node: fx.Node) -> Any:
        op: Any = node.target
        return lambda *args, **kwargs: run_op(op, args, kwargs, self.device)

    def read(self, node: Any, values: Values) -> Any:
        if node.op != "get_attr":
            return values[node]
        if self._weights is None:
            return node.meta["weight"].tensor().to(self.device)
        if node not in self._weights:
            self._weights[node] = node.meta["weight"].tensor().to(self.device)
        return self._weights[node]

    def copy(self, value: Any) -> Any:
        return (
            value.detach().to(self.device, copy=True) if isinstance(value, torch.Tensor) else value
        )

    def schedule(self, program: Program) -> Schedule:
        if program in self._schedules:
            return self._schedules[program]
        ops = program.ops
        reads = [node.all_input_nodes for node in (*ops, program.output)]
        schedule = list(zip(ops, map(relied_on_layouts(program).get, ops), _last_uses(reads)))
        if self._weights is not None:
            self._schedules[program] = schedule
        return schedule

    def _bind(self, argument: Any, values: Values) -> Any:
        if isinstance(argument, fx.Node):
            return self.read(argument, values)
        if isinstance(argument, list | tuple):
            return [self._bind(item, values) for item in argument]
        if isinstance(argument, Body):
            return partial(self.run_body, argument)
        return self.device if isinstance(argument, torch.device) else argument


def _last_uses(reads: Sequence[Iterable[fx.Node]]) -> list[list[fx.Node]]:
    """For each step, the values that no later step reads."""
    last = {source: index for index, sources in enumerate(reads) for source in sources}
    expiring: list[list[fx.Node]] = [[] for _ in reads]
    for source, index in last.items():
        expiring[index].append(source)
    return expiring


def _is_weight(result: Any) -> bool:
    return isinstance(result, fx.Node) and owner_of(result).op == "get_attr"


def _makes_on_default_device(node: fx.Node) -> bool:
    schema = parameters(node.target) or ()
    takes_device = any(p.name == "device" and p.keyword_only for p in schema)
    return takes_device and node.kwargs.get("device") is None and "Tensor" not in schema[0].type


def _as_exported(node: fx.Node, results: Sequence[Any]) -> Any:
    """A body's results in the node's own form: a tuple, or one tensor."""
    stored = node.meta.get("stored")
    return results[0] if stored and stored.value.kind == "tensor" else tuple(results)


def _control_flow(run: Function, _: Interpreter, node: fx.Node, *args: Any, **options: Any) -> Any:
    """The options only declare what the bodies do."""
    return _as_exported(node, run(*args))


def _without_grad(_: Interpreter, node: fx.Node, enabled: bool, body: Any, *operands: Any) -> Any:
    return _as_exported(node, body(*operands))


def _autocast(interpreter: Interpreter, node: fx.Node, *args: Any) -> Any:
    _, dtype, enabled, _, body, *operands = args
    with torch.autocast(interpreter.device.type, dtype, enabled, cache_enabled=False):
        results = body(*operands)
    # Devices differ in which ops they autocast; the exported dtypes are the ones that count.
    wanted = node.meta["stored"].value.parts()
    cast = [r.to(getattr(torch, v.dtype)) if v.dtype else r for r, v in zip(results, wanted)]
    return _as_exported(node, cast)


HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    **{op: partial(_control_flow, run) for op, run in RUNNERS.items()},
    "higher_order.wrap_with_set_grad_enabled": _without_grad,
    "higher_order.wrap_with_autocast": _autocast,
}
