"""Running a model on a GPU with inputs that it may refuse.

Where the CPU raises, as for an index out of range, a GPU's kernel asserts. That error comes late,
names no node, and fails every later use of the GPU in the process.
"""

from typing import Any

import torch
from torch import fx

from compiler.base.errors import CheckFailed
from compiler.program.interpret import CPU, Interpreter, Values
from compiler.program.ops import base_name, mutates

_ASSERTING = (
    "index index_select index_put index_put_impl index_add index_copy index_fill index_reduce "
    "unsafe_index unsafe_index_put gather take take_along_dim put one_hot scatter scatter_add "
    "scatter_reduce masked_scatter embedding embedding_renorm embedding_bag "
    "embedding_bag_forward_only max_unpool2d max_unpool3d repeat_interleave segment_reduce "
    "nll_loss nll_loss_nd nll_loss_forward nll_loss2d nll_loss2d_forward cross_entropy_loss "
    "binary_cross_entropy multi_margin_loss multilabel_margin_loss multinomial bernoulli poisson "
    "assert_async functional_assert_async"
)
ASSERTING = frozenset(_ASSERTING.split())
"""The ops whose kernels check their operands' values, without the underscores around them."""
_TO_REAL = "fft_irfft fft_irfft2 fft_irfftn fft_hfft fft_hfft2 fft_hfftn fft_c2r istft"
TO_REAL = frozenset(_TO_REAL.split())
"""cuFFT leaves these undefined for a spectrum that no real signal has, as a learned one is."""


class Rehearsing(Interpreter):
    """Tries each op that could assert on the CPU first, with copies of its operands.

    An op whose result only the CPU defines runs there, as does one whose operands the GPU's
    kernel refuses, such as a product in fp8 of odd sizes.
    """

    def evaluate(self, node: fx.Node, values: Values) -> Any:
        op = "" if self.device == CPU else base_name(node.target).strip("_")
        if op in TO_REAL or op in ASSERTING:
            result = _on_cpu(node, values)
            if op in TO_REAL and result is not None:
                return result.to(self.device)
        try:
            return super().evaluate(node, values)
        except CheckFailed:
            if not op or mutates(node.target) or (result := _on_cpu(node, values)) is None:
                raise
            return fx.node.map_aggregate(result, self.copy)


def _on_cpu(node: fx.Node, values: Values) -> Any:
    """None if the CPU has no kernel for these dtypes."""
    on_cpu = Interpreter()
    copies = {x: on_cpu.copy(values[x]) for x in node.all_input_nodes if x in values}
    try:
        with torch.random.fork_rng([]):
            return on_cpu.evaluate(node, copies)
    except CheckFailed as error:
        if isinstance(error.__cause__, NotImplementedError):
            return None
        raise
