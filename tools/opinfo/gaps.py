"""The OpInfo entries whose values cannot all be compared with eager's, and why.

They are still exported, built and run, and their shapes and dtypes must match.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch

from compiler.program.ops import draws_numbers


def _shapes(results):
    return [torch.zeros_like(x) for x in results]


def _first_result(results):
    return [results[0], *_shapes(results[1:])]


class Gap(NamedTuple):
    reason: str
    names: str
    comparable: Callable = _shapes
    """Picks what can be compared from the results."""
    only_if_random: bool = False
    """Whether it holds only for samples that really draw random numbers."""
    dtypes: str = "fp32 int64 bool fp16 bf16"
    in_fp32: bool = False
    """Whether the reference is eager's fp32 result, rounded."""

    def applies(self, program):
        return not self.only_if_random or any(map(draws_numbers, program.ops))


GAPS = (
    Gap(
        "The result is uninitialised memory.",
        "empty empty_like empty_strided empty_permuted new_empty new_empty_strided resize_ "
        "resize_as_",
    ),
    Gap(
        "The result is random. These ops stay in PyTorch, unless they are switched off.",
        "bernoulli cauchy exponential geometric log_normal multinomial normal normal.in_place "
        "normal.number_mean rand_like randint randint_like randn randn_like uniform pca_lowrank "
        "svd_lowrank nn.functional.dropout nn.functional.dropout2d nn.functional.dropout3d "
        "nn.functional.alpha_dropout nn.functional.feature_alpha_dropout.with_train "
        "nn.functional.rrelu nn.functional.fractional_max_pool2d "
        "nn.functional.fractional_max_pool3d nn.functional.scaled_dot_product_attention "
        "nn.functional.multi_head_attention_forward",
        only_if_random=True,
    ),
    Gap(
        "torch does not say which of equal values it gives the index of.",
        "topk kthvalue median nanmedian mode",
        _first_result,
        dtypes="int64 bool fp16 bf16",
    ),
    Gap(
        "On the CPU, eager overflows or loses digits in a 16-bit value inside the op.",
        "nn.functional.soft_margin_loss grid_sampler_2d grid_sampler_3d nn.functional.grid_sample "
        "native_layer_norm",
        list,
        dtypes="fp16 bf16",
        in_fp32=True,
    ),
    Gap(
        "Eager adds 1 to erf, so it gives 0 in the far tail, where we give the true value.",
        "special.ndtr",
        lambda results: [x + 1e-3 for x in results],
        dtypes="fp32 int64 bool bf16",
    ),
)


def gap_for(name, dtype):
    return next((g for g in GAPS if name in g.names.split() and dtype in g.dtypes.split()), None)
