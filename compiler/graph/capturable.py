"""The PyTorch ops that a CUDA graph can record.

An op that waits for the GPU breaks a recording, and one that works on the host is left out of it.
No schema tells of either, so only the ops that are known to do neither are listed.
"""

from compiler.graph.snapshot import Node, Snapshot

POINTWISE = """
    abs acos acosh add addcdiv addcmul asin asinh atan atan2 atanh bitwise_and bitwise_not
    bitwise_or bitwise_xor __and__ __or__ __xor__ ceil celu clamp clamp_max clamp_min clip copysign
    cos cosh digamma div elu eq erf erfc erfinv exp exp2 expm1 floor floor_divide fmax fmin fmod
    frac ge gelu glu gt hardsigmoid hardswish hardtanh hypot i0 isfinite isinf isnan le leaky_relu
    lerp lgamma log log10 log1p log2 log_sigmoid logaddexp logical_and logical_not logical_or
    logical_xor logit lt masked_fill maximum minimum mish mul nan_to_num ne neg polygamma pow prelu
    reciprocal relu relu6 remainder round rsqrt rsub selu sigmoid sign silu sin sinc sinh softplus
    sqrt square sub tan tanh threshold trunc where xlogy
"""
SHAPING = """
    alias cat chunk clone constant_pad_nd contiguous detach expand flatten flip movedim narrow pad
    permute pixel_shuffle pixel_unshuffle repeat reshape roll select select_scatter slice
    slice_scatter split split_with_sizes squeeze stack t to _to_copy transpose tril triu type_as
    unbind unflatten unsqueeze
"""
REDUCING = """
    all amax amin any argmax argmin argsort cumsum linalg_vector_norm log_softmax _log_softmax
    logsumexp max mean min prod softmax _softmax sort std sum topk var
"""
LAYERS = """
    adaptive_avg_pool2d addmm avg_pool1d avg_pool2d avg_pool3d baddbmm batch_norm bmm conv1d conv2d
    conv3d conv_transpose2d convolution einsum grid_sampler group_norm layer_norm linear matmul
    max_pool1d max_pool2d max_pool3d mm native_group_norm native_layer_norm rms_norm
    scaled_dot_product_attention upsample_bilinear2d upsample_nearest2d
"""
INDEXING = """
    bucketize embedding gather index index_add index_copy index_fill index_put index_select scatter
    scatter_add
"""
OTHERS = """
    arange full full_like new_full new_ones new_zeros ones ones_like scalar_tensor zeros zeros_like
    sym_numel sym_size _assert_async _assert_scalar
"""
ATEN_OPS = frozenset(f"{POINTWISE} {SHAPING} {REDUCING} {LAYERS} {INDEXING} {OTHERS}".split())
UPDATE_CACHE = "trtviz.update_cache.default"
OWN_OPS = ("trtviz.linear.default", "trtviz.matmul.default", UPDATE_CACHE)
WAITING = ("where.default", "masked_fill.Tensor", "index_fill.int_Tensor", "narrow.Tensor")
"""These overloads of the listed ops read a tensor's value on the host."""
LAYER_OPS = frozenset(LAYERS.split())
FLOATS = frozenset({"float16", "bfloat16", "float32", "float64"})
INTEGERS = frozenset({"bool", "uint8", "int8", "int16", "int32", "int64"})
ON_SIZES = ("operator.", "math.", "torch.sym_")
MASK_DTYPES = ("bool", "uint8")


def is_capturable(graph: Snapshot, node: Node) -> bool:
    """Arithmetic on sizes counts too, since a recording serves only one set of sizes."""
    namespace, _, overload = node.op.partition(".")
    if namespace != "aten":
        return node.op in OWN_OPS or node.op.startswith(ON_SIZES)
    if node.short_op not in ATEN_OPS or overload in WAITING:
        return False
    # With no kernel for its dtypes, an op runs on the CPU.
    dtypes = {part.dtype for part in node.value.parts() if part.kind == "tensor"}
    if not dtypes <= (FLOATS if node.short_op in LAYER_OPS else FLOATS | INTEGERS):
        return False
    if node.short_op in ("index", "index_put"):
        return not any(graph[name].value.dtype in MASK_DTYPES for name in node.inputs)
    return True
