"""Which batches are verified, and that they leave the compilation alone."""

import gc
import sys
import types
from collections import UserDict

import pytest
import torch
from torch.export import Dim

from compiler.base.errors import CheckFailed, InputError
from compiler.engine import builder
from compiler.program import trial_sizes
from compiler.settings.file import write_settings
from compiler.settings.options import Settings
from tests.support import export, save
from tests.verifying.verifying_support import FP16, OVERFLOWING, normalize, opened, verified
from trtviz.bisection import bisect

TAME = torch.randn(4, 16, generator=torch.Generator().manual_seed(0))
LOUD = TAME * 2000


@pytest.fixture(scope="module")
def norm():
    return export(normalize, TAME)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ran(result):
    return [(case.inputs, case.passed) for case in result.cases]


def test_only_calibration_changes_the_model(norm):
    assert not verified(norm, inputs=LOUD, **FP16).passed
    assert verified(norm, inputs=LOUD, calibration=[TAME, LOUD, TAME], **FP16).passed


def test_every_batch_of_files_lists_and_folders_counts(norm, tmp_path):
    (tmp_path / "set").mkdir()
    torch.save(TAME, "set/10.pt")
    torch.save([TAME, (LOUD,)], "set/2.pt")
    torch.save(((TAME,), {}), "one.pt")
    result = verified(norm, inputs=["one.pt", "set"], **OVERFLOWING)
    assert ran(result) == [
        ("one.pt", True),
        ("set/2.pt[0]", True),
        ("set/2.pt[1]", False),
        ("set/10.pt", True),
    ]
    (output,) = result.outputs
    assert output.inputs == result.worst_case.inputs == "set/2.pt[1]"
    assert output.spread.median < 0.01 < output.spread.greatest
    assert ran(verified(norm, inputs=output.inputs, **OVERFLOWING)) == [("set/2.pt[1]", False)]


def test_no_batch_is_kept(norm):
    alive = []

    def count(step):
        if step.text.startswith("Running") and step.text.endswith(("/2.pt", "/8.pt")):
            alive.append(sum(type(x) is torch.Tensor for x in gc.get_objects()))

    with opened(norm, inputs=(TAME + shift for shift in range(9))) as session:
        assert len(session.verify(progress=count).cases) == 9
    assert alive[1] <= alive[0]


def test_a_tokenizers_output_loads_without_its_class(monkeypatch):
    class Model(torch.nn.Module):
        def forward(self, ids):
            return ids * 2

    name = "transformers.tokenization_utils_base"
    encoding = type("BatchEncoding", (UserDict,), {"__module__": name})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "transformers", types.ModuleType("transformers"))
        patch.setitem(sys.modules, name, types.SimpleNamespace(BatchEncoding=encoding))
        torch.save([encoding(ids=torch.arange(3), types=torch.zeros(3))] * 2, "tokens.pt")
    result = verified(export(Model(), torch.arange(3)), inputs="tokens.pt")
    assert ran(result) == [("tokens.pt[0]", True), ("tokens.pt[1]", True)]
    assert "also hold types" in result.warnings[0]


@pytest.mark.parametrize("setting", ["inputs", "calibration"])
def test_bad_sets_are_named(norm, tmp_path, setting):
    torch.save([TAME, TAME[:2]], "mixed.pt")
    (tmp_path / "empty").mkdir()
    for source, message in [
        ("mixed.pt", r"mixed.pt\[1\] do not fit"),
        ("mixed.pt[2]", "has no batch 2"),
        ("empty", "holds no .pt"),
        ("@random x=1", "no dynamic size 'x'"),
    ]:
        with pytest.raises(InputError, match=message):
            verified(norm, **{setting: source}, **FP16)
    with pytest.raises(InputError, match="gave no batch"):
        Settings(**{setting: iter([])})
    with pytest.raises(InputError, match="only as long as this process"):
        write_settings(Settings(**{setting: TAME}), "settings.toml")


def test_bisect_searches_on_the_batch_that_fails(norm):
    torch.save([TAME, LOUD, TAME], "set.pt")
    with opened(norm, inputs="set.pt", **OVERFLOWING) as session:
        result = bisect(session)
        assert (result.fault, result.failure.inputs) == ("accuracy", "set.pt[1]")
        assert session.verify(result.settings).passed


def test_the_ends_of_each_range_are_run():
    axes = {0: Dim("rows", min=1, max=8), 1: Dim("columns", min=2, max=400)}
    path = export(lambda x: (x * 200).sum(1), torch.rand(2, 3) + 1, dynamic=[axes])
    result = verified(path, **OVERFLOWING)
    assert [(case.shapes[0], case.passed) for case in result.cases] == [
        ((2, 3), True),
        ((1, 2), True),
        ((8, 2), True),
        ((2, 400), False),
        ((8, 400), False),
    ]


def test_made_up_sizes_keep_to_guards_and_the_budget(monkeypatch):
    monkeypatch.setattr(trial_sizes, "MAX_ELEMENTS_OF_A_VALUE", 1000)
    path = export(
        lambda x: x.sin().view(-1, 4), torch.rand(12), dynamic=[{0: 4 * Dim("n", max=9999)}]
    )
    result = verified(path)
    assert result.passed and max(case.shapes for case in result.cases) == ((1000,),)
    assert "args_0.0 only to 1000 of 39996" in result.warnings[0]


def test_many_sizes_that_are_equal_in_the_example_grow_together():
    example, axes = torch.rand(4, 5).unbind(), [{0: Dim.DYNAMIC}] * 4
    result = verified(export(lambda *parts: torch.cat(parts).sin(), *example, dynamic=axes))
    assert [set(case.shapes) for case in result.cases] == [{(5,)}, {(2,)}, {(64,)}]


def test_a_size_that_a_guard_ties_to_others_grows_too():
    axes = [{0: Dim.DYNAMIC}] * 3
    example = torch.rand(3), torch.rand(4), torch.rand(7)
    result = verified(export(lambda a, b, c: torch.cat([a, b]) * c, *example, dynamic=axes))
    assert result.passed
    assert all(max(case.shapes[place][0] for case in result.cases) > 50 for place in range(3))


@pytest.mark.parametrize(
    ("function", "word"), [(lambda x: x / x.norm(), "NaN"), (lambda x: x.sin(), "zeros")]
)
def test_an_example_that_shows_nothing_is_not_all_that_runs(function, word):
    result = verified(export(function, torch.zeros(4)))
    assert ran(result) == [("@example", True), ("@random", True)]
    assert word in result.warnings[0]


def test_inputs_are_made_up_for_a_slice_of_a_larger_tensor():
    class Model(torch.nn.Module):
        def forward(self, x):
            return x.sin()

    example, axes = torch.rand(3, 5)[:, :2], {1: Dim.DYNAMIC}
    program = torch.export.export(Model(), (example,), dynamic_shapes=[axes])
    program.example_inputs = None
    assert verified(save(program)).passed


def test_passing_needs_engines_that_build(monkeypatch):
    def refuse(spec, network, config):
        raise builder.BuildFailed("no tactic")

    monkeypatch.setattr(builder, "_build", refuse)
    with pytest.raises(CheckFailed, match="no tactic"):
        verified(export(lambda x: x.cos() * 7.25, TAME))
