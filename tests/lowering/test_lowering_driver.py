"""The driver: skipping, observers, validation, and users' passes written with plain fx calls."""

import pytest
import torch
from torch import nn

from compiler.base.errors import CheckFailed, InputError
from compiler.lowering.pipeline import PASSES, lowering_pass
from compiler.program.program import is_op
from compiler.program.weights import Weight
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from tests.support import assert_matches, compiled, export

aten = torch.ops.aten


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.activation = nn.Linear(4, 4), nn.ReLU()
        self.register_buffer("total", torch.zeros(2, 4))

    def forward(self, x):
        self.total.add_(x.cos())
        return self.activation(self.linear(x)).sum(0).tanh()


@pytest.fixture(scope="module")
def path():
    torch.manual_seed(0)
    return export(Model(), torch.randn(2, 4))


@pytest.fixture(autouse=True)
def _own_passes():
    before = list(PASSES)
    yield
    PASSES[:] = before


def analysed(path, *passes, observers=(), **settings):
    for function in passes:
        lowering_pass(function)
    chosen = Settings(**settings)
    return LoadedModel(path, chosen).lower(chosen, observers=observers).lowering


def stage(lowering, name):
    return next(stage for stage in lowering.stages if stage.name == name)


def node_of(program, op):
    return next(node for node in program.ops if is_op(node, op))


def test_observers_see_each_pass_that_runs_before_and_after(path):
    seen = []

    def observe(moment, name, program):
        seen.append((moment, name, node_of(program, aten.relu).meta["val"].dtype))

    lowering = analysed(path, observers=[observe], precision="fp16", skip_passes="Clamp-FP16")
    ran = [step.name for step in PASSES if step.name != "clamp_fp16"]
    assert [event[:2] for event in seen] == [(m, name) for name in ran for m in ("before", "after")]
    assert [dtype for _, name, dtype in seen if name == "autocast"] == [
        torch.float32,
        torch.float16,
    ]
    assert stage(lowering, "clamp_fp16").note == "skipped"


def test_a_skipped_pass_changes_nothing(path):
    lowering = analysed(path, precision="fp16", skip_passes="autocast")
    assert not stage(lowering, "autocast").changed
    assert lowering.lowered["relu"].value.dtype == "float32"


@pytest.mark.parametrize(
    ("name", "message"),
    [("autocats", "Did you mean autocast"), ("remove_mutation", "cannot be skipped")],
)
def test_what_cannot_be_skipped(path, name, message):
    with pytest.raises(InputError, match=message):
        analysed(path, skip_passes=name)


def test_sound_passes_are_valid_and_lossy_ones_are_not_blamed(path):
    lowering = analysed(path, validate_passes=True, precision="bf16", atol=1e-6, rtol=0)
    assert {stage.valid for stage in lowering.stages[1:]} == {True}
    assert stage(lowering, "autocast").note.startswith("lossy by design: largest error 0.0")
    assert lowering.warnings == ()
    assert {stage.valid for stage in analysed(path).stages} == {None}


def wrong_result(program):
    node_of(program, aten.relu).target = aten.sigmoid.default


def wrong_write(program):
    node_of(program, aten.cos).target = aten.sin.default


def wrong_shape(program):
    node_of(program, aten.sum).update_arg(1, [1])


def wrong_weight(program):
    weight = node_of(program, aten.linear).args[1]
    weight.meta["weight"] = Weight.of(weight.meta["weight"].tensor() + 1)


def cannot_run(program):
    node_of(program, aten.relu).target = aten.linalg_cholesky.default
    node_of(program, aten.linalg_cholesky).meta["val"] = (
        program.fakes.like(torch.float32, (2, 4)) + 0
    )


@pytest.mark.parametrize(
    ("faulty", "finding"),
    [
        (wrong_result, "tanh: max error"),
        (wrong_write, "b_total (written): max error"),
        (wrong_shape, "it gives (f32[2]), not (f32[4])"),
        (wrong_weight, "tanh: max error"),
        (cannot_run, "the graph no longer runs"),
    ],
)
def test_validation_names_the_faulty_pass_and_no_other(path, faulty, finding):
    lowering = analysed(path, faulty, validate_passes=True)
    assert [stage.name for stage in lowering.stages if stage.valid is False] == [faulty.__name__]
    assert stage(lowering, faulty.__name__).note.startswith(finding)
    [warning] = lowering.warnings
    assert f"The pass {faulty.__name__} " in warning


def test_validation_takes_the_tolerances_of_the_settings(path):
    lowering_pass(wrong_result)
    strict = Settings(validate_passes=True)
    loaded = LoadedModel(path, strict)
    verdicts = [
        stage(loaded.lowered(settings).lowering, "wrong_result").valid
        for settings in (strict, strict.replace(atol=10))
    ]
    assert verdicts == [False, True]
    assert Settings(atol=10).of("load", "lower") == Settings().of("load", "lower")


def test_removing_a_random_op_is_not_held_against_a_pass():
    def drop_first_draw(program):
        node_of(program, aten.rand_like).target = aten.zeros_like.default

    path = export(lambda x: torch.rand_like(x) * 0 + torch.randn_like(x), torch.randn(8))
    assert stage(analysed(path, drop_first_draw, validate_passes=True), "drop_first_draw").valid


def test_a_plain_fx_pass_gets_values_and_provenance():
    def relu_as_product(program):
        relu = node_of(program, aten.relu)
        with program.graph.inserting_before(relu):
            positive = program.graph.call_function(aten.gt.Scalar, (relu.args[0], 0))
            product = program.graph.call_function(aten.mul.Tensor, (relu.args[0], positive))
        relu.replace_all_uses_with(product)
        program.graph.erase_node(relu)

    model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Tanh()), torch.randn(2, 4)
    path = export(model, x)
    added = [n for n in analysed(path, relu_as_product).lowered.ops if n.short_op in ("gt", "mul")]
    assert [str(node.value) for node in added] == ["bool[2,4]", "f32[2,4]"]
    origins = {(n.origin.nodes, n.origin.module, n.origin.made_by) for n in added}
    assert origins == {(("relu",), "1", "relu_as_product")}
    partition, module = compiled(path, Settings(min_block_size=1))
    assert_matches(module, partition, model, x)


def test_a_changed_argument_reshapes_what_follows(path):
    assert str(analysed(path, wrong_shape).lowered["tanh"].value) == "f32[2]"


def _replacing_relu(make):
    def mine(program):
        relu = node_of(program, aten.relu)
        with program.graph.inserting_before(relu):
            relu.replace_all_uses_with(make(program.graph, relu.args[0]))

    return mine


def _too_late(graph, x):
    with graph.inserting_before(graph.output_node()):
        return graph.call_function(aten.neg.default, (x,))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (_too_late, "sum_1 reads neg_default before it is computed"),
        (lambda g, x: g.call_function(torch.neg, (x,)), "neg calls neg, which is no op"),
        (lambda g, x: g.call_method("neg", (x,)), "neg calls neg, which is no op"),
        (
            lambda g, x: g.call_function(aten.mm.default, (x, x)),
            "mm_default has no dtype and shape",
        ),
        (lambda g, x: g.call_function(aten.add.Tensor, (x, torch.ones(1))), "program.constant"),
        (lambda g, x: g.create_node("get_attr", "w"), "w is a constant with no content"),
        (lambda g, x: 1 / 0, "failed with ZeroDivisionError.*--skip-pass mine"),
    ],
)
def test_a_broken_pass_is_named_with_its_node(path, make, message):
    with pytest.raises(CheckFailed, match=f"pass mine.*{message}"):
        analysed(path, _replacing_relu(make))
