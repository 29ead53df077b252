"""Faults that can be planted in a compile, through trtviz's public decorators.

``write_plugin`` makes a file for ``--import`` from this one's text and some calls of its functions.
"""

import ctypes
import functools
import math
import random
import time
import weakref
from pathlib import Path

import trtviz


def write_plugin(path, *calls):
    """Each call is the name of a function below, then its arguments."""
    lines = [f"{name}({', '.join(map(repr, arguments))})" for name, *arguments in calls]
    path.write_text("\n".join([Path(__file__).read_text(), *lines, ""]))
    return str(path)


def plant(effect, op, name):
    """The converter of ``op`` has ``effect`` on the node ``name``."""
    _after(op, name, EFFECTS[effect])


def plant_pair(effect, first_op, first, op, name):
    """The same, but only where the node ``first`` is in the same engine."""
    networks = weakref.WeakSet()
    _after(first_op, first, lambda net, y: networks.add(net) or y)
    _after(op, name, lambda net, y: EFFECTS[effect](net, y) if net in networks else y)


def plant_sometimes(effect, op, name, seed):
    """The same, at the toss of a coin."""
    coin = random.Random(seed)
    _after(op, name, lambda net, y: EFFECTS[effect](net, y) if coin.random() < 0.5 else y)


def plant_pass(op, name):
    """A pass called ``planted`` that scales what one node gives."""
    import torch

    def rule(program, node):
        if node.name != name:
            return None
        same = program.call(node.target, *node.args, **node.kwargs)
        return program.call(torch.ops.aten.add.Tensor, same, same, alpha=0.25)

    @trtviz.lowering_pass
    def planted(program):
        program.rewrite(rule, op)


def _after(op, name, change):
    real = trtviz.converter_for(op)

    @trtviz.converter(op)
    @functools.wraps(real)
    def wrapper(net, *args, **kwargs):
        y = real(net, *args, **kwargs)
        return change(net, y) if net.node_name == name else y


def _raise(net, y):
    raise ValueError("planted")


def _refused(net, y):
    """The builder refuses a deconvolution that is both strided and dilated."""
    import torch

    flat = net.add("shuffle", y.to(torch.float32), reshape_dims=(1, 1, 1, -1))
    weights = {"kernel": net.constant(torch.ones(1, 1, 3, 3)), "bias": None}
    shape = {"stride_nd": (2, 2), "dilation_nd": (2, 2)}
    layer = net.weighted_layer("deconvolution_nd", flat, 1, (3, 3), weights=weights, **shape)
    most = net.add("reduce", net.output(layer), net.trt.ReduceOperation.MAX, 0b1111, False)
    return net.binary("MAX", y, net.binary("MIN", most, -6e4).to(y.dtype))


def _segfault(net, y):
    return y if net.trial else ctypes.string_at(0)


def _hang(net, y):
    while not net.trial:
        time.sleep(1)
    return y


def _unbound(net, y):
    """The engine builds, but has an input that nothing feeds."""
    return net.binary("SUM", y, net.input("unfed", y.dtype, ()))


EFFECTS = {
    "convert": _raise,
    "build": _refused,
    "crash": _segfault,
    "hang": _hang,
    "run": _unbound,
    "nan": lambda net, y: net.binary("SUM", y, math.nan),
    "wrong": lambda net, y: net.binary("SUM", net.binary("PROD", y, 1.1), 0.05),
}
