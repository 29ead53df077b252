"""Autocast: the four rules, each trap, and what must stay as written."""

import math
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from compiler.lowering import reference
from compiler.lowering.passes.autocast import autocast, rules
from compiler.lowering.passes.autocast.depth import depth_of_reduction
from compiler.program.program import Program
from compiler.program.weights import WeightStore
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from tests.lowering.low_precision import Lowered, has_its_dtype
from tests.support import assert_matches, compiled, export

LOWEST = torch.finfo(torch.float32).min


def mlp():
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4), nn.Softmax(-1))


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", "float16"), ("bf16", "bfloat16")])
def test_nodes_go_low_and_the_outputs_keep_their_dtypes(precision, dtype):
    low = Lowered(mlp(), torch.randn(2, 8), precision=precision)
    names = ["linear", "relu", "linear_1", "softmax"]
    assert [(low.dtype(n), low.graph[n].note) for n in names] == [(dtype, precision)] * 4
    assert [cast.value.dtype for cast in low.casts] == [dtype, "float32"]
    assert {n.value.dtype for n in low.graph.nodes if n.kind == "weight"} == {dtype}
    assert not any(cast.name in low.lowering.stages[0].snapshot for cast in low.casts)
    low.assert_close()


def test_fp32_changes_nothing():
    low = Lowered(lambda x: x.clamp(-1e9, 1e9) + 1, torch.randn(3), precision="fp32")
    assert [s.changed for s in low.lowering.stages if s.name in ("autocast", "clamp_fp16")] == [
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("settings", "kept", "note"),
    [
        ({"fp32_nodes": "linear"}, ["linear"], "its name matches fp32_nodes linear"),
        ({"fp32_nodes": "lin*"}, ["linear", "linear_1"], "its name matches fp32_nodes lin*"),
        (
            {"fp32_ops": "torch.ops.aten.ReLU"},
            ["relu"],
            "its op is in fp32_ops as torch.ops.aten.ReLU",
        ),
        (
            {"max_depth_of_reduction": 8},
            ["linear_1"],
            "reduces over 32 elements, over max_depth_of_reduction 8",
        ),
    ],
)
def test_a_rule_keeps_its_nodes_in_fp32_and_says_so(settings, kept, note):
    low = Lowered(mlp(), torch.randn(2, 8), **settings)
    notes = {n.name: n.note for n in low.graph.ops if n not in low.casts and n.note != "fp16"}
    assert notes == dict.fromkeys(kept, f"fp32: {note}")
    assert {low.dtype(name) for name in kept} == {"float32"}
    low.assert_close()


def test_a_name_that_lowering_removed_still_counts():
    weight, bias = torch.randn(4, 4), torch.randn(4)
    low = Lowered(lambda x: (x @ weight + bias).relu(), torch.randn(2, 4), fp32_nodes="matmul")
    kept = [node for node in low.graph.ops if "fp32_nodes matmul" in node.note]
    assert ["matmul" in node.origin.nodes for node in kept] == [True]


def test_a_pattern_that_matches_nothing_gets_a_warning():
    low = Lowered(mlp(), torch.randn(2, 8), fp32_nodes="rellu")
    assert low.lowering.warnings == (
        "--fp32-node rellu matches nothing in this model. Did you mean relu?",
    )


def test_the_threshold_looks_at_outputs_and_inputs():
    def model(x):
        return (x * x).rsqrt().tanh()

    low = Lowered(model, torch.tensor([3.0, -400.0]))
    assert [low.graph[name].note for name in ("mul", "rsqrt", "tanh")] == [
        "fp32: output reaches 1.6e+05, over max_output_threshold 512",
        "fp32: input mul reaches 1.6e+05, over max_output_threshold 512",
        "fp16",
    ]
    low.assert_close(1e-3)


def test_no_threshold_means_no_run_and_no_weight_read(monkeypatch):
    monkeypatch.setattr(rules, "reference_run", None)
    monkeypatch.setattr(WeightStore, "_read", None)
    model = nn.Sequential(nn.Linear(128, 128, bias=False), nn.ReLU())
    path, settings = export(model, torch.randn(2, 128)), Settings(precision="fp16")
    program = LoadedModel(path, settings).exported_program(
        settings.replace(max_output_threshold="inf")
    )
    monkeypatch.setattr(Program, "infer", None)  # fake mode is too slow for 10,000 nodes
    autocast(program)
    assert program.by_name()["relu"].meta["val"].dtype == torch.float16


def test_reference_tensors_are_let_go(monkeypatch):
    seen, most_alive, measure = [], [], rules.peak_of

    def counting(value):
        seen.append(weakref.ref(value))
        most_alive.append(sum(tensor() is not None for tensor in seen))
        return measure(value)

    monkeypatch.setattr(rules, "peak_of", counting)
    Lowered(nn.Sequential(*(nn.Tanh() for _ in range(20))), torch.randn(4), run=False)
    assert len(seen) > 20
    assert max(most_alive) <= 3


def test_a_model_without_weights_is_cast_with_a_warning():
    with torch.device("meta"):
        model, x = mlp(), torch.randn(2, 8)
    low = Lowered(model, x, run=False)
    assert low.dtype("relu") == "float16"
    assert "max_output_threshold was not applied" in " ".join(low.lowering.warnings)


def test_integers_and_bools_are_never_cast():
    table = nn.Embedding(3000, 4)
    low = Lowered(
        lambda ids: (torch.where(ids[:, None] > 5, table(ids), 0.0), ids + 1),
        torch.tensor([2999, 1]),
    )
    assert low.graph["embedding"].note == "fp16"  # a large index is no large value
    assert (low.dtype("gt"), low.dtype("add"), low.graph["add"].note) == ("bool", "int64", "")
    assert all("float" in low.graph[cast.inputs[0]].value.dtype for cast in low.casts)
    low.assert_close()


def test_one_cast_serves_every_use():
    low = Lowered(lambda x: (y := x.sin() + x.cos() * x, y), torch.randn(3))
    assert [cast.inputs for cast in low.casts] == [("args_0",), ("add",)]


@pytest.mark.parametrize("kept", [(), ("topk",), ("getitem",)])
def test_items_follow_their_producer(kept):
    low = Lowered(lambda x: tuple(x.relu().topk(2)), torch.arange(5.0), fp32_nodes=kept)
    dtype = "float32" if kept else "float16"
    assert [item.dtype for item in low.graph["topk"].value.items] == [dtype, "int64"]
    assert (low.dtype("getitem"), low.dtype("getitem_1")) == (dtype, "int64")
    assert all(cast.inputs != ("topk",) for cast in low.casts)
    low.assert_close()


class Regions(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            mixed = self.linear(x.tanh())
        with torch.no_grad():
            angle = x.cos()
            with torch.autocast("cpu", enabled=False):
                exact = angle.sin()
        return mixed.float().relu() * exact


def test_autocast_regions_stay_as_written():
    low = Lowered(Regions(), torch.randn(2, 4))
    nodes = {node.short_op: node for node in low.graph.ops}
    dtypes = [nodes[op].value.dtype for op in ("tanh", "linear", "cos", "sin", "mul")]
    assert dtypes == ["float32", "bfloat16", "float16", "float32", "float16"]
    assert nodes["sin"].note == "fp32: as the model's torch.autocast region has it"
    low.assert_close()


def test_excluding_an_op_leaves_no_engine_of_casts():
    low = Lowered(torch.relu, torch.randn(3), exclude_ops="relu")
    partition = low.loaded.partition(low.settings)
    assert not partition.engines
    assert [n for n, reason in partition.reasons.items() if reason.code == "excluded"] == ["relu"]
    assert low.casts[0].origin.stack == low.graph["relu"].origin.stack


def test_an_infinite_mask_leaves_attention_low():
    def model(q, mask):
        return F.scaled_dot_product_attention(q, q, q, mask)

    low = Lowered(model, torch.randn(1, 2, 4, 8), torch.full((4, 4), -math.inf).triu(1))
    assert low.graph["scaled_dot_product_attention"].note == "fp16"
    low.assert_close()


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_scalar_beyond_the_range_stays_in_fp32_though_the_example_never_uses_it(precision):
    def model(x, mask):
        return x.masked_fill(mask, LOWEST).softmax(-1)

    low = Lowered(model, torch.randn(4), torch.zeros(4, dtype=torch.bool), precision=precision)
    note = f"fp32: its argument -3.4e+38 is outside the range of {precision}"
    assert (low.graph["masked_fill"].note, low.graph["softmax"].note) == (note, precision)


FLOORED = {
    "normalize": lambda x: F.normalize(x, dim=-1),
    "cosine": lambda x: F.cosine_similarity(x, x.flip(1)),
    "root": lambda x: x / (x.square().mean(-1, keepdim=True) + 1e-16).sqrt(),
    "inverse root": lambda x: x * (x.square().sum(-1) + 1e-12).rsqrt().unsqueeze(-1),
    "constant": lambda x: x / torch.maximum(x.sum(-1, keepdim=True), torch.tensor(1e-9)),
    "logit": lambda x: torch.logit(x / 2, eps=1e-9) / 20,
    "entropy": lambda x: x * x.abs().clamp(min=1e-10).log(),
}


@pytest.mark.parametrize("name", FLOORED)
def test_an_epsilon_too_small_for_fp16_still_guards_against_zero(name):
    def model(x):
        return FLOORED[name](x).tanh()

    x = torch.rand(3, 4) + 0.5
    partition, module = compiled(export(model, x), Settings(precision="fp16", min_block_size=1))
    x[1] = 0
    assert_matches(module, partition, model, x)
    assert partition.snapshot["tanh"].note == "fp16"


@torch.library.custom_op("trtviz_autocast::fp32_only", mutates_args=())
def fp32_only(x: torch.Tensor) -> torch.Tensor:
    assert x.dtype == torch.float32
    return x * 2


fp32_only.register_fake(torch.empty_like)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4, 4))

    def forward(self, x):
        x[0].mul_(2)
        return self.total.add_(x.sin()).cos()


def _quantized(x):
    import torch.ao.quantization.fx._decomposed

    ops, scheme = torch.ops.quantized_decomposed, (0.5, 0, -128, 127, torch.int8)
    return ops.dequantize_per_tensor(ops.quantize_per_tensor(x.round(), *scheme), *scheme).relu()


HARD = {
    "dtype argument": (lambda x: x.softmax(-1, torch.float32).sum(0, dtype=torch.float32), "fp16"),
    "creation": (lambda x: x + torch.ones(x.shape[0], 1) * torch.full_like(x, 2), "fp16"),
    "from integers": (lambda x: x + (x > 9).float() + x.argmax() / 3, "default dtype"),
    "own casts": (lambda x: x.sin().bfloat16().cos().float().tanh(), "own cast"),
    "float64": (lambda x: x.sin().double().cumsum(0), "fp64: as the model wrote it"),
    "complex": (lambda x: torch.fft.rfft(x.sin()).abs(), "parts of complex64"),
    "bits": (lambda x: x.view(torch.int32), "reinterprets bits"),
    "random": (lambda x: x + torch.rand_like(x), "random numbers"),
    "tiny scalar": (lambda x: x * 1e-9, "outside the range of fp16"),
    "no CPU kernel": (lambda x: torch.cdist(x, x + 1, p=1), "cannot run"),
    "custom op": (lambda x: fp32_only(x.sin()).cos(), "custom op"),
    "quantized": (_quantized, "int8, scale 0.5"),
    "cond": (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x.tanh(),)), "graphs that"),
    "writes": (Counter(), "fp16"),
    "statistics": (nn.BatchNorm1d(4).train(), "fp16"),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_nodes_still_compute_what_eager_does(name):
    model, note = HARD[name]
    skipped = "decompose" if name == "no CPU kernel" else ()
    low = Lowered(model, torch.randn(4, 4), max_output_threshold=math.inf, skip_passes=skipped)
    assert any(note in node.note for node in low.graph.ops if node not in low.casts)
    low.assert_close()


@pytest.mark.parametrize(
    "model", [Counter(), lambda x: x.sin()[1:].as_strided((2,), (1,), 1).cos()]
)
def test_memory_that_is_used_in_place_is_left_alone(model):
    """Earlier passes remove most of these, but a user's pass can bring them back."""
    settings = Settings(precision="fp16")
    program = LoadedModel(export(model, torch.randn(4, 4)), settings).exported_program(settings)
    expected = reference.reference_run(program)
    autocast(program)
    assert any("in place" in node.meta["note"] for node in program.ops)
    actual = reference.reference_run(program, has_its_dtype)
    torch.testing.assert_close(tuple(actual), tuple(expected), atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize(("depth", "note"), [(6, "fp16"), (5, "fp32: reduces over 6 elements")])
def test_fused_products_follow_the_rules(depth, note):
    low = Lowered(lambda x: x.mT @ x, torch.randn(6, 2), max_depth_of_reduction=depth)
    assert low.graph["matmul"].op.startswith("trtviz.")
    assert low.graph["matmul"].note.startswith(note)
    low.assert_close()


def test_dynamic_sizes_survive():
    low = Lowered(
        lambda x: x.sin().reshape(x.shape[0] * 2, -1).sum(0),
        torch.randn(5, 4),
        dynamic=[{0: torch.export.Dim("batch", min=2, max=9)}],
        max_depth_of_reduction=9,
    )
    assert low.casts[0].value.shape == low.graph["args_0"].value.shape != (5, 4)
    assert low.graph["sum_1"].note.startswith("fp32: reduces over 10 elements")
    low.assert_close()


@pytest.mark.parametrize(
    ("model", "depth"),
    [
        (lambda x: x.mean((1, 3)), 6 * 5),
        (lambda x: x.softmax(1), 6),
        (lambda x: x @ x.mT, 5),
        (lambda x: torch.einsum("abcd,abce->ade", x, x), 6 * 7),
        (lambda x: F.scaled_dot_product_attention(x, x, x), 7),
        (nn.Conv2d(6, 4, 3, groups=2), 3 * 9),
        (nn.ConvTranspose2d(6, 4, 2), 6 * 4),
        (nn.AvgPool2d(3), 9),
        (nn.LayerNorm((7, 5)), 35),
        (nn.GroupNorm(3, 6), 2 * 35),
    ],
)
def test_depth_of_reduction(model, depth):
    path, settings = export(model, torch.randn(2, 6, 7, 5)), Settings()
    program = LoadedModel(path, settings).exported_program(settings)
    assert max(depth_of_reduction(node, program.fakes) for node in program.ops) == depth


def test_a_rule_raises_a_node_of_a_model_exported_in_fp16():
    low = Lowered(
        lambda x: (x * x).sqrt(), torch.tensor([300.0]).half(), fp32_nodes=["mul", "sqrt"]
    )
    assert low.expected.results[0].isinf()
    assert low.actual.results == [torch.tensor([300.0]).half()]
