import math
import zipfile

import pytest

from compiler.settings.options import Settings
from tests import flow_models as models
from trtviz.bisection import bisect, write_reproducer
from trtviz.session.session import Session


def search(model, settings, **plan):
    with Session(model.path, settings, in_process=True) as session:
        result = bisect(session, repeats=1, **plan)
    assert result.fix_verified
    return result, [(culprit.name, culprit.op) for culprit in result.culprits]


@pytest.mark.parametrize(("effect", "fault"), [("convert", "convert"), ("build", "build")])
def test_a_fault_in_a_branch_is_named(planting, effect, fault):
    planting.plant(effect, "aten.sin.default", "sin")
    result, culprits = search(models.waves, Settings())
    assert (result.fault, culprits) == (fault, [("sin", "aten.sin.default")])


def test_a_wrong_node_in_a_branch_in_a_loop_is_the_only_culprit(planting):
    planting.plant("wrong", "aten.sin.default", "sin")
    result, culprits = search(models.waves, Settings(), find_all=True)
    assert culprits == [("sin", "aten.sin.default")]
    assert result.subgraph == ("map_impl",)


def test_an_anonymous_reproducer_holds_the_loop_and_no_paths(planting, tmp_path):
    planting.plant("wrong", "aten.sin.default", "sin")
    with Session(models.waves.path, in_process=True) as session:
        made = write_reproducer(session, bisect(session, repeats=1), tmp_path / "r", anonymous=True)
    assert made.reproduces
    assert b".py" not in zipfile.ZipFile(made.folder / "model.pt2").read(
        "archive/models/model.json"
    )


def test_an_overflow_in_a_branch_is_cured_there():
    settings = Settings(precision="fp16", max_output_threshold=math.inf)
    result, culprits = search(models.waves, settings)
    assert culprits == [("exp", "aten.exp.default")]
    assert result.engines_after == 1
