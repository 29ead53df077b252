"""Narrower ranges that get kernels of their own."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.export import Dim

import trtviz
from compiler.engine.builder import build_engine
from compiler.runtime.ports import Ports
from compiler.worker.checking.answers import known_answers
from compiler.worker.engines import emulated_engine
from compiler.worker.loaded_model import LoadedModel
from tests.support import export

SETTINGS = trtviz.Settings(
    min_block_size=1, shape_profiles=["input.0=1:1", "input.0=2:3:4, input.1=8:8"]
)


@pytest.fixture(scope="module")
def path():
    sizes = [{0: Dim("rows", min=1, max=16), 1: Dim("length", max=32)}]
    return export(nn.Linear(8, 8), torch.randn(6, 5, 8), dynamic=sizes)


def spec_of(path, settings):
    loaded = LoadedModel(path, settings)
    [block] = loaded.partition(settings).engines
    return loaded.engine_spec(settings, block.nodes, block.name)


def test_each_profile_is_built_and_verified(path):
    with trtviz.open(path, SETTINGS, in_process=True) as session:
        [engine], verification = session.build(), session.verify()
    assert engine.inputs[0].profile.split("; ") == [
        "min [1, 1, 8], opt [6, 5, 8], max [16, 32, 8]",
        "min [1, 1, 8], opt [1, 5, 8], max [1, 32, 8]",
        "min [2, 8, 8], opt [3, 8, 8], max [4, 8, 8]",
    ]
    assert verification.passed
    assert {"[1, 5, 8]", "[3, 8, 8]"} <= {str(list(c.shapes[0])) for c in verification.cases}
    assert (
        engine.bytes > build_engine(spec_of(path, SETTINGS.replace(shape_profiles=()))).plan.nbytes
    )


def test_a_profile_that_narrows_nothing_gives_the_same_engine(path):
    plain, same = (SETTINGS.replace(shape_profiles=given) for given in ((), "input.0=1:6:16"))
    assert spec_of(path, plain).key == spec_of(path, same).key != spec_of(path, SETTINGS).key


def test_a_fault_in_one_profiles_kernels_fails_the_check(path):
    spec = spec_of(path, SETTINGS)
    test, engine = known_answers(spec), emulated_engine(spec)
    assert not test.fault(engine)
    for rows in (6, 1, 3):
        assert test.fault(lambda x, rows=rows: [engine(x)[0] + (len(x) == rows)])


@pytest.mark.parametrize(
    ("profile", "said"),
    [
        ("input.0=1:8", r"leaves the range of input.0, which is 4 to 16.*range input.0=1:6:16"),
        ("input.7=4:4", "no dynamic size 'input.7'"),
        ("input.0=4:4,", "Cannot read the shape range"),
    ],
)
def test_a_bad_profile_is_refused(path, profile, said):
    with pytest.raises(trtviz.InputError, match=said):
        settings = trtviz.Settings(shape_ranges="input.0=4:16", shape_profiles=profile)
        trtviz.open(path, settings, in_process=True).ranges()


def test_a_call_takes_the_first_profile_that_fits():
    shapes = {1: [(1, 4)] * 3, 2: [(1, 4), (4, 4), (8, 4)]}
    values = {1: [[0], [0], [100]], 2: [[0], [0], [5]]}
    names = ["input0", "input1", "output0"]
    engine = SimpleNamespace(
        num_io_tensors=3,
        num_optimization_profiles=3,
        get_tensor_name=names.__getitem__,
        get_tensor_dtype=lambda name: SimpleNamespace(name="INT64"),
        get_tensor_location=lambda name: SimpleNamespace(name="HOST" * (name == "input1")),
        get_tensor_shape=lambda name: () if name == "input1" else (-1, 4),
        get_tensor_profile_shape=lambda name, profile: shapes[profile],
        get_tensor_profile_values=lambda profile, name: values[profile],
    )
    ports = Ports("engine", engine, torch.device("cpu"))
    for rows, size, profile in ((1, 50, 1), (1, 101, 0), (8, 5, 2), (8, 6, 0), (9, 5, 0)):
        given = ports.accepted([torch.zeros(rows, 4, dtype=torch.int64), size])
        assert ports.profile_for(given) == profile
