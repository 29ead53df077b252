"""A custom op, and a converter that takes it into TensorRT."""

import torch

import trtviz


@torch.library.custom_op("example::soft_clip", mutates_args=())
def soft_clip(x: torch.Tensor, limit: float) -> torch.Tensor:
    return torch.tanh(x / limit) * limit


soft_clip.register_fake(lambda x, limit: torch.empty_like(x))


@trtviz.converter(torch.ops.example.soft_clip)
def convert_soft_clip(net: trtviz.Network, x: trtviz.Tensor, limit: float) -> trtviz.Tensor:
    if limit <= 0:
        raise trtviz.Decline("the limit must be positive")
    return net.add("activation", x / limit, net.trt.ActivationType.TANH) * limit
