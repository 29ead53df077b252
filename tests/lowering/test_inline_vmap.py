import json
import zipfile

import pytest
import torch
from torch import randn, vmap
from torch._higher_order_ops.associative_scan import associative_scan, associative_scan_op
from torch.export import Dim

from compiler.base.errors import InputError
from compiler.lowering.passes.inline_vmap import batching
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from tests.support import (
    Function,
    assert_matches,
    check_converts,
    compiled,
    export,
    save,
    unless_torch_is_old,
)
from trtviz.session.session import Session

saves_vmap = unless_torch_is_old("cannot save a vmap")

ROWS = {0: Dim("rows", min=1, max=20)}


def written(a):
    b = a.clone()
    b[0] = b[1] * 2
    return b.add_(1)


def many_forms(x, y):
    distances = vmap(vmap(lambda a, b: (a - b).abs().sum(), (None, 0)), (0, None))(x, y)
    columns = vmap(lambda column: column.cumsum(0) / column.shape[0], in_dims=1)(x)
    unmapped = vmap(lambda a: (a.max(0)[1], y * 2, y + 1), out_dims=(0, 0, None))(x)
    return distances, columns, unmapped, vmap(torch.dot)(x, x.tanh()), vmap(written)(x)


@saves_vmap
def test_mapped_functions_are_one_engine():
    y = randn(2, 4)
    others = [(randn(1, 4), y), (randn(7, 4), y)]
    check_converts(many_forms, randn(3, 4), y, dynamic=[ROWS, None], also=others)


@saves_vmap
def test_unlowered_they_run_in_pytorch_and_an_op_with_no_rule_becomes_a_loop(monkeypatch):
    def model(x):
        return vmap(lambda a: a.outer(a).softmax(0), in_dims=1)(x)

    x = randn(3, 4)
    path = export(model, x)
    monkeypatch.setattr(batching, "MAX_STEPS", 0)
    for skipped, ops, engines in [(["inline_vmap"], "vmap", 0), ([], "map_impl", 1)]:
        partition, module = compiled(path, Settings(skip_passes=skipped, min_block_size=1))
        assert [node.short_op for node in partition.snapshot.ops if node.bodies] == [ops]
        assert len(partition.engines) == engines
        assert_matches(module, partition, model, x)


@saves_vmap
def test_within_a_branch_where_export_drops_some_marks():
    def twice(t):
        return vmap(vmap(torch.mul))(t, t).sum(1) + vmap(torch.dot)(t, t)

    x = randn(3, 4).abs()
    path = export(lambda x: torch.cond(x.sum() > 0, twice, lambda t: t.sum(1), (x,)), x)
    partition, module = compiled(path, Settings(require_full_compilation=True))
    assert_matches(module, partition, twice, x)


@saves_vmap
def test_other_out_dims_which_only_a_strict_export_takes():
    model, x = Function(vmap(lambda a: a.cumsum(0) * 2, 2, 1)), randn(3, 4, 5)
    path = save(torch.export.export(model, (x,), strict=True))
    with Session(path, Settings(require_full_compilation=True), in_process=True) as session:
        assert not session.partition().warnings
        assert session.verify().passed
    assert_matches(*reversed(compiled(path, Settings(min_block_size=1))), model, x)


@saves_vmap
def test_marks_that_do_not_pair_up_are_damage(tmp_path):
    source, damaged = export(vmap(torch.sin), randn(3)), tmp_path / "damaged.pt2"
    with zipfile.ZipFile(source) as given, zipfile.ZipFile(damaged, "w") as made:
        for name in given.namelist():
            content = given.read(name)
            if name.endswith("models/model.json"):
                document = json.loads(content)
                document["graph_module"]["graph"]["nodes"].pop()
                content = json.dumps(document)
            made.writestr(name, content)
    with pytest.raises(InputError, match="malformed"):
        LoadedModel(damaged, Settings())


def recurrence(gates, terms):
    """``state = gate * state + term``, which does not commute."""
    states = [terms[0]]
    for gate, term in zip(gates[1:], terms[1:]):
        states.append(gate * states[-1] + term)
    return torch.stack(states)


def combine(gate, term, next_gate, next_term):
    return [gate * next_gate, next_gate * term + next_term]


def generic_scan(*pair):
    return associative_scan(lambda a, b: tuple(combine(*a, *b)), pair, 0, combine_mode="generic")[1]


def pointwise_scan(*pair):
    """What ``associative_scan`` exports on a GPU. It refuses this mode on a CPU."""
    return associative_scan_op(combine, list(pair), ())[1]


@pytest.mark.parametrize(
    ("model", "dynamic", "lengths"),
    [
        pytest.param(generic_scan, None, [5], marks=saves_vmap),
        (pointwise_scan, None, [5]),
        (pointwise_scan, ROWS, [1, 8, 9]),
    ],
)
def test_associative_scans(model, dynamic, lengths):
    path = export(model, randn(5, 3), randn(5, 3), dynamic=dynamic and [dynamic] * 2)
    settings = Settings(require_full_compilation=True, validate_passes=True)
    partition, module = compiled(path, settings)
    assert not partition.warnings
    for length in lengths:
        assert_matches(module, partition, recurrence, randn(length, 3), randn(length, 3))
