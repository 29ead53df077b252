import pytest
from torch import nn, randn

from compiler.convert.families import recurrent
from tests.convert.layer_cases import Each, check, check_resizable, reason_for
from tests.support import session_of

pytestmark = pytest.mark.filterwarnings("ignore:The tensor attributes", "ignore:LSTM with proj")
DEEP = {"num_layers": 2, "bidirectional": True, "batch_first": True}
LAYERS = {
    "lstm": lambda: [nn.LSTM(4, 5, **DEEP)],
    "projected": lambda: [nn.LSTM(4, 5, proj_size=3), nn.LSTM(4, 5, proj_size=3, bias=False)],
    "gru": lambda: [nn.GRU(4, 5, **DEEP)],
    "elman": lambda: [nn.RNN(4, 5, 2, bias=False), nn.RNN(4, 5, nonlinearity="relu")],
}


class WithoutStates(Each):
    def forward(self, x):
        return [outputs for outputs, _ in super().forward(x)]


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    check(WithoutStates(*LAYERS[name]()), randn(2, 3, 4))


def test_final_states():
    """With a batch of one: for any other, torch 2.11 exports an LSTM's with an axis too many."""
    check(Each(*(make()[0] for make in LAYERS.values())), randn(2, 4))


def test_a_given_state_in_fp16():
    state = (randn(4, 1, 5).half(), randn(4, 1, 5).half())
    check(nn.LSTM(4, 5, **DEEP).half().eval(), randn(1, 3, 4).half(), state)


def test_a_dynamic_batch():
    check_resizable(Each(nn.GRU(4, 5)), (3, 2, 4), [1], (3, 5, 4))


def test_each_step_counts_towards_the_size_of_a_block():
    for steps, engines in [(4, 0), (5, 1)]:
        with session_of(nn.GRU(4, 5, batch_first=True), randn(2, steps, 4)) as session:
            assert len(session.partition().engines) == engines


def test_cells():
    cells = [nn.LSTMCell(4, 5), nn.GRUCell(4, 5), nn.RNNCell(4, 5, False, "relu")]
    check(Each(*cells), randn(2, 4))


def test_too_many_steps_are_declined(monkeypatch):
    monkeypatch.setattr(recurrent, "MOST_STEPS", 5)
    assert "6 steps" in reason_for(nn.GRU(4, 5, **DEEP), randn(2, 3, 4)).message
