"""The text of a converter's test: one case for each way in which the model calls the op."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

import torch
from torch import fx

from compiler.graph.ranges import Ranges, axis_range, range_of
from compiler.program.fakes import value_of
from compiler.program.op_sources import TORCH_MODULES, package_of
from compiler.program.ops import arguments, op_name
from compiler.program.program import fake_of, origin_of, weight_of
from compiler.worker.jobs.scaffold.converter_file import argument_names
from compiler.worker.jobs.scaffold.source_text import (
    comments,
    identifier,
    is_plain_name,
    literal,
    op_expression,
    string,
    tuple_of,
)

RESERVED = (
    *("torch", "trtviz", "AUTO", "saved", "check", "call", "op", "results", "dynamic"),
    *("float", "complex", "getattr"),
)
"""The names that a test's own code uses."""
FRAME = Template('''"""Tests a converter on a model's own calls of the op. Run it with pytest.

Each test exports one call, requires it to be in an engine, builds that, and compares its results
with PyTorch's: on the GPU if there is one, and else on the emulator.
"""

import importlib
import sys
from pathlib import Path

import torch

import trtviz

HERE = Path(__file__).resolve().parent
AUTO = torch.export.Dim.AUTO
VALUES = torch.load(HERE / $values, weights_only=True)

sys.path += [str(HERE / folder) for folder in $folders]
for module in $modules:
    importlib.import_module(module)


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def saved(key, dtype, shape):
    """What the node was given when the model ran. Any tensor may take its place."""
    assert (VALUES[key].dtype, VALUES[key].shape) == (dtype, shape)
    return VALUES[key].clone()


def check(op, function, inputs, dynamic=None):
    program = torch.export.export(Call(function), inputs, dynamic_shapes=dynamic and (dynamic,))
    settings = trtviz.Settings(require_full_compilation=True)
    with trtviz.open(program, settings, in_process=True) as session:
        partition = session.partition()
        assert not partition.reasons, [reason.message for reason in partition.reasons.values()]
        assert str(op) in [node.op for node in partition.snapshot.ops], "lowering removed the op"
        verification = session.verify()
        assert verification.passed, [str(output) for output in verification.outputs]
''')


class Case:
    """The test of one node. ``tensors`` are what it needs from the file of values."""

    def __init__(self, name: str, node: fx.Node, values: Mapping[str, Any], ranges: Ranges) -> None:
        """``values`` has the real value of each node that this one reads."""
        self.name, self.node, self._values, self._ranges = name, node, values, ranges
        self._variables = _variables(node)
        self._axes: dict[str, list[str]] = {}
        """For each dynamic size, the expressions that give it."""
        for source, variable in self._variables.items():
            for axis, size in enumerate(value_of(fake_of(source)).shape):
                if isinstance(size, str):
                    self._axes.setdefault(size, []).append(f"{variable}.shape[{axis}]")
        self.tensors = {
            f"{name}.{variable}": values[source.name].detach().contiguous().clone()
            for source, variable in self._variables.items()
            if isinstance(values[source.name], torch.Tensor)
        }

    def lines(self) -> Iterator[str]:
        frame = origin_of(self.node).source
        yield f"def {self.name}():"
        yield from comments(f"{frame.short}  {frame.code}") if frame else ()
        yield f"    op = {op_expression(op_name(self.node.target))}"
        sources = [source for source in self._variables if not self._is_spelt_out(source)]
        yield from (f"    {self._variables[source]} = {self._made(source)}" for source in sources)
        inputs = [source for source in sources if not weight_of(source)]
        names = [self._variables[source] for source in inputs]
        yield from ("", f"    def call({', '.join(names)}):")
        yield from (f"        {line}" for line in self._body())
        dynamic = [self._dynamic(source) for source in inputs]
        yield ""
        if set(dynamic) - {"None"}:
            yield f"    dynamic = {tuple_of(dynamic)}"
            yield f"    check(op, call, {tuple_of(names)}, dynamic)"
        else:
            yield f"    check(op, call, {tuple_of(names)})"

    def _body(self) -> Iterator[str]:
        yield from (f"assert {' == '.join(axes)}" for axes in self._axes.values() if len(axes) > 1)
        words = [literal(value, self._read) for value in self.node.args]
        for key, value in self.node.kwargs.items():
            text = literal(value, self._read)
            words.append(f"{key}={text}" if is_plain_name(key) else f"**{{{string(key)}: {text}}}")
        call = f"op({', '.join(words)})"
        if not isinstance(fake_of(self.node), tuple | list):
            yield f"return {call}"
            return
        used = sorted({int(user.args[1]) for user in self.node.users})  # type: ignore[arg-type]
        yield from (f"results = {call}", f"return {tuple_of(f'results[{at}]' for at in used)}")

    def _is_spelt_out(self, source: fx.Node) -> bool:
        """Whether it is a number that needs no input of its own."""
        value = value_of(fake_of(source))
        is_free_size = value.kind == "int" and not value.expression.lstrip("-").isdecimal()
        return value.kind != "tensor" and (not is_free_size or value.expression in self._axes)

    def _read(self, source: fx.Node) -> str:
        if not self._is_spelt_out(source):
            return self._variables[source]
        axes = self._axes.get(value_of(fake_of(source)).expression)
        return axes[0] if axes else literal(self._values[source.name], self._read)

    def _made(self, source: fx.Node) -> str:
        value, key = self._values[source.name], f"{self.name}.{self._variables[source]}"
        if not isinstance(value, torch.Tensor):
            return literal(value, self._read)
        made = f"saved({string(key)}, {value.dtype}, {tuple_of(map(str, value.shape))})"
        return f"{made}  # a constant" if weight_of(source) else made

    def _dynamic(self, source: fx.Node) -> str:
        value = value_of(fake_of(source))
        if value.kind == "int":
            low, _, high = range_of(value.expression, self._ranges)
            return _dimension(low, high, self._values[source.name])
        axes = []
        for axis, size in enumerate(value.shape):
            if isinstance(size, str):
                low, _, high = axis_range(size, self._ranges)
                axes.append(
                    f"{axis}: {_dimension(low, high, self._values[source.name].shape[axis])}"
                )
        return f"{{{', '.join(axes)}}}" if axes else "None"


def _dimension(low: int, high: int, example: int) -> str:
    """Export refuses a range that lacks the example, and one of a single size."""
    low, high = max(min(low, example), 0), max(high, example)
    return f"AUTO(min={low}, max={high})" if low < high else "None"


def _variables(node: fx.Node) -> dict[fx.Node, str]:
    """A name for each node that this one reads, after the first argument that holds it."""
    names, found = argument_names(node.target, RESERVED), dict[fx.Node, str]()
    for argument, value in arguments(node).items():
        is_list = isinstance(value, list | tuple)
        for index, item in enumerate(value if is_list else [value]):
            if isinstance(item, fx.Node) and item not in found:
                name = f"{names[argument]}_{index}" if is_list else names[argument]
                found[item] = identifier(name, found.values())
    return found


def text_of_test(
    cases: Sequence[Case], converter: str, values: str, imports: Sequence[str], folder: Path
) -> str:
    """``converter`` is a module in ``folder``, and ``values`` a file there."""
    places = [
        Path(name).resolve().parent if name.endswith(".py") else Path.cwd() for name in imports
    ]
    folders = dict.fromkeys([".", *(os.path.relpath(place, folder.resolve()) for place in places)])
    modules = [module for case in cases for module in _homes(op_name(case.node.target))]
    modules += [Path(name).stem if name.endswith(".py") else name for name in imports]
    frame = FRAME.substitute(
        values=string(values),
        folders=tuple_of(map(string, folders)),
        modules=tuple_of(map(string, dict.fromkeys([*modules, converter]))),
    )
    return "\n\n".join([frame, *("\n".join(case.lines()) + "\n" for case in cases)])


def _homes(op: str) -> list[str]:
    """The modules that trtviz imports by itself for this op."""
    package, own = package_of(op), TORCH_MODULES.get(op.partition(".")[0])
    return list(filter(None, [package and package.module, own]))
