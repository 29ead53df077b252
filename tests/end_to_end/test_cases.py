"""Each of the awkward models gives eager's results, and does what its own sentence says."""

from functools import cache

import pytest
import torch

from compiler.base.errors import CheckFailed, InputError
from compiler.device.gpus import pick_runner
from compiler.graph.ranges import Range
from compiler.program.compare import TOLERANCES, compare
from compiler.program.interpret import Interpreter
from compiler.runtime.tolerance import tolerance_for
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.loaded_model import LoadedModel
from tests.support import assert_matches, save
from tools.cases import CASES, export_case
from trtviz.cli.main import main
from trtviz.session.session import Session

PARTITIONERS = ("adjacency", "global")

everywhere = pytest.mark.parametrize(
    "how",
    [
        pytest.param({"partitioner": name, "min_block_size": size}, id=f"{name}-{size}")
        for name in PARTITIONERS
        for size in (1, 5)
    ],
)


@cache
def path_of(name):
    return save(export_case(name))


@cache
def loaded_model(name):
    return LoadedModel(path_of(name), Settings())


def split(name, **settings):
    return loaded_model(name).partition(Settings(**{"min_block_size": 1, **settings}))


def module_of(name, partition):
    return assemble(loaded_model(name), partition, pick_runner(partition.settings))


def call(name, **settings):
    case = CASES[name]()
    return module_of(name, split(name, **settings))(*case.args, **case.kwargs)


def check(name, partition, *args):
    case = CASES[name]()
    assert_matches(
        module_of(name, partition), partition, case.module, *(args or case.args), **case.kwargs
    )


def build(name, **settings):
    chosen = Settings(**{"min_block_size": 1, **settings})
    with Session(path_of(name), chosen, in_process=True) as session:
        return session.build()


def codes(partition):
    return {partition.snapshot[name].short_op: why.code for name, why in partition.reasons.items()}


def crossing(partition):
    boundaries = map(partition.boundary, partition.engines)
    names = [name for inputs, _, outputs in boundaries for name in (*inputs, *outputs)]
    return [partition.snapshot[name] for name in names]


def test_each_case_has_a_test_of_its_own():
    assert len(CASES) == 27
    assert not [name for name in CASES if f"test_{name}" not in globals()]


@everywhere
@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name, how):
    partition = split(name, **how)
    assert all(why.message and why.remedy for why in partition.reasons.values())
    check(name, partition)


@pytest.mark.parametrize("name", CASES)
def test_builds(name):
    assert not [engine.message for engine in build(name) if engine.fault]


@everywhere
def test_below_min_block(how):
    partition = split("below_min_block", **how)
    assert partition.summary.supported == 2
    if how["min_block_size"] == 1:
        assert len(partition.engines) == 1
    else:
        assert codes(partition) == {"tanh": "small_block", "mul": "small_block"}
        assert all("min_block_size is 5" in why.message for why in partition.reasons.values())


@everywhere
def test_one_unsupported_op(how):
    with pytest.raises(CheckFailed, match=r"stay in PyTorch: lgamma \(aten.lgamma[^,]*$"):
        call("one_unsupported_op", require_full_compilation=True, **how)


@everywhere
def test_excluded_op_spellings(how):
    name, matmul = "excluded_op_spellings", torch.ops.aten.matmul
    spellings = ["matmul", "aten.matmul", "torch.ops.aten.matmul.default", matmul, matmul.default]
    first, *others = (split(name, exclude_ops=spelling, **how) for spelling in spellings)
    assert [why.code for why in first.reasons.values()].count("excluded") >= 2
    assert all(other.blocks == first.blocks and not other.warnings for other in others)
    check(name, first)
    assert "matches nothing" in split(name, exclude_ops="aten.mm", **how).warnings[0]


@everywhere
@pytest.mark.parametrize("excluded", [(), "split_with_sizes", "cummax"])
def test_getitem_boundary(how, excluded):
    partition = split("getitem_boundary", exclude_ops=excluded, **how)
    items = [node for node in partition.snapshot.ops if node.short_op == "getitem"]
    assert items
    assert all(partition.block_of[n.name] == partition.block_of[n.inputs[0]] for n in items)
    check("getitem_boundary", partition)


@pytest.mark.parametrize("partitioner", PARTITIONERS)
def test_bare_tensor_output(partitioner):
    assert type(call("bare_tensor_output", partitioner=partitioner)) is torch.Tensor
    partition = split("bare_tensor_output", partitioner=partitioner)
    boundary = partition.boundary(*partition.engines)
    assert boundary.inputs == ("x",) and len(boundary.weights) == 2


@everywhere
def test_symint_boundary(how):
    partition, model = split("symint_boundary", **how), CASES["symint_boundary"]().module
    if how["min_block_size"] == 1:
        assert "int" in {node.value.kind for node in crossing(partition)}
    module = module_of("symint_boundary", partition)
    for rows in range(2, 13):
        assert_matches(module, partition, model, torch.randn(rows, 3))
    with pytest.raises(InputError, match="outside the range 2 to 12"):
        module(torch.randn(13, 3))


@pytest.mark.parametrize("partitioner", PARTITIONERS)
def test_fragmented(partitioner):
    found = [
        split("fragmented", partitioner=partitioner, min_block_size=n) for n in (1, 2, 3, 5, 8)
    ]
    assert [len(partition.engines) for partition in found] == [4, 3, 2, 1, 0]


def test_empty_graph(capsys):
    assert any("nothing to compile" in warning for warning in split("empty_graph").warnings)
    assert main(["report", str(path_of("empty_graph"))]) == 0
    assert "nothing to compile" in "".join(capsys.readouterr())


@pytest.mark.parametrize("skipped", [(), "clean_up"])
def test_noop_only(skipped):
    settings = {"require_full_compilation": not skipped, "skip_passes": skipped}
    assert skipped or not split("noop_only", **settings).engines
    assert not [engine.message for engine in build("noop_only", **settings) if engine.fault]
    check("noop_only", split("noop_only", **settings))


def test_input_as_output():
    kept, *others = CASES["input_as_output"]().args
    partition = split("input_as_output")
    assert torch.equal(module_of("input_as_output", partition)(kept, *others)[1].cpu(), kept)
    assert set(partition.boundary(*partition.engines).inputs) == {"kept", "scaled"}


def test_constant_outputs():
    partition = split("constant_outputs")
    assert not partition.snapshot.ops and not partition.engines
    module, x = module_of("constant_outputs", partition), torch.randn(2, 2)
    module(x)[0].zero_()  # eager computes it afresh in each call
    assert module(x)[0].tolist() == [0, 1, 2, 3, 4]


@everywhere
def test_none_and_nested_outputs(how):
    result = call("none_and_nested_outputs", **how)
    assert list(result) == ["main", "aux", "stats"] and result["aux"] is None
    assert type(result["stats"]) is list and type(result["stats"][1]) is tuple
    assert type(result["stats"][1][1]) is int and result["stats"][1][1] == 7


def test_unbounded_dynamic_dim():
    name = "unbounded_dynamic_dim"
    assert list(loaded_model(name).ranges(Settings()).values()) == [Range(1, 5, 64)]
    assert build(name)[0].inputs[0].profile == "min [1, 3], opt [5, 3], max [64, 3]"
    with pytest.raises(InputError, match="--shape-range"):
        check(name, split(name), torch.randn(200, 3))
    check(name, split(name, shape_ranges="x.0=1:8:200"), torch.randn(200, 3))


@everywhere
def test_item_sized_output(how):
    partition = split("item_sized_output", **how)
    assert codes(partition)["ones"] == "shape"
    assert str(partition.snapshot["ones"].value) == "f32[u0,1]"
    for counts in ([0, 0], [1, 0], [70, 30]):
        check("item_sized_output", partition, torch.randn(3, 4), torch.tensor(counts))


@everywhere
def test_float64_island(how):
    partition = split("float64_island", **how)
    assert not partition.engines
    assert set(codes(partition).values()) == {"dtype", "no_converter"}
    case = CASES["float64_island"]()
    torch.testing.assert_close(call("float64_island", **how).cpu(), case.module(*case.args))


@everywhere
def test_zero_dim_values(how):
    energy, is_high, rows = call("zero_dim_values", **how)
    assert energy.shape == is_high.shape == () and type(rows) is int
    assert not compare("energy", energy, energy[None], TOLERANCES["float32"]).passed


@everywhere
def test_mutated_input(how):
    [x] = CASES["mutated_input"]().args
    original = x.clone()
    before, after = module_of("mutated_input", split("mutated_input", **how))(x)
    torch.testing.assert_close(x, original * torch.tensor([1, -2, -2, 1]))
    torch.testing.assert_close((before.cpu(), after.cpu()), (original.sum(1), x.sum(1)))


def test_masked_assignment():
    partition, x = split("masked_assignment"), torch.randn(2, 3, 4)
    assert not partition.reasons
    for valid in (torch.ones(2, 3), torch.zeros(2, 3), torch.eye(2, 3)):
        check("masked_assignment", partition, x, valid.bool())


def test_fp16_norm_overflow():
    name, careless = "fp16_norm_overflow", {"precision": "fp16", "max_output_threshold": "inf"}
    check(name, split(name, precision="fp16"))
    # Left in one engine on a GPU, the square may never be rounded to fp16.
    assert call(name, **careless, runner="emulator").isfinite().all()
    with pytest.raises(AssertionError):
        check(name, split(name, **careless, runner="emulator"))


def test_bf16_scalar_math():
    partition = split("bf16_scalar_math")
    assert not partition.reasons and call("bf16_scalar_math").dtype == torch.bfloat16
    assert tolerance_for(partition.snapshot, Settings(), "emulator") == TOLERANCES["bfloat16"]


def test_batchnorm_fold():
    partition = split("batchnorm_fold", validate_passes=True)
    assert not partition.reasons and call("batchnorm_fold").isfinite().all()
    check("batchnorm_fold", partition)


@pytest.mark.parametrize("partitioner", PARTITIONERS)
def test_wrapped_regions(partitioner):
    partition = split("wrapped_regions", partitioner=partitioner, min_block_size=5)
    assert len(partition.engines) == 1 and not partition.reasons
    linears = [node for node in partition.snapshot.ops if node.short_op == "linear"]
    assert [node.value.dtype for node in linears] == ["bfloat16"]


def test_dilated_deconv():
    assert [engine.message for engine in build("dilated_deconv")] == [""]
    remedy = {"unbuildable_nodes": "conv_transpose2d"}
    assert codes(split("dilated_deconv", **remedy)) == {"conv_transpose2d": "build_failed"}
    assert [engine.message for engine in build("dilated_deconv", **remedy)] == ["", ""]


def test_custom_op():
    assert codes(split("custom_op")) == {"soft_clip": "no_converter"}
    with (
        Session(path_of("custom_op")) as session,  # its worker has not registered the op
        pytest.raises(InputError, match=r"trtviz_cases\.soft_clip.*--import"),
    ):
        session.partition()


def test_custom_output_type(monkeypatch):
    expected = call("custom_output_type")
    assert type(expected).__name__ == "Prediction"
    monkeypatch.setattr("compiler.program.trees.registered_tree_types", dict)
    torch.testing.assert_close(call("custom_output_type"), (expected.logits, expected.features))


def test_baked_in_device():
    program = loaded_model("baked_in_device").exported_program(Settings())
    outcome = Interpreter(torch.device("meta")).run(program, CASES["baked_in_device"]().args)
    assert outcome.results[0].is_meta


def test_no_example_inputs():
    (tokens, weights), warning = loaded_model("no_example_inputs").example_inputs(Settings())
    assert "made up" in warning
    assert 0 <= tokens.min() < tokens.max() < 7
    check("no_example_inputs", split("no_example_inputs"), tokens, weights)
