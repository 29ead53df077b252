"""Rules for the ops that are linear in their operands, so that the same op serves for the parts."""

from itertools import product
from typing import Any

from torch import fx, ops

from compiler.lowering.passes.pair_complex import arithmetic
from compiler.lowering.passes.pair_complex.parts import ABSENT, Pair, Real, as_real
from compiler.lowering.passes.pair_complex.rules import Call, Unpairable, is_complex, rule
from compiler.program.ops import as_list
from compiler.program.private import Parameter, parameters
from compiler.program.program import fake_of

aten = ops.aten
_VALUES = "self input other tensors src source values value fill_value s weight prepend append"
VALUES = frozenset(_VALUES.split())
"""The names of the arguments that hold numbers, unless they are ints and so name axes."""
MOST_COMPLEX_FACTORS = 4
"""Each one doubles the number of real products."""


@rule(
    "alias detach clone contiguous lift_fresh_copy copy reshape reshape_as flatten unflatten ravel "
    "squeeze unsqueeze permute transpose t mT numpy_T movedim moveaxis swapaxes swapdims expand "
    "expand_as broadcast_to broadcast_tensors repeat tile repeat_interleave slice narrow select "
    "split split_with_sizes chunk tensor_split unbind cat concat concatenate stack hstack vstack "
    "flip roll rot90 unfold diagonal diag diag_embed tril triu index index_select gather take "
    "take_along_dim embedding index_put index_copy index_add index_fill scatter scatter_add "
    "slice_scatter select_scatter diagonal_scatter where masked_fill fill pad constant_pad_nd "
    "reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d neg negative sum mean "
    "cumsum trace diff zero zeros zeros_like new_zeros empty empty_like new_empty full full_like "
    "new_full scalar_tensor im2col"
)
def each_part(call: Call) -> Any:
    if call.given.get("reduce") == "multiply":
        raise Unpairable("it multiplies")
    results = as_list(call.result)
    if not all(map(is_complex, results)):
        return _of_real_part(call)
    holders = (p for p in parameters(call.node.target) or () if p.name in VALUES)
    given = {p.name: _both(call, p) for p in holders if "int" not in p.type}
    real, imag = (call.again(**{k: v[side] for k, v in given.items()}) for side in (0, 1))
    return list(map(Pair, real, imag)) if isinstance(real, list) else Pair(real, imag)


def _both(call: Call, parameter: Parameter) -> tuple[Any, Any]:
    """The real and the imaginary form of an argument."""
    value = call[parameter.name]
    if isinstance(value, list | tuple):
        pairs = [_whole(call, item) for item in value]
        return [pair.real for pair in pairs], [pair.imag for pair in pairs]
    if value is None:
        return None, None
    if "Tensor" not in parameter.type and not is_complex(value):
        return value, 0.0
    return _whole(call, value)


def _whole(call: Call, argument: Any) -> Pair:
    z = call.pair(argument)
    if isinstance(z.real, Real) and z.imag is ABSENT:
        return Pair(z.real, as_real(call.program, 0.0, call.dtype, z.real.shape))
    return z


@rule("sym_size sym_numel")
def _of_real_part(call: Call) -> Any:
    """For an op that reads only the shape of a complex tensor."""
    reads_shape = call.name.startswith(("sym_", "new_")) or call.name.endswith(("_like", "_as"))
    if not reads_shape:
        raise Unpairable("it gives real tensors from complex ones")
    return _on_real_parts(call)


def _on_real_parts(call: Call) -> Any:
    return call.again(**{k: call.pair(v).real for k, v in call.given.items() if is_complex(v)})


@rule("ones ones_like new_ones eye")
def _real_pattern(call: Call) -> Any:
    pattern = _on_real_parts(call)
    return Pair(pattern, ABSENT) if is_complex(call.node) else pattern


@rule("view")
def _view(call: Call) -> Any:
    if "dtype" not in call.given:
        return each_part(call)
    z, before, after = call.operand(0), fake_of(call["self"]).dtype, call.result.dtype
    if after == before:
        return z
    if after == call.dtype:
        return z.stacked().call(aten.flatten.using_ints, -2, shape=call.result.shape)
    if before != call.dtype:
        raise Unpairable("it reinterprets bits")
    pairs = z.real.call(aten.unflatten.int, -1, [-1, 2], shape=[*call.result.shape, 2])
    return pairs.unstacked()


@rule("mH adjoint matrix_H")
def _adjoint(call: Call) -> Pair:
    return arithmetic.conjugate(each_part(call))


@rule(
    "matmul mm bmm mv dot vdot inner outer tensordot kron einsum linear conv1d conv2d conv3d "
    "conv_transpose1d conv_transpose2d conv_transpose3d convolution"
)
def _product(call: Call) -> Pair:
    """A real product for each choice of a part from every factor."""
    names = ["tensors"] if call.name == "einsum" else list(call.given)[:2]
    factors = [call.pair(x) for name in names for x in as_list(call[name])]
    if call.name == "vdot":
        factors[0] = arithmetic.conjugate(factors[0])
    if sum(factor.imag is not ABSENT for factor in factors) > MOST_COMPLEX_FACTORS:
        raise Unpairable(f"it has more than {MOST_COMPLEX_FACTORS} complex factors")
    biases = list(call.pair(call["bias"])) if isinstance(call.given.get("bias"), fx.Node) else []
    sums: list[Any] = [ABSENT, ABSENT]
    for sides in product((0, 1), repeat=len(factors)):
        chosen = [factor[side] for factor, side in zip(factors, sides)]
        if any(part is ABSENT for part in chosen):
            continue
        changes: dict[str, Any]
        changes = {"tensors": chosen} if call.name == "einsum" else dict(zip(names, chosen))
        is_negative, side = divmod(sum(sides) % 4, 2)  # from the power of i
        if biases:  # it joins the first term of each part, which is positive
            changes["bias"] = biases[side] if sums[side] is ABSENT else None
        term = call.again(**changes)
        sums[side] = sums[side] - term if is_negative else sums[side] + term
    return Pair(*sums)


@rule("addmm baddbmm addmv")
def _product_and_sum(call: Call) -> Pair:
    start, (a, b), (c, d) = map(call.operand, range(3))
    factors = (a, c), (b, d), (a, d), (b, c)
    ac, bd, ad, bc = (call.add(aten.matmul.default, *two, fake=call.result) for two in factors)
    total = arithmetic.multiply(Pair(ac - bd, ad + bc), call.pair(call["alpha"]))
    if call["beta"] == 0:
        return total
    return arithmetic.add(total, arithmetic.multiply(start, call.pair(call["beta"])))


@rule("norm linalg_vector_norm frobenius_norm")
def _norm(call: Call) -> Any:
    return call.again(self=arithmetic.magnitude(_whole(call, call["self"])))


@rule("var std")
def _spread(call: Call) -> Any:
    real, imag = (call.again(self=part) for part in call.operand(0))
    return real + imag if call.name == "var" else real.hypot(imag)
