import pytest
import torch

from compiler.graph.bodies import every_graph, every_op
from compiler.graph.stopped import PassFailed
from compiler.lowering import pipeline
from compiler.partition.advice import advise
from compiler.program import bounded
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from tests import flow_models as models
from tests.flow_models import number, rows
from tests.support import assert_matches, compiled, session_of


def split(model, **chosen):
    settings = Settings(min_block_size=1, **chosen)
    return LoadedModel(model.path, settings).partition(settings)


def nodes_of(partition):
    return {node.name: node for node in every_op(partition.snapshot)}


def test_passes_reach_into_bodies_and_their_weights_stay_outside():
    lowered = split(models.branches).snapshot
    ops = {node.short_op for node in every_op(lowered)}
    assert "relu" in ops
    assert ops.isdisjoint(["wrap_with_set_grad_enabled", "add_", "copy_", "exp"])
    _, *bodies = every_graph(lowered)
    assert not [node for body in bodies for node in body.nodes if node.kind == "weight"]


@pytest.mark.parametrize("name", ["branches", "nested"])
def test_no_two_nodes_share_a_name(name):
    lowered = split(getattr(models, name), precision="fp16").snapshot
    names = [node.name for node in every_op(lowered)]
    assert len(set(names)) == len(names)


def test_a_node_is_in_the_module_whose_weights_it_reads():
    nodes = nodes_of(split(models.nested)).values()
    assert [node.short_op for node in nodes if node.origin.module == "inner"] == ["linear"]


def test_an_unsupported_node_keeps_all_around_it_in_pytorch():
    partition, module = compiled(models.unsupported.path, Settings(min_block_size=1))
    reason = partition.reasons["cond"]
    assert reason.code == "no_converter"
    said = (
        "All of cond runs in PyTorch, since it holds lgamma (aten.lgamma.default, flow_models.py:"
    )
    assert reason.message.startswith(said)
    for x in (rows(3), rows(3) / 9, -rows(3)):
        assert_matches(module, partition, models.unsupported, x)


@pytest.mark.parametrize(
    ("setting", "entry", "named"),
    [
        ("exclude_ops", "relu", "relu"),
        ("exclude_nodes", "cond_true_linear", "cond_true_linear"),
        ("exclude_modules", "yes", "cond_true_linear"),
        ("unbuildable_nodes", "relu", "relu"),
    ],
)
def test_an_exclusion_within_a_body_names_its_node(setting, entry, named):
    partition = split(models.branches, **{setting: [entry]})
    assert f"holds {named} (" in partition.reasons["cond"].message
    assert not partition.warnings


def test_a_users_pass_reaches_bodies_and_may_fail_there(monkeypatch):
    def without_lgamma(program):
        program.rewrite(
            lambda p, node: p.call(torch.ops.aten.abs.default, *node.args), "aten.lgamma"
        )

    def only_at_the_top(program):
        assert "add" in program.by_name()

    added = [*pipeline.PASSES, pipeline.Pass(without_lgamma), pipeline.Pass(only_at_the_top)]
    monkeypatch.setattr("compiler.lowering.driver.PASSES", added)
    partition = split(models.unsupported)
    assert not partition.reasons
    [warning] = partition.warnings
    assert "only_at_the_top was not applied within cond" in warning


def test_a_users_pass_that_raises_at_a_node_of_a_body_has_failed(monkeypatch):
    def no_lgamma(program):
        program.rewrite(lambda _, node: 1 / 0, "aten.lgamma")

    added = [*pipeline.PASSES, pipeline.Pass(no_lgamma)]
    monkeypatch.setattr("compiler.lowering.driver.PASSES", added)
    with pytest.raises(PassFailed) as raised:
        split(models.unsupported)
    failure = raised.value.failure
    assert (failure.name, failure.node) == ("no_lgamma", "cond")
    assert failure.message.endswith("by zero (at lgamma, aten.lgamma.default, within cond)")


def test_advice_is_to_mend_what_a_branch_holds_and_not_to_drop_it():
    settings = Settings(min_block_size=1)
    lowering = LoadedModel(models.unsupported.path, settings).lowered(settings).lowering
    assert advise(lowering, settings).first.subject == "what blocks cond"


def test_both_branches_get_low_precision_unless_a_setting_names_them():
    def dtypes(**chosen):
        partition = split(models.branches, precision="fp16", **chosen)
        assert not partition.warnings
        return [nodes_of(partition)[name].value.dtype for name in ("relu", "cond_false_linear")]

    assert dtypes() == ["float16", "float16"]
    assert dtypes(fp32_nodes=["relu"]) == ["float32", "float16"]
    assert dtypes(fp32_nodes=["cond"]) == ["float32", "float32"]


def test_what_a_loop_carries_stays_in_fp32_but_for_its_products():
    """In fp16, 4000 + 0.5 is 4000, so a loop that counts so would never end."""
    model = models.counted_in_floats
    settings = Settings(precision="fp16", require_full_compilation=True)
    partition, module = compiled(model.path, settings)
    [loop] = [node for node in partition.snapshot.ops if node.bodies]
    own = [node for node in loop.bodies[1].ops if not node.is_inserted_cast]
    assert [node.short_op for node in own if node.value.dtype == "float16"] == ["linear"]
    assert module(rows(3), number(40.0))[0] == 40
    assert_matches(module, partition, model, *model.inputs)


def test_verify_leaves_out_made_up_inputs_on_which_a_loop_does_not_end(monkeypatch):
    def model(x):
        """It ends only from a whole number, which no made-up float is."""
        start = (x[0, 0] * 1, x + 1)
        return torch.while_loop(lambda n, _: n != 2, lambda n, y: (n + 1, y.sin()), start)

    monkeypatch.setattr(bounded, "MOST_TRIPS", 50)
    with session_of(model, rows(3) - 0.5, dynamic=[models.ROWS]) as session:
        verification = session.verify()
    assert verification.passed
    assert "A loop does not end within 50 trips." in verification.warnings[0]
