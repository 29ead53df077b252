"""Attention for one query over a long cache runs in PyTorch, wherever the split pays."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import trtviz
from compiler.partition.advice import advise
from compiler.partition.split import partition as split
from compiler.worker.checking.answers import known_answers
from compiler.worker.engines import emulated_engine
from compiler.worker.loaded_model import LoadedModel
from tests.support import assert_matches, build_messages, compiled, export, session_of
from tools.decoder import Decoder
from trtviz.cli.report_data import report_data

KEYS, LAYERS = 1024, 3
ATTENTION = "scaled_dot_product_attention"
DEFAULTS = trtviz.Settings()


def decoder(keys=KEYS, dtype=torch.float16):
    return Decoder(1, keys, LAYERS, width=32, heads=4, groups=2, words=16).to(dtype).eval()


def token(position):
    return torch.tensor([[position % 16]]), torch.tensor([position])


def left_for_speed(partition):
    assert {reason.code for reason in partition.reasons.values()} <= {"speed"}
    return list(partition.reasons)


def test_a_decoder_is_split_at_each_attention_and_copies_no_cache():
    model = decoder()
    path = export(model, *token(3))
    with trtviz.open(path, in_process=True) as session:
        assert not any(build_messages(session))
        caches = report_data(session)["copies"]["state"]
    assert all(cache["in_place"] and cache["copied_bytes"] < 100 for cache in caches)
    partition, module = compiled(path, DEFAULTS)
    assert [partition.snapshot[n].short_op for n in left_for_speed(partition)] == [ATTENTION] * 3
    assert [len(engine.overwritten) for engine in module.engines.values()] == [2, 2, 2, 0]
    for position in (0, 1, 2, KEYS - 1, 1):
        assert_matches(module, partition, model, *token(position))


def test_each_engine_of_the_split_has_a_known_answer_test():
    loaded = LoadedModel(export(decoder(), *token(3)), DEFAULTS)
    for block in loaded.partition(DEFAULTS).engines:
        spec = loaded.engine_spec(DEFAULTS, block.nodes, block.name)
        test = known_answers(spec)
        assert test.probes and not test.fault(emulated_engine(spec))


@pytest.mark.parametrize(
    "settings",
    [{"require_full_compilation": True}, {"cuda_graphs": False}, {"max_extra_work": math.inf}],
    ids=str,
)
def test_settings_that_keep_one_engine(settings):
    model = decoder()
    partition, module = compiled(export(model, *token(3)), DEFAULTS.replace(**settings))
    assert len(partition.blocks) == len(partition.engines) == 1
    assert_matches(module, partition, model, *token(2))


def test_the_split_is_no_blocker_and_strands_nothing_at_any_block_size():
    with session_of(decoder(), *token(3)) as session:
        lowering, partition = session.lowering(), session.partition()
    assert not partition.blockers and partition.summary.supported == partition.summary.nodes
    for settings in (DEFAULTS, DEFAULTS.replace(partitioner="global")):
        advice, engines = advise(lowering, settings), set()
        assert advice.first is None
        for size in range(1, advice.sweep[-1].min_block_size):
            sized = split(lowering, settings.replace(min_block_size=size))
            point = max(point for point in advice.sweep if point.min_block_size <= size)
            assert (point.engines, point.in_tensorrt) == (
                len(sized.engines),
                sized.summary.in_tensorrt,
            )
            assert len(left_for_speed(sized)) == len(sized.engines) - 1
            engines.add(len(sized.engines))
        assert engines >= {4, 3, 1}


def test_advice_on_a_real_blocker_counts_the_engines_of_the_split():
    with session_of(decoder(), *token(3), exclude_nodes="silu_1", min_block_size=3) as session:
        [blocker] = advise(session.lowering(), session.settings).blockers
    assert (blocker.nodes, blocker.now.engines, blocker.after.engines) == (("silu_1",), 5, 4)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_mask_is_made_additive_once(precision):
    with session_of(decoder(), *token(3), precision=precision) as session:
        partition = session.partition()
    graph = partition.snapshot
    masks = [graph[name].args[3].name for name in left_for_speed(partition)]
    assert masks == masks[:1] * LAYERS and graph[masks[0]].value.dtype == "float16"


def test_attention_that_stays_in_the_engine_keeps_its_mask():
    with session_of(decoder(keys=512), *token(3)) as session:
        partition = session.partition()
    graph = partition.snapshot
    masks = {graph[n.args[3].name].value.dtype for n in graph.ops if n.short_op == ATTENTION}
    assert not partition.reasons and masks == {"bool"}


def test_a_cache_that_is_cast_stays_in_the_engine():
    with session_of(decoder(dtype=torch.float32), *token(3), precision="fp16") as session:
        assert not session.partition().reasons


class Attending(nn.Module):
    """``read`` stands between the cache and attention."""

    def __init__(self, cache=(2, 2, KEYS, 8), dtype=torch.float16, read=None, **options):
        super().__init__()
        self.read, self.options = read or (lambda cache: cache), {"enable_gqa": not read} | options
        self.register_buffer("cache", torch.randn(cache, dtype=dtype))

    def forward(self, x, mask=None):
        keys = self.read(self.cache)
        return functional.scaled_dot_product_attention(
            x.tanh(), keys, keys, mask, **self.options
        ).sin()


def repeated(cache):
    return cache[:, :, None].expand(-1, -1, 2, -1, -1).reshape(2, 4, KEYS, 8)


def tiled(cache):
    return cache[:, None].expand(-1, 2, -1, -1, -1).reshape(2, 4, KEYS, 8)


def query(*shape, dtype=torch.float16):
    return torch.randn(shape or (2, 4, 1, 8), dtype=dtype)


def is_split(model, *inputs, **settings):
    with session_of(model, *inputs, min_block_size=1, **settings) as session:
        return bool(left_for_speed(session.partition()))


FORMS = {
    "grouped": (True, {}, query),
    "bf16": (True, {"dtype": torch.bfloat16}, lambda: query(dtype=torch.bfloat16)),
    "fp32": (False, {"dtype": torch.float32}, lambda: query(dtype=torch.float32)),
    "two queries": (False, {}, lambda: query(2, 4, 2, 8)),
    "causal": (False, {"is_causal": True}, query),
    "odd heads": (False, {"cache": (2, 2, KEYS, 12)}, lambda: query(2, 4, 1, 12)),
    "a shared cache": (False, {"cache": (1, 2, KEYS, 8)}, query),
    "many groups": (True, {"cache": (16, 8, KEYS, 64)}, lambda: query(16, 32, 1, 64)),
    "many heads": (False, {"cache": (16, 32, KEYS, 64)}, lambda: query(16, 32, 1, 64)),
    "512 keys": (False, {"cache": (1, 8, 512, 64)}, lambda: query(1, 32, 1, 64)),
    "a batch of 512 keys": (True, {"cache": (16, 8, 512, 64)}, lambda: query(16, 32, 1, 64)),
    "many short caches": (False, {"cache": (64, 1, 384, 64)}, lambda: query(64, 32, 1, 64)),
}


@pytest.mark.parametrize("form", FORMS)
def test_which_attention_is_left_to_pytorch(form):
    expected, options, make_query = FORMS[form]
    assert is_split(Attending(**options), make_query()) == expected


def test_no_extra_work_leaves_a_short_cache_to_pytorch_too():
    assert is_split(Attending((2, 2, 16, 8)), query(), max_extra_work=0)


def test_a_dynamic_size_keeps_one_engine():
    dynamic = [{2: Dim("count", max=8)}]
    assert not is_split(Attending(), query(2, 4, 3, 8), dynamic=dynamic, shape_profiles="x.2=1:1")

    class Growing(Attending):
        def forward(self, x, earlier):
            return super().forward(x), earlier.cos()

    assert not is_split(Growing(), query(), torch.ones(5), dynamic=[None, {0: Dim.DYNAMIC}])


def test_a_branch_keeps_one_engine():
    class Branching(Attending):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (super().forward(x),))

    assert not is_split(Branching(), query())


@pytest.mark.parametrize("read", [repeated, tiled])
def test_only_a_repeat_of_each_head_becomes_groups_and_a_row_may_see_no_key(read):
    class Written(Attending):
        def forward(self, x, mask, position):
            self.cache.index_copy_(2, position, x[:, :2])
            return super().forward(x, mask)

    model, mask = Written(read=read, scale=0.9), torch.rand(2, 1, 1, KEYS) > 0.99
    mask[1] = False
    inputs = query(), mask, torch.tensor([5])
    partition, module = compiled(export(model, *inputs), DEFAULTS.replace(min_block_size=1))
    assert bool(left_for_speed(partition)) == (read is repeated)
    assert_matches(module, partition, model, *inputs)
    assert not module(*inputs)[1].any()


def checks_in(path, settings=DEFAULTS):
    """How many times each engine checks positions."""
    loaded = LoadedModel(path, settings)
    specs = (
        loaded.engine_spec(settings, b.nodes, b.name) for b in loaded.partition(settings).engines
    )
    return [sum("position" in r.message for r in spec.network().requirements) for spec in specs]


def test_equal_positions_are_checked_once_and_a_bad_one_still_fails():
    path = export(decoder(), *token(3))
    assert checks_in(path) == [1, 0, 0, 0]
    module = trtviz.compile(path, DEFAULTS.replace(runner="emulator"))
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(trtviz.CheckFailed, match="position is out of range"):
        module(*token(KEYS))
    torch.testing.assert_close(module.state_dict(), before)


@pytest.mark.parametrize(
    ("length", "count", "offset", "checks"),
    [(8, 1, 1, 1), (6, 1, 1, 2), (8, 2, 1, 2), (8, 1, 2, 2)],
)
def test_a_write_that_differs_has_its_own_check(length, count, offset, checks):
    def step(first, second, x, at):
        for cache, new, shift in ((first, 1, 1), (second, count, offset)):
            cache.index_copy_(2, torch.arange(new) + (at[0] + shift), x[:, :, :new].tanh())
        return first.sum() + second.sum()

    tensors = (torch.zeros(1, 2, size, 4) for size in (8, length, 2))
    assert checks_in(export(step, *tensors, torch.tensor([1]))) == [checks]
