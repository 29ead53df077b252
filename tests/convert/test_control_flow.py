import re

import pytest
import torch

from compiler.base.errors import CheckFailed
from compiler.device.kernels import branches_on_data
from compiler.engine.builder import build_engine
from compiler.engine.network_view import network_snapshot
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from tests import flow_models as models
from tests.flow_models import number, rows
from tests.support import assert_matches, check_converts, compiled, layer_kinds, sole_source

WHOLE = Settings(require_full_compilation=True)
CASES = {
    "branches": [(rows(1),), (-rows(7),)],
    "nested": [(rows(1), number(0)), (rows(7), number(3))],
    "walk": [(rows(5), number(0)), (rows(5), number(5))],
    "mapped": [],
    "checked_branch": [(torch.tensor([1, 2, 3]), number(False)), (torch.tensor([3]), number(True))],
    "flagged": [(rows(3) * 100,)],
}
emulated_checks = pytest.mark.skipif(
    torch.cuda.is_available(), reason="a failed check ends a GPU's context"
)


def spec_of(model, settings=WHOLE):
    loaded = LoadedModel(model.path, settings)
    [block] = loaded.partition(settings).engines
    return loaded.engine_spec(settings, block.nodes, block.name)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", CASES)
def test_one_engine_that_builds_and_matches(name, precision):
    model, settings = getattr(models, name), WHOLE.replace(precision=precision)
    plan = bytes(build_engine(spec_of(model, settings)).plan)
    assert not re.search(rb'src="(true|false)b"', plan), "TensorRT cannot load such a constant"
    partition, module = compiled(model.path, settings)
    for inputs in (model.inputs, *CASES[name]):
        assert_matches(module, partition, model, *inputs)


def test_a_branch_of_dynamic_size_is_no_conditional():
    """TensorRT would take the result's size from the last call that took the other branch."""

    def function(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) + 1

    others = [(-rows(3),), (rows(20),), (-rows(1),), (rows(3),), (-rows(9),)]
    check_converts(function, rows(3), dynamic=[models.ROWS], also=others)
    layers = network_snapshot(sole_source(function, rows(3), dynamic=[models.ROWS])).nodes
    assert "trt.condition" not in {layer.op for layer in layers}
    assert "CONDITION" in layer_kinds(function, rows(3))


def test_in_pytorch_they_give_the_same():
    settings = Settings(exclude_ops=["while_loop"], validate_passes=True)
    partition, module = compiled(models.nested.path, settings)
    assert not partition.warnings
    for inputs in CASES["nested"]:
        assert_matches(module, partition, models.nested, *inputs)


@emulated_checks
@pytest.mark.parametrize(("ids", "said"), [([0, 9], "out of range"), ([1] * 7, "assertion failed")])
def test_a_check_counts_only_in_the_branch_that_is_taken(ids, said):
    partition, module = compiled(models.checked_branch.path, WHOLE)
    assert_matches(module, partition, models.checked_branch, torch.tensor(ids), number(False))
    assert_matches(module, partition, models.checked_branch, torch.tensor([4, 0]), number(True))
    with pytest.raises(CheckFailed, match=said):
        module(torch.tensor(ids), number(True))


@emulated_checks
@pytest.mark.parametrize("trips", [6, -1])
def test_a_check_that_fails_in_a_later_trip_ends_the_loop(trips):
    _, module = compiled(models.walk.path, WHOLE)
    with pytest.raises(CheckFailed, match="as it does in PyTorch"):
        module(rows(5), number(trips))


def test_an_fp16_reduction_as_a_row_builds():
    build_engine(spec_of(models.reduced_rows))


def test_a_wrong_kernel_in_a_loop_is_mended():
    assert "a dropped bias in linear" in build_engine(spec_of(models.mapped)).log[0]


def test_only_an_engine_that_branches_on_data_is_kept_from_cuda_graphs():
    straight = sole_source(lambda x: (x @ x.T).softmax(0), rows(3), dynamic=[models.ROWS])
    specs = [spec_of(models.branches), spec_of(models.walk), spec_of(models.mapped), straight]
    found = [branches_on_data(build_engine(spec).plan) for spec in specs]
    assert found == [True, True, False, False]


def test_the_key_follows_what_is_in_the_bodies():
    changes = [{}, {"barriers": ["relu"]}, {"skip_passes": ["slice_assignment"]}]
    keys = {spec_of(models.branches, WHOLE.replace(**change)).key for change in changes}
    assert len(keys) == len(changes)


def test_the_network_shows_a_loop_with_no_cycle():
    seen, layers = set(), network_snapshot(spec_of(models.mapped)).nodes
    for layer in layers:
        assert seen.issuperset(layer.inputs)
        seen.add(layer.name)
    [counter] = [layer for layer in layers if layer.op == "trt.recurrence"]
    assert dict(counter.kwargs)["next"] in seen
    assert any(layer.origin.module == "wide" for layer in layers)
