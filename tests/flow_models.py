"""Models with branches and loops. Each is exported once, and also runs as plain Python."""

import functools
from types import SimpleNamespace

import torch
from torch import nn
from torch._higher_order_ops import scan
from torch._higher_order_ops.map import map as map_rows
from torch.export import Dim

from tests.support import export

ROWS = {0: Dim("rows", min=1, max=20)}


def _plain_while(test, body, carried):
    while test(*carried):
        carried = body(*carried)
    return carried


def _plain_scan(body, carried, rows):
    outputs = []
    for row in rows:
        carried, output = body(carried, row)
        outputs.append(output)
    return carried, torch.stack(outputs)


TRACED = SimpleNamespace(cond=torch.cond, loop=torch.while_loop, scan=scan, map=map_rows)
PLAIN = SimpleNamespace(
    cond=lambda test, then, otherwise, operands: (then if test else otherwise)(*operands),
    loop=_plain_while,
    scan=_plain_scan,
    map=lambda body, rows: torch.stack([body(row) for row in rows]),
)


class Flowing(nn.Module):
    def __init__(self, function, inputs, dynamic, parts):
        super().__init__()
        self.function, self.inputs, self.dynamic, self.flow = function, inputs, dynamic, PLAIN
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, *inputs):
        return self.function(self, self.flow, *inputs)

    @functools.cached_property
    def path(self):
        self.flow = TRACED
        try:
            return export(self.eval(), *self.inputs, dynamic=self.dynamic and (self.dynamic,))
        finally:
            self.flow = PLAIN


def flowing(*inputs, dynamic=None, **parts):
    return lambda function: Flowing(function, inputs, dynamic, parts)


def rows(count, width=4):
    return torch.linspace(0.5, 3, count * width).reshape(count, width)


def number(value):
    return torch.tensor(value)


torch.manual_seed(0)


@flowing(rows(3), dynamic=(ROWS,), yes=nn.Linear(4, 4), no=nn.Linear(4, 4))
def branches(m, flow, x):
    def then(t):
        y = m.yes(t).relu()
        y[:, 0] += m.yes.bias.exp().sum()
        return y, y.to(torch.uint8)

    def otherwise(t):
        with torch.no_grad():
            return m.no(t).tanh(), (t > -1).to(torch.uint8)

    return flow.cond(x.sum().item() > 0, then, otherwise, (x,))


@flowing(rows(3), number(4), dynamic=(ROWS, None), inner=nn.Linear(4, 4))
def nested(m, flow, x, trips):
    """A scan, in a branch, in a loop. One carried value is the same after every trip."""

    def scanned(t):
        return flow.scan(lambda total, row: (total + row, total * 0.1), t[0].clone(), t)[1]

    def trip(turn, y, _):
        y = flow.cond(turn % 2 == 0, lambda t: m.inner(t).tanh(), scanned, (y,))
        return turn + 1, y, x * 2

    return flow.loop(lambda turn, *_: turn < trips, trip, (number(0), x, x + 1))


@flowing(torch.tensor([0, 4]), number(True), dynamic=(ROWS, None), table=nn.Embedding(5, 4))
def checked_branch(m, flow, ids, looks_up):
    def look_up(given):
        torch._check(given.sum().item() != 7)
        return m.table(given)

    return flow.cond(looks_up, look_up, lambda given: given[:, None] * torch.ones(4), (ids,))


@flowing(rows(5), number(3))
def walk(m, flow, x, trips):
    """It never ends for a negative number of trips, unless it leaves the table first."""

    def trip(turn, total, totals):
        place = turn.item()
        torch._check(place >= 0)
        torch._check(place < 5)
        total = total + x.select(0, place) * place
        return turn + 1, total, totals.select_scatter(total, 0, place)

    return flow.loop(lambda turn, *_: turn != trips, trip, (number(0), x[0] * 0, x * 0))


@flowing(rows(3, 64)[:, None].repeat(1, 32, 1) / 8, wide=nn.Linear(64, 64))
def mapped(m, flow, x):
    """TensorRT drops the bias of this product unless the engine is mended."""
    return flow.map(lambda sample: m.wide(sample).relu().square(), x)


@flowing(rows(3))
def flagged(m, flow, x):
    """Its flags begin as constants."""

    def trip(turn, is_done, is_odd, y):
        return turn + 1, (turn > 5) | (y.sum() > 500), ~is_odd, y * 2

    start = number(0), number(False), number(False), x
    return flow.loop(lambda _, is_done, *rest: ~is_done, trip, start)


@flowing(rows(3), number(40.0), step=nn.Linear(4, 4))
def counted_in_floats(m, flow, x, end):
    def trip(clock, y):
        return clock + 0.5, y + m.step(y).tanh() / 1000

    return flow.loop(lambda clock, _: clock < end, trip, (end - 20, x))


@flowing(rows(3))
def unsupported(m, flow, x):
    def deeper(t):
        return flow.cond(t.sum() > 30, torch.lgamma, torch.cos, (t,))

    return flow.cond(x.sum() > 0, deeper, torch.sin, (x * 2,)) + 1


@flowing(rows(3))
def waves(m, flow, x):
    """The second branch overflows in fp16."""

    def row(r):
        return flow.cond(r.sum() < 9, torch.sin, lambda t: (t * 4).exp().log(), (r,))

    return flow.map(row, x)


@flowing(torch.ones(2, 3, 12, 7).half())
def reduced_rows(m, flow, x):
    return flow.map(lambda row: (row @ row.mT).logsumexp(2), x)
