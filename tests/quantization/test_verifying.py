"""A level that tips is rounding. A wrong scale is a fault, and bisecting finds it."""

import pytest
import torch
from torch import nn, randn

from compiler.convert import registry
from compiler.convert.families import quantization
from compiler.program.compare import TOLERANCES
from compiler.program.quantized_ops import DEQUANTIZE, QUANTIZE
from compiler.program.tipped_levels import Rounded, follow_levels
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.checking.answers import known_answers
from compiler.worker.engines import emulated_engine
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.examiner import Examiner
from compiler.worker.verifying.review import Review
from compiler.worker.verifying.tie_breaker import TieBreaker
from tests.quantization.quantized_models import Calibrated, deep_network, with_torchao
from tests.support import export
from trtviz.bisection import bisect
from trtviz.session.session import Session


@pytest.fixture(scope="module", params=["int8", "fp8"])
def deep(request):
    torch.manual_seed(0)
    model = deep_network(bits=6) if request.param == "int8" else deep_network(exponent_bits=4)
    return export(model, randn(32, 64))


def opened(path, **settings):
    return Session(path, Settings(min_block_size=1, **settings), in_process=True)


def plant(monkeypatch, factor, ops, where):
    """Wrong scales for these ops, in the nodes whose names hold ``where``."""
    monkeypatch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))
    for op in ops:
        right = getattr(quantization, op.__name__.partition(".")[0])

        def wrong(net, x, scale, *rest, product, right=right):
            if net.node_name in where:
                scale = net.constant(scale.constant * factor)
            return right(net, x, scale, *rest, product=product)

        registry.converter(op)(wrong)


def test_tipped_levels_pass(deep):
    with opened(deep, precision="fp16") as session:
        [output] = session.verify().outputs
        assert output.passed and output.cause == "ties"
        assert not bisect(session).fault


def test_tipped_zero_points_pass():
    layers = nn.Sequential(*(nn.Linear(32, 32) for _ in range(3)))
    model = with_torchao(
        layers,
        lambda ao: ao.Int8DynamicActivationInt8WeightConfig(
            act_mapping_type=ao.MappingType.ASYMMETRIC
        ),
    )
    with opened(export(model, randn(256, 32)), precision="fp16", rtol=4e-3, atol=2e-3) as session:
        [output] = session.verify().outputs
        assert output.passed and output.cause == "ties"


@pytest.mark.parametrize(("precision", "factor"), [("fp32", 1.01), ("fp16", 1.1)])
@pytest.mark.parametrize(
    ("ops", "where"),
    [
        ([QUANTIZE], {"quantize_op_2_quantize"}),
        ([DEQUANTIZE], {"quantize_op_7"}),
        ([QUANTIZE, DEQUANTIZE], {"quantize_op_6_quantize", "quantize_op_6"}),
    ],
    ids=["quantize", "weights", "both"],
)
def test_a_wrong_scale_fails(deep, monkeypatch, precision, factor, ops, where):
    plant(monkeypatch, factor, ops, where)
    with opened(deep, precision=precision) as session:
        assert not session.verify().passed


@pytest.mark.parametrize(("factor", "passes"), [(1.0, True), (1.2, False)])
def test_a_build_that_tips_other_levels_than_the_one_that_shows_them(deep, factor, passes):
    """As on a GPU. Here the two builds differ in which nodes are in fp16."""
    other = Settings(precision="fp16", runner="emulator")
    settings = other.replace(fp32_nodes=("layer_norm_1",))
    model = LoadedModel(deep, settings)
    module = assemble(model, model.partition(settings), "emulator")
    examiner = Examiner(model, other, module, TOLERANCES["float16"])
    inputs = model.tested_batch(settings).values
    (expected, _), (actual, _) = examiner.expected(inputs), examiner.actual(inputs)
    actual.results[0] *= factor
    review = Review(examiner.judge, examiner.exported, model.exported.snapshot, inputs)
    assert not examiner.compare(expected, actual)[0].passed
    [output] = review.compare(expected, actual, TieBreaker(model, other, "emulator"))
    assert output.passed == passes


def test_bisecting_names_a_wrong_scale_among_tipped_levels(deep, monkeypatch):
    plant(monkeypatch, 1.1, [DEQUANTIZE], {"quantize_op_7"})
    with opened(deep, precision="fp16") as session:
        found = bisect(session)
    assert [culprit.name for culprit in found.culprits] == ["quantize_op_7"] and found.fix_verified


def test_only_a_level_near_its_edge_is_followed():
    x, own = torch.tensor([0.4999, 0.3, 2.5001, 7.0]), torch.tensor([0, 0, 3, 7])
    theirs = Rounded(torch.tensor([1, 1, 2, 8]))
    assert follow_levels(lambda x: x.round().long(), x, own, theirs, TOLERANCES["float32"])
    assert own.tolist() == [1, 0, 2, 7]


def test_passes_are_not_blamed_for_tipped_levels():
    """The inputs lie halfway between levels, where the last digit of a scale decides."""
    x = (torch.arange(-120, 120).view(-1, 8) + 0.5) * 0.37 / 127
    layer = nn.Linear(8, 8)
    layer.weight.data *= 100
    with opened(export(Calibrated(layer, largest_input=0.37), x), validate_passes=True) as session:
        assert all(stage.valid for stage in session.lowering().stages[1:])


def test_an_engine_passes_its_known_answers(deep):
    settings = Settings(precision="fp16")
    model = LoadedModel(deep, settings)
    [block] = model.partition(settings).engines
    spec = model.engine_spec(settings, block.nodes, block.name)
    test, engine = known_answers(spec), emulated_engine(spec)
    assert not test.missing and not test.fault(engine)
