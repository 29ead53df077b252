"""The names that a chain's steps may use: torch, and layers with made-up weights."""

import math

import torch
from torch.nn import functional as F


def weight(like, *shape, salt=0):
    """Constant values with no pattern that an op could cancel."""
    counted = torch.arange(salt, salt + math.prod(shape), dtype=torch.float64)
    values = counted.square().sin().reshape(shape)
    return (values / math.sqrt(math.prod(shape[1:]))).to(like.dtype)


def linear(x, width, salt, bias=True):
    shift = weight(x, width, salt=salt) if bias else None
    return F.linear(x, weight(x, width, x.shape[-1], salt=salt), shift)


def conv(x, width, kernel, salt, bias=True, depthwise=False, stride=1):
    groups, window = x.shape[1] if depthwise else 1, [kernel] * (x.dim() - 2)
    kernels = weight(x, width, x.shape[1] // groups, *window, salt=salt)
    shift = weight(x, width, salt=salt) if bias else None
    convolve = F.conv2d if x.dim() == 4 else F.conv1d
    return convolve(x, kernels, shift, stride, kernel // 2, groups=groups)


def batch_norm(x):
    mean, spread, scale, shift = (weight(x, x.shape[1], salt=salt) for salt in range(4))
    return F.batch_norm(x, mean, spread.abs() + 0.5, scale + 1, shift)


def squeezed(x, salt):
    """The gate of a squeeze-and-excitation block, before its sigmoid."""
    narrow = conv(x.mean((2, 3), True), 4 + salt % 20, 1, salt).relu()
    return conv(narrow, x.shape[1], 1, salt + 1)


def heads(x, count):
    return x.unflatten(-1, (count, -1)).transpose(1, 2)


def merged(x):
    return x.transpose(1, 2).flatten(2)


def attention(packed, count, is_causal):
    query, key, value = (heads(part, count) for part in packed.chunk(3, -1))
    return merged(F.scaled_dot_product_attention(query, key, value, is_causal=is_causal))


def rotated(x):
    """Rotary positions."""
    angles, (first, second) = weight(x, *x.shape[-2:]) * 20, x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()
