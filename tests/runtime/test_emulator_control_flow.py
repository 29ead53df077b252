import pytest
import torch
from torch import tensor

from compiler.runtime.emulator import EmulatorError
from tests.runtime.emulator_network import Network, trt

ROWS = torch.arange(6.0).reshape(3, 2)


class Summing(Network):
    """A counted loop that adds up rows. A test closes it, rightly or wrongly."""

    def __init__(self, trips, reverse=False):
        super().__init__()
        self.loop, self.count = self.definition.add_loop(), self.input(tensor(trips).int())
        self.loop.add_trip_limit(self.count, trt.TripLimit.COUNT)
        self.start = self.input(torch.ones(2))
        self.total = self.loop.add_recurrence(self.start)
        row = self.loop.add_iterator(self.input(ROWS), 0, reverse).get_output(0)
        self.step = self.add(
            "elementwise", self.total.get_output(0), row, trt.ElementWiseOperation.SUM
        )
        self.sum = self.step.get_output(0)

    def output(self, kind, of=None, following=None):
        self.total.set_input(1, following or self.sum)
        layer = self.loop.add_loop_output(
            of or self.total.get_output(0), getattr(trt.LoopOutput, kind)
        )
        if kind != "LAST_VALUE":
            layer.set_input(1, self.count)
        return layer


@pytest.mark.parametrize(
    ("trips", "reverse", "kind", "expected"),
    [
        (3, False, "LAST_VALUE", [7, 10]),
        (0, False, "LAST_VALUE", [1, 1]),
        (0, False, "CONCATENATE", []),
        (3, False, "CONCATENATE", [[1, 1], [1, 2], [3, 5]]),
        (2, True, "REVERSE", [[3, 4], [1, 1]]),
    ],
)
def test_a_counted_loop(trips, reverse, kind, expected):
    net = Summing(trips, reverse)
    assert net.run(net.output(kind))[0].tolist() == expected


@pytest.mark.parametrize(
    ("trips", "close", "said"),
    [
        (4, lambda net: net.output("LAST_VALUE"), "beyond the end"),
        (3, lambda net: net.output("LAST_VALUE", of=net.sum), "must be a recurrence's"),
        (3, lambda net: net.output("LAST_VALUE", following=net.start), "from inside the loop"),
        (3, lambda net: net.output("LAST_VALUE") and net.step, "only through an output layer"),
    ],
)
def test_a_loop_that_breaks_a_rule(trips, close, said):
    net = Summing(trips)
    with pytest.raises(EmulatorError, match=said):
        net.run(close(net))


def dividing(test, shares=False):
    net = Network()
    conditional = net.definition.add_if_conditional()
    conditional.set_condition(net.input(test))
    x = conditional.add_input(net.input(tensor([0]).int())).get_output(0)
    quotient = net.add("elementwise", x, x, trt.ElementWiseOperation.DIV).get_output(0)
    other = net.add("unary", quotient if shares else x, trt.UnaryOperation.ABS).get_output(0)
    return net.run(conditional.add_output(quotient, other))


def test_only_the_branch_that_is_taken_runs():
    assert dividing(tensor(False))[0].tolist() == [0]
    with pytest.raises(EmulatorError, match="zero"):
        dividing(tensor(True))


def test_no_layer_may_be_in_both_branches():
    with pytest.raises(EmulatorError, match="both branches"):
        dividing(tensor(False), shares=True)
