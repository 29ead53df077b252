"""Recurrent layers, unrolled if they have few steps, and otherwise as loops."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import fx, ops

from compiler.convert.boundaries import Loop
from compiler.convert.families.matrix import affine
from compiler.convert.network import Network
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import concatenate, flatten, narrow, permute, size, unsqueeze
from compiler.convert.tensor import Size, Tensor
from compiler.device.dtypes import DYNAMIC
from compiler.program.bodies import bodies_of
from compiler.program.ops import arguments
from compiler.program.program import fake_of

aten = ops.aten
MOST_STEPS = 256
"""Unrolled, over all the layers of an engine. The builder's time grows with their square."""
State = Sequence[Tensor]
"""The hidden state, and for an LSTM the cell state."""


class Weights(NamedTuple):
    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None
    projection: Tensor | None = None


Cell = Callable[[Tensor, Tensor, State], State]
"""From the projected input, the projected hidden state and the state, to the next state."""


def _lstm(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    admit, forget, candidate, emit = _gates(from_input + from_hidden, 4)
    kept = _activate("SIGMOID", forget) * state[1]
    cell = kept + _activate("SIGMOID", admit) * _activate("TANH", candidate)
    return _activate("SIGMOID", emit) * _activate("TANH", cell), cell


def _gru(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    inputs, hiddens = _gates(from_input, 3), _gates(from_hidden, 3)
    reset, update = (_activate("SIGMOID", inputs[gate] + hiddens[gate]) for gate in (0, 1))
    candidate = _activate("TANH", inputs[2] + reset * hiddens[2])
    return [candidate + update * (state[0] - candidate)]


def _elman(activation: str, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return [_activate(activation, from_input + from_hidden)]


def _activate(kind: str, x: Tensor) -> Tensor:
    return x.network.add("activation", x, getattr(x.network.trt.ActivationType, kind))


def _gates(x: Tensor, count: int) -> list[Tensor]:
    width = x.shape[-1] // count
    return [narrow(x, -1, index * width, width) for index in range(count)]


def _step(cell: Cell, from_input: Tensor, state: State, weights: Weights) -> State:
    hidden, *rest = cell(from_input, affine(state[0], weights.hidden, weights.hidden_bias), state)
    return hidden if weights.projection is None else affine(hidden, weights.projection, None), *rest


def one_step(
    cell: Cell, net: Network, x: Tensor, hidden: Tensor | State, *parameters: Tensor
) -> Tensor | State:
    weights = Weights(*parameters)
    from_input = affine(x.to(torch.float32), weights.input, weights.input_bias)
    state = _step(cell, from_input, _as_state(hidden), weights)
    return state[0] if isinstance(hidden, Tensor) else state


def layers(
    cell: Cell,
    net: Network,
    x: Tensor,
    hidden: Tensor | State,
    parameters: Sequence[Tensor],
    has_biases: bool,
    count: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    if training and dropout and count > 1:
        raise Decline("its dropout is random", "Call model.eval() before exporting.")
    order, directions = [1, 0, 2] if batch_first else [0, 1, 2], 1 + bidirectional
    # In fp16 the state would drift.
    x, initial, finals = permute(x.to(torch.float32), order), _as_state(hidden), []
    # Over a chain of small products with one row, the builder's time explodes.
    if is_single := x.shape[1] == 1:
        x, *initial = (concatenate([part, part], 1) for part in (x, *initial))
    weights = _grouped([each.to(x.dtype) for each in parameters], count * directions, has_biases)
    for first in range(0, count * directions, directions):
        state = [narrow(part, 0, first, directions) for part in initial]
        x, final = _sweep(cell, x, state, weights[first : first + directions])
        finals.append(final)
    results = [x, *(concatenate(parts, 0) for parts in zip(*finals))]
    x, *states = (narrow(result, 1, 0, 1) if is_single else result for result in results)
    return [permute(x, order), *states]


def steps_of(node: fx.Node) -> Any:
    """The length of a recurrent layer's sequences, which may be symbolic. 0 for any other node."""
    if node.target not in LAYERS:
        return 0
    given = arguments(node)
    return fake_of(given["input"]).shape[given["batch_first"]]


def can_unroll(nodes: Iterable[fx.Node]) -> bool:
    return _fixed_steps(nodes) <= MOST_STEPS


def _fixed_steps(nodes: Iterable[fx.Node]) -> int:
    total = 0
    for node in nodes:
        if isinstance(steps := steps_of(node), int) and steps:
            total += steps * arguments(node)["num_layers"]
        total += sum(_fixed_steps(body.program.ops) for body in bodies_of(node))
    return total


def _sweep(cell: Cell, x: Tensor, state: State, each: Sequence[Weights]) -> tuple[Tensor, State]:
    """Both directions advance together, as a batch along axis 0, which halves the layers."""
    length, directions = size(x, 0), len(each)
    projected = [affine(x, weights.input, weights.input_bias) for weights in each]
    in_order = [_every(1, part, length, backward) for backward, part in enumerate(projected)]
    from_inputs = concatenate([unsqueeze(part, 1) for part in in_order], 1)
    run = _unrolled if x.network.unrolls and x.shape[0] != DYNAMIC else _looped
    mixed, state = run(cell, from_inputs, state, Weights(*map(_stacked, zip(*each))))
    halves = [_every(directions, mixed, length, backward) for backward in range(directions)]
    return concatenate(halves, 2), state


def _unrolled(cell: Cell, steps: Tensor, state: State, weights: Weights) -> tuple[Tensor, State]:
    """``steps`` has an axis for them and one for the directions. The outputs have those merged."""
    directions, merged, outputs = steps.shape[1], flatten(steps, 0, 1), []
    for start in range(0, merged.shape[0], directions):
        state = _step(cell, narrow(merged, 0, start, directions), state, weights)
        outputs.append(state[0])
    return concatenate(outputs, 0), state


def _looped(cell: Cell, steps: Tensor, state: State, weights: Weights) -> tuple[Tensor, State]:
    loop = Loop(steps.network)
    loop.repeat(size(steps, 0))
    carried = [loop.carry(part) for part in state]
    following = _step(cell, loop.row(steps), [part.now for part in carried], weights)
    for part, value in zip(carried, following):
        loop.hand_on(part, value)
    return flatten(loop.stack(following[0]), 0, 1), [loop.last(part) for part in carried]


def _every(step: int, x: Tensor, count: Size, backward: int) -> Tensor:
    """``count`` rows, ``step`` apart, from the first one on or from the last one back."""
    if backward:
        return narrow(x, 0, count * step - 1, count, -step)
    return x if step == 1 else narrow(x, 0, 0, count, step)


def _stacked(parts: Sequence[Any]) -> Any:
    if parts[0] is None:
        return None
    return concatenate([part.network.tensor(part, part.dtype, 3) for part in parts], 0)


def _grouped(parameters: Sequence[Tensor], count: int, has_biases: bool) -> list[Weights]:
    each = len(parameters) // count
    groups = (parameters[start : start + each] for start in range(0, len(parameters), each))
    if has_biases:
        return [Weights(*group) for group in groups]
    return [Weights(first, hidden, None, None, *rest) for first, hidden, *rest in groups]


def _as_state(hidden: Tensor | State) -> State:
    return [part.to(torch.float32) for part in ([hidden] if isinstance(hidden, Tensor) else hidden)]


CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": partial(_elman, "TANH"),
    "rnn_relu": partial(_elman, "RELU"),
}
LAYERS = {getattr(aten, name).input: cell for name, cell in CELLS.items()}
for _op, _cell in LAYERS.items():
    converter(_op)(partial(layers, _cell))
for _name, _cell in CELLS.items():
    converter(getattr(aten, f"{_name}_cell"))(partial(one_step, _cell))
