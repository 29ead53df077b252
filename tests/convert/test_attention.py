import re

import pytest
import torch
from torch import nn, randn
from torch.nn.functional import scaled_dot_product_attention as attend

from compiler.device.kernels import kernels_in
from compiler.engine.builder import build_engine
from compiler.settings.options import Settings
from tests.convert.layer_cases import ANY, check, reason_for
from tests.support import Function, compiled, export, layer_kinds, sole_source


def variants(query, key, value, mask):
    bias = torch.where(mask, query[0, 0, :, :1], -torch.inf)
    return (
        attend(query, key, value),
        attend(query, key, value, scale=0.1),
        attend(query, key, value, is_causal=True),
        attend(query, key, value, mask),
        attend(query, key, value, bias),
        attend(query, key[:, :2], value[:, :2], is_causal=True, enable_gqa=True),
    )


def operands(batch, queries, keys, dtype=torch.float32):
    """The mask leaves one query no key, and the others none of the first half, as padding does."""
    mask = torch.rand(queries, keys) > 0.3
    mask[1], mask[:, : keys // 2] = False, False
    return *(randn(batch, 4, length, 32).to(dtype) for length in (queries, keys, keys)), mask


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_variants(dtype):
    check(variants, *operands(2, 24, 320, dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_masks_of_keys_alone(dtype):
    """Padding on either side, holes, and no key at all, in the forms that models give them."""
    keys, everywhere = torch.arange(320), torch.ones(1, 1, 24, 1, dtype=torch.bool)
    mask = torch.stack([keys < 100, keys > 290, keys % 130 == 129, keys < 0])[:, None, None]

    def forms(query, key, value, mask):
        bias = torch.where(mask, key[:, :1, None, :, 0], -torch.inf)
        partly = mask & (torch.arange(24)[:, None] > 0)
        masks = mask, mask.expand(-1, 4, 24, -1), everywhere & mask, bias, partly
        return [attend(query, key, value, each) for each in masks]

    inputs = *operands(4, 24, 320, dtype)[:3], mask
    check(forms, *inputs)
    graph = sole_source(forms, *inputs).snapshot
    attentions = [node for node in graph.ops if "attention" in node.op]
    assert [graph[node.inputs[3]].value.shape[2] for node in attentions] == [1, 1, 1, 1, 24]


def test_dynamic():
    first, second = operands(2, 6, 9, torch.float16), operands(3, 11, 7, torch.float16)
    dynamic = (*[{0: ANY, 2: ANY}] * 3, {0: ANY, 1: ANY})
    check(variants, *first, dynamic=dynamic, also=[second])


def test_any_rank_and_broadcasting():
    def ranks(x, wide):
        return (
            attend(x[0, 0, 0], x[1, 0, 0], wide),
            attend(x[0, 0], x[1, 0], x[1, 1], is_causal=True),
            attend(x, x[:1], x[:1, :, :1]),
        )

    check(ranks, randn(2, 2, 3, 5, 4), randn(5, 7))


def test_scores_that_fit_fp16_only_once_scaled():
    x = (randn(1, 2, 4, 64) * 40).half()
    check(lambda x: attend(x, x, x), x)


UNFUSED = {
    "no batch": lambda x: attend(x[0, 0], x[0, 0], x[0, 0]),
    "narrower values": lambda x: attend(x, x, x[..., :32]),
    "shared keys": lambda x: attend(x, x[:1, :1], x[:1, :1]),
    "written out": lambda x: ((x * 0.125) @ x.mT).softmax(-1) @ x[..., :32],
    "divided keys": lambda x: torch.einsum("bhid,bhjd->bhij", x, x / 8).softmax(-1),
    "viewed": lambda x: torch.bmm((x * 0.125).flatten(0, 1), x.flatten(0, 1).mT).softmax(-1),
}


@pytest.mark.parametrize("name", UNFUSED)
def test_unfused_attention_scales_before_the_product(name):
    x = (randn(16, 64) * 40).half().repeat(2, 2, 1, 1)
    check(UNFUSED[name], x)
    # The plan lists each product's factor as the bits of an fp32. These are those of 1.
    plan = bytes(build_engine(sole_source(UNFUSED[name], x)).plan)
    assert set(re.findall(rb" alpha=(\w+)", plan)) <= {b"3F800000"}


MEMORY = torch.linspace(1, 2, 2 * 2048 * 32).view(1, 2, 2048, 32).half()
OVER_MANY_KEYS = {
    "the op": attend,
    "causal": lambda query, key, value: attend(key, key, value, is_causal=True),
    "written out": lambda query, key, value: (query @ key.mT / 8).softmax(-1) @ value,
    "constant values": lambda query, key, value: attend(query, key, MEMORY.to(key)),
    "einsum": lambda query, key, value: torch.einsum(
        "bhij,bhjd->bhid", torch.einsum("bhid,bhjd->bhij", query / 8, key).softmax(-1), value
    ),
}


@pytest.mark.parametrize("name", OVER_MANY_KEYS)
def test_fused_attention_in_fp16_sums_in_fp32(name):
    model = OVER_MANY_KEYS[name]
    inputs = [(torch.rand(1, 2, length, 32) + 0.5).half() for length in (64, 2048, 2048)]
    plan = bytes(build_engine(sole_source(model, *inputs)).plan)
    assert re.findall(rb"fmha::\w+_(fp\d+)_traits", plan) == [b"fp32", b"fp32"]
    _, module = compiled(export(model, *inputs), Settings(min_block_size=1))
    exact = model(*(x.float() for x in inputs))
    torch.testing.assert_close(module(*inputs).cpu().float(), exact, rtol=2e-3, atol=0)


def test_one_query_in_fp16_stays_fused():
    inputs = (randn(1, 4, length, 64).half() for length in (1, 256, 256))
    plan = build_engine(sole_source(attend, *inputs)).plan
    assert any("gemv_mha" in kernel.name for kernel in kernels_in(plan))


def test_the_fused_form_of_a_decomposed_export():
    def fused(query, key, value, mask):
        flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        return flash(query, key, value, attn_mask=mask, scale=0.3)[0]

    check(fused, *operands(1, 4, 6)[:3], randn(4, 6))


def test_torchs_own_transformer():
    model = nn.Transformer(16, 2, 1, 1, 32, batch_first=True).eval()
    check(model, randn(2, 5, 16), randn(2, 3, 16))


def test_dropout_is_declined():
    assert (
        "random" in reason_for(lambda x: attend(x, x, x, dropout_p=0.5), randn(1, 2, 4, 8)).message
    )


CAUSAL = torch.ones(8, 8, dtype=torch.bool).tril()


@pytest.mark.parametrize(
    ("mask", "is_added", "is_searched"),
    [
        (torch.ones(8, 1, dtype=torch.bool), False, False),
        (torch.zeros(8, 8), False, False),
        (CAUSAL, True, False),
        (CAUSAL.float().log(), True, False),
        (CAUSAL.tril(-1), True, True),
        (CAUSAL.tril(-1).float().log(), True, True),
    ],
    ids=["all true", "zeros", "causal", "additive", "an empty row", "an empty additive row"],
)
def test_a_constant_mask_costs_only_what_it_needs(mask, is_added, is_searched):
    def masked(x):
        return attend(x, x, x, mask.expand(2, 1, 8, 8))

    x = randn(2, 4, 8, 16)
    kinds, bare = (
        layer_kinds(Function(masked), x),
        layer_kinds(Function(lambda x: attend(x, x, x)), x),
    )
    assert (kinds != bare, "REDUCE" in kinds) == (is_added, is_searched)
    check(masked, x)
