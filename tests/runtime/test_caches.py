"""A key-value cache is updated where it lies, by TensorRT's cache layer wherever that fits."""

import copy

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import trtviz
from compiler.device.kernels import kernels_in
from compiler.device.layers import layer_kind
from compiler.engine.builder import build_engine
from compiler.graph.capturable import UPDATE_CACHE
from compiler.program.interpret import Interpreter
from compiler.worker.checking.answers import known_answers
from compiler.worker.engines import emulated_engine
from compiler.worker.loaded_model import LoadedModel
from tests.support import assert_matches, compiled, export, session_of, sole_source
from trtviz.cli.report_data import report_data

BATCH, HEADS, LENGTH, WIDTH = 2, 2, 16, 8
CACHE_BYTES = BATCH * HEADS * LENGTH * WIDTH * 4
SETTINGS = trtviz.Settings(min_block_size=1)


class Step(nn.Module):
    def __init__(self, write):
        super().__init__()
        self.write, self.linear = write, nn.Linear(WIDTH, WIDTH)
        self.register_buffer("keys", torch.randn(BATCH, HEADS, LENGTH, WIDTH))

    def forward(self, x, at):
        extra = self.write(self.keys, at, self.linear(x))
        read = functional.scaled_dot_product_attention(x, self.keys, self.keys)
        return read + extra if isinstance(extra, torch.Tensor) and not extra.dim() else read


def call(*positions):
    return torch.randn(BATCH, HEADS, len(positions), WIDTH), torch.tensor(positions)


def by_index(keys, at, new):
    keys.index_copy_(2, at, new)


def by_assignment(keys, at, new):
    keys[:, :, at] = new


def from_first(keys, at, new):
    keys.index_copy_(2, torch.arange(new.shape[2]) + at[0], new)


def twice(keys, at, new):
    keys.index_copy_(2, at, new).index_copy_(2, at - 1, new * 2)


def after_reading(keys, at, new):
    before = keys.mean()
    keys.index_copy_(2, at, new)
    return before


def one_head(keys, at, new):
    keys.index_copy_(1, at % HEADS, new[:, :1].expand(-1, -1, LENGTH, -1))


def updates_in(partition):
    return [node.name for node in partition.snapshot.ops if node.op == UPDATE_CACHE]


ONE, SEVERAL = [(3,), (15,), (1,), (3,)], [(3, 4, 5), (13, 14, 15), (9, 2, 7)]
FORMS = {
    "one index": (by_index, ONE, ""),
    "one assignment": (by_assignment, [*ONE, (-1,), (-16,)], ""),
    "counted from the first": (from_first, SEVERAL, ""),
    "several indices": (by_index, SEVERAL, "may not be consecutive"),
    "several assignments": (by_assignment, [*SEVERAL, (-1, 0, 1)], "may not be consecutive"),
    "twice": (twice, ONE, "more than once"),
    "after reading": (after_reading, ONE, "from before the write"),
    "another axis": (one_head, ONE, "[batch, heads, positions, width]"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_call_leaves_eagers_cache_and_only_what_fits_is_not_copied(form):
    write, calls, reason = FORMS[form]
    model = Step(write)
    path = export(model, *call(*calls[0]))
    with trtviz.open(path, SETTINGS, in_process=True) as session:
        assert [result.message for result in session.build()] == [""]
        [state] = report_data(session)["copies"]["state"]
    said = reason or ("copies it for attention" if len(calls[0]) > 1 else "")
    assert said in state["reason"]
    assert (state["copied_bytes"] < CACHE_BYTES) == (not said)
    partition, module = compiled(path, SETTINGS)
    [engine] = module.engines.values()
    assert len(updates_in(partition)) == len(engine.overwritten) == (not reason)
    for positions in calls:
        assert_matches(module, partition, model, *call(*positions))
    torch.testing.assert_close(module.state_dict()["keys"].cpu(), model.keys, atol=3e-3, rtol=0)


@pytest.mark.parametrize("excluded", ["", "index_copy", "scaled_dot_product_attention", "linear"])
def test_no_split_copies_the_cache(excluded, monkeypatch):
    model, settings = Step(by_index), SETTINGS.replace(exclude_ops=excluded)
    partition, module = compiled(export(model, *call(3)), settings)
    assert [block.kind for block in partition.blocks].count("torch") == bool(excluded)
    monkeypatch.setattr("compiler.program.interpret.write", lambda *_: pytest.fail("it copied"))
    for positions in ONE:
        assert_matches(module, partition, model, *call(*positions))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_one_engine_takes_the_prompt_and_each_token(dtype):
    def given(*positions):
        x, at = call(*positions)
        return x.to(dtype), at

    model, count = Step(from_first).to(dtype), Dim("count", max=2 * LENGTH)
    path = export(model, *given(0, 1, 2), dynamic=[{2: count}, {0: count}])
    with trtviz.open(path, SETTINGS, in_process=True) as session:
        assert [result.message for result in session.build()] == [""]
    partition, module = compiled(path, SETTINGS)
    assert updates_in(partition)
    for positions in (range(5), [5], [6], range(LENGTH)):
        assert_matches(module, partition, model, *given(*positions))


def test_the_advised_profile_leaves_a_token_step_no_copy_of_the_cache():
    class Grouped(Step):
        def forward(self, x, at):
            from_first(self.keys, at, self.linear(x))
            queries = x.repeat(1, 4, 1, 1).tanh()
            return functional.scaled_dot_product_attention(
                queries, self.keys, self.keys, enable_gqa=True
            )

    def touching_the_cache(settings):
        loaded = LoadedModel(path, settings)
        [block] = loaded.partition(settings).engines
        plan = build_engine(loaded.engine_spec(settings, block.nodes, block.name)).plan
        return {k.name for k in kernels_in(plan) if "_over_input" in str(k.fields)}

    model, sizes = Grouped(None).half(), [{2: Dim.DYNAMIC}, {0: Dim.DYNAMIC}]
    path = export(model, call(0, 1, 2)[0].half(), torch.arange(3), dynamic=sizes)
    with trtviz.open(path, SETTINGS, in_process=True) as session:
        [state] = report_data(session)["copies"]["state"]
        assert state["reason"].endswith("Add --shape-range x.2=1:3:64 --shape-profile x.2=1:1")
        session.settings = SETTINGS.replace(shape_ranges="x.2=1:3:64", shape_profiles="x.2=1:1")
        [state] = report_data(session)["copies"]["state"]
        assert not state["reason"] and state["copied_bytes"] < CACHE_BYTES / 4
    # Only TensorRT's kernel for one query reads the cache itself, and not a copy.
    assert not any("mha" in name for name in touching_the_cache(SETTINGS))
    assert any("gemv_mha" in name for name in touching_the_cache(session.settings))


def test_a_slice_from_a_dynamic_position():
    class Sliced(Step):
        def forward(self, x, earlier):
            start = earlier.shape[0]
            self.keys[:, :, start : start + 2] = x.tanh()
            return self.keys[:, :, : start + 2].sum(2)

    model, dynamic = Sliced(None), [None, {0: Dim("start", min=2, max=LENGTH - 4)}]
    partition, module = compiled(
        export(model, call(0, 1)[0], torch.ones(4), dynamic=dynamic), SETTINGS
    )
    assert updates_in(partition)
    for start in (2, 12, 5):
        assert_matches(module, partition, model, call(0, 1)[0], torch.ones(start))


def step_on(keys, x, at):
    keys.index_copy_(2, at, x.tanh())
    return functional.scaled_dot_product_attention(x, keys, keys), keys


def test_a_cache_that_is_an_input_changes_in_any_layout():
    def given(position, batch=BATCH):
        keys = torch.randn(batch, LENGTH, HEADS, WIDTH).transpose(1, 2)
        return keys, torch.randn(batch, HEADS, 1, WIDTH), torch.tensor([position])

    batch, (keys, *rest) = Dim("batch", max=4), given(3)
    path = export(step_on, keys.contiguous(), *rest, dynamic=[{0: batch}, {0: batch}, None])
    with trtviz.open(path, SETTINGS, in_process=True) as session:
        assert [result.message for result in session.build()] == [""]
    partition, module = compiled(path, SETTINGS)
    assert updates_in(partition)
    assert_matches(module, partition, step_on, *given(7, batch=3))
    keys = keys.contiguous().to(module.device)
    _, earlier = module(keys, *rest)
    kept = earlier.clone()
    module(keys, *given(9)[1:])
    assert torch.equal(earlier, kept) and not torch.equal(keys, kept)


@pytest.mark.parametrize("positions", [(LENGTH,), (-1,), (LENGTH - 1, LENGTH), range(LENGTH + 1)])
def test_a_position_outside_the_cache_fails_and_writes_nothing(positions):
    count = Dim("count", max=2 * LENGTH)
    path = export(Step(from_first), *call(0, 1, 2), dynamic=[{2: count}, {0: count}])
    module = trtviz.compile(path, SETTINGS.replace(runner="emulator"))
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(trtviz.CheckFailed, match="position is out of range"):
        module(*call(*positions))
    assert torch.equal(module.state_dict()["keys"], before["keys"])


def test_in_fp16_the_cache_keeps_its_dtype_and_the_report_counts_the_cast():
    model, settings = Step(by_index), SETTINGS.replace(precision="fp16")
    partition, module = compiled(export(model, *call(3)), settings)
    assert [partition.snapshot[name].value.dtype for name in updates_in(partition)] == ["float32"]
    assert_matches(module, partition, model, *call(5))
    with session_of(model, *call(3), min_block_size=1, precision="fp16") as session:
        [state] = report_data(session)["copies"]["state"]
    assert state["copied_bytes"] > CACHE_BYTES / 2 and "Export the model in" in state["reason"]


def test_only_the_module_lets_an_engine_write_over_its_input():
    _, module = compiled(export(Step(by_index), *call(3)), SETTINGS)
    interpreter = Interpreter(module.device)
    values = interpreter.placeholders(module.program, call(3))
    [keys] = [value for node, value in values.items() if "weight" in node.meta]
    before = keys.clone()
    interpreter.run_steps(interpreter.schedule(module.program), values)
    assert torch.equal(keys, before)


def test_the_engine_has_the_layer_and_no_scatter():
    spec = sole_source(Step(from_first), *call(3, 4))
    definition = spec.network().definition
    kinds = [layer_kind(definition.get_layer(index)) for index in range(definition.num_layers)]
    assert "KV_CACHE_UPDATE" in kinds and "SCATTER" not in kinds
    assert build_engine(spec).plan.nbytes


def test_the_check_sees_a_cache_that_is_written_at_another_position():
    def step(keys, x, at):
        keys.index_copy_(2, at, x.tanh())
        return keys

    spec = sole_source(step, torch.zeros(BATCH, HEADS, 4096, WIDTH), *call(3))
    test, engine = known_answers(spec), emulated_engine(spec)
    assert test.probes and not test.fault(engine)
    assert test.fault(lambda *inputs: [keys.roll(1, 2) for keys in engine(*inputs)])
    assert test.fault(lambda *inputs: [max(inputs, key=torch.numel)])
