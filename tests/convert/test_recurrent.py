import pytest
import torch
from torch import nn, randn
from torch.export import Dim
from torch.export._patches import register_lstm_while_loop_decomposition

from compiler.convert.families import recurrent
from tests.convert.layer_cases import Each, check, check_resizable
from tests.support import check_converts, layer_kinds, session_of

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


def test_steps_past_the_limit_of_a_whole_engine_become_loops(monkeypatch):
    model, x = WithoutStates(nn.GRU(4, 5, **DEEP), nn.LSTM(4, 5, proj_size=3)), randn(2, 3, 4)
    monkeypatch.setattr(recurrent, "MOST_STEPS", 8)
    assert "TRIP_LIMIT" not in layer_kinds(model, x)
    monkeypatch.setattr(recurrent, "MOST_STEPS", 7)
    assert layer_kinds(model, x).count("TRIP_LIMIT") == 3
    check(model, x)


def test_a_dynamic_length(monkeypatch):
    # torch's patch is hidden by what any earlier export of an LSTM left in this cache.
    monkeypatch.setattr(torch.ops.aten.lstm.input, "_dispatch_cache", {})
    model, steps = WithoutStates(nn.LSTM(4, 5, bidirectional=True)), {0: Dim.DYNAMIC(min=2, max=40)}
    others = [(randn(2, 2, 4),), (randn(19, 2, 4),)]
    with torch.backends.mkldnn.flags(enabled=False), register_lstm_while_loop_decomposition():
        check_converts(model, randn(6, 2, 4), dynamic=(steps,), also=others)
