import pytest
import torch
from torch import nn, randn

from compiler.convert.families.recurrent import MOST_STEPS
from tests.convert.layer_cases import Each, check, check_resizable, reason_for

pytestmark = pytest.mark.filterwarnings("ignore:The tensor attributes", "ignore:LSTM with proj")
DEEP = {"num_layers": 2, "bidirectional": True, "batch_first": True}
LAYERS = {
    "lstm": lambda: nn.LSTM(4, 5, **DEEP),
    "projected": lambda: Each(nn.LSTM(4, 5, proj_size=3), nn.LSTM(4, 5, proj_size=3, bias=False)),
    "gru": lambda: nn.GRU(4, 5, **DEEP),
    "elman": lambda: Each(nn.RNN(4, 5, 2, bias=False), nn.RNN(4, 5, nonlinearity="relu")),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    check(LAYERS[name]().eval(), randn(2, 3, 4))


def test_a_given_state_in_fp16():
    state = (randn(4, 2, 5).half(), randn(4, 2, 5).half())
    check(LAYERS["lstm"]().half().eval(), randn(2, 3, 4).half(), state)


def test_a_dynamic_batch():
    check_resizable(Each(nn.GRU(4, 5)), (3, 2, 4), [1], (3, 5, 4))


def test_cells():
    cells = [nn.LSTMCell(4, 5), nn.GRUCell(4, 5), nn.RNNCell(4, 5, False, "relu")]
    check(Each(*cells), randn(2, 4))


def test_too_many_steps_are_declined():
    def long(x, state, first, second):
        return torch.rnn_tanh(x, state, [first, second], False, 1, 0.0, False, False, False)

    reason = reason_for(long, randn(MOST_STEPS + 1, 1, 1), randn(1, 1, 1), randn(1, 1), randn(1, 1))
    assert "unroll" in reason.message
