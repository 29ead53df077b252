"""Recurrent layers, unrolled over a fixed number of steps."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from torch import fx, ops

from compiler.convert.families.matrix import affine
from compiler.convert.network import Network
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import concatenate, narrow, permute, squeeze, unsqueeze
from compiler.convert.tensor import DYNAMIC, Tensor
from compiler.program.ops import arguments
from compiler.program.program import fake_of

aten = ops.aten
MOST_STEPS = 2048
"""Over all layers and directions. The builder's time grows faster than their number."""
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
    from_input = affine(x.to(net.dtype), weights.input, weights.input_bias)
    state = _step(cell, from_input, _as_state(net, hidden), weights)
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
    x, initial, finals = permute(x.to(net.dtype), order), _as_state(net, hidden), []
    _require_unrollable(x.shape[0], count * directions)
    weights = _grouped([each.to(x.dtype) for each in parameters], count * directions, has_biases)
    for layer in range(count):
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            state = [_row(part, index) for part in initial]
            y, final = _sweep(cell, x, state, weights[index], backward=index % directions == 1)
            outputs.append(y)
            finals.append(final)
        x = concatenate(outputs, 2)
    return [permute(x, order), *map(_stack, zip(*finals))]


def unrolled_steps(node: fx.Node) -> int:
    """The length of a recurrent layer's sequences, if that is fixed. 0 for any other node."""
    if node.target not in LAYERS:
        return 0
    given = arguments(node)
    length = fake_of(given["input"]).shape[given["batch_first"]]
    return length if isinstance(length, int) else 0


def _sweep(
    cell: Cell, x: Tensor, state: State, weights: Weights, backward: bool
) -> tuple[Tensor, State]:
    from_inputs = affine(x, weights.input, weights.input_bias)  # one product serves every step
    direction, outputs = -1 if backward else 1, []
    for time in range(x.shape[0])[::direction]:
        state = _step(cell, _row(from_inputs, time), state, weights)
        outputs.append(state[0])
    return _stack(outputs[::direction]), state


def _require_unrollable(length: int, sweeps: int) -> None:
    if length == DYNAMIC:
        remedy = "Export with a fixed length, and pad the sequences."
        raise Decline("a dynamic number of steps cannot be unrolled", remedy, shape=True)
    if length * sweeps > MOST_STEPS:
        message = f"it would unroll to {length * sweeps} steps, and {MOST_STEPS} is the limit"
        raise Decline(message, "Run it on shorter pieces, passing the state along.", shape=True)


def _grouped(parameters: Sequence[Tensor], count: int, has_biases: bool) -> list[Weights]:
    each = len(parameters) // count
    groups = (parameters[start : start + each] for start in range(0, len(parameters), each))
    return [Weights(*g) if has_biases else Weights(*g[:2], None, None, *g[2:]) for g in groups]  # type: ignore[call-arg]


def _as_state(net: Network, hidden: Tensor | State) -> State:
    return [part.to(net.dtype) for part in ([hidden] if isinstance(hidden, Tensor) else hidden)]


def _row(x: Tensor, index: int) -> Tensor:
    return squeeze(narrow(x, 0, index, 1), [0])


def _stack(rows: Sequence[Tensor]) -> Tensor:
    return concatenate([unsqueeze(row, 0) for row in rows], 0)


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
