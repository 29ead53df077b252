"""The passes, in the order in which they run."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar, overload

from compiler.base.errors import InputError, did_you_mean
from compiler.lowering.passes.autocast import autocast
from compiler.lowering.passes.clamp_fp16 import clamp_fp16
from compiler.lowering.passes.clean_up import clean_up
from compiler.lowering.passes.decompose import decompose
from compiler.lowering.passes.drop_unused_indices import drop_unused_indices
from compiler.lowering.passes.fold_batch_norm import fold_batch_norm
from compiler.lowering.passes.fold_constants import fold_constants
from compiler.lowering.passes.fuse_matmul_bias import fuse_matmul_bias
from compiler.lowering.passes.fuse_permute_linear import fuse_permute_linear
from compiler.lowering.passes.fuse_permute_matmul import fuse_permute_matmul
from compiler.lowering.passes.index_by_tensor import index_by_tensor
from compiler.lowering.passes.inline_vmap import inline_vmap
from compiler.lowering.passes.inline_wrappers import inline_wrappers
from compiler.lowering.passes.mask_selections import mask_selections
from compiler.lowering.passes.narrow_float64 import narrow_float64
from compiler.lowering.passes.pair_complex import pair_complex
from compiler.lowering.passes.quantization import attach_quantization, unify_quantization
from compiler.lowering.passes.remove_casts import remove_casts
from compiler.lowering.passes.remove_mutation import remove_mutation
from compiler.lowering.passes.reshape_batch_size import reshape_batch_size
from compiler.lowering.passes.settle_sizes import settle_sizes
from compiler.lowering.passes.simplify_ops import simplify_ops
from compiler.lowering.passes.slice_assignment import slice_assignment
from compiler.lowering.passes.update_caches import update_caches
from compiler.lowering.passes.write_in_place import write_in_place
from compiler.program.program import Program

PassFunction = Callable[[Program], None]
F = TypeVar("F", bound=PassFunction)


class Pass(NamedTuple):
    function: PassFunction
    required: bool = False
    """Later steps would give wrong results without it, so it cannot be skipped."""
    lossy: bool = False
    """It is meant to change the results a little, so validation does not hold that against it."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def is_ours(self) -> bool:
        return self.function.__module__.startswith("compiler.lowering.")

    @property
    def remedy(self) -> str:
        return "Please report it." if self.required else f"Pass --skip-pass {self.name} to go on."


PASSES = [
    Pass(inline_wrappers, required=True),
    Pass(inline_vmap),
    Pass(remove_mutation, required=True),
    Pass(write_in_place),
    Pass(simplify_ops),
    Pass(settle_sizes),
    Pass(mask_selections),
    Pass(narrow_float64),
    Pass(index_by_tensor),
    Pass(slice_assignment),
    Pass(drop_unused_indices),
    Pass(pair_complex),
    Pass(unify_quantization),
    Pass(decompose),
    Pass(fold_constants),
    Pass(fold_batch_norm),
    Pass(fuse_matmul_bias),
    Pass(fuse_permute_linear),
    Pass(fuse_permute_matmul),
    Pass(reshape_batch_size),
    Pass(remove_casts),
    Pass(clean_up),
    Pass(update_caches),
    Pass(attach_quantization),
    Pass(autocast, lossy=True),
    Pass(clamp_fp16, lossy=True),
]
DEFAULT_PLACE = "clean_up"
"""Users' passes go before this one unless they say otherwise."""


@overload
def lowering_pass(function: F, /) -> F: ...
@overload
def lowering_pass(*, before: str = "", after: str = "") -> Callable[[F], F]: ...
def lowering_pass(
    function: F | None = None, /, *, before: str = "", after: str = ""
) -> F | Callable[[F], F]:
    """Add a function of a ``Program`` to the pipeline, under the function's name."""

    def register(added: F) -> F:
        if any(existing.name == added.__name__ for existing in PASSES):
            raise InputError(f"There is already a pass called {added.__name__}. Rename yours.")
        place = position(after) + 1 if after else position(before or DEFAULT_PLACE)
        PASSES.insert(place, Pass(added))
        return added

    return register(function) if function else register


def position(name: str) -> int:
    names = [existing.name for existing in PASSES]
    wanted = name.lower().replace("-", "_")
    if wanted not in names:
        hint = did_you_mean(wanted, names) or f" The passes are {', '.join(names)}."
        raise InputError(f"There is no pass {name!r}.{hint}")
    return names.index(wanted)
