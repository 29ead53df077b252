"""The emulator, on networks defined directly with TensorRT."""

from typing import Any

import pytest
import torch

from compiler.device.layers import layer_attributes, layer_kind, typed_layers
from compiler.runtime.emulator import EmulatorError
from tests.runtime.emulator_cases import ERRORS, GRID, LINE, RESULTS, ROW, Case, case
from tests.runtime.emulator_network import Network, trt


def add(network: Network, row: Case) -> Any:
    return network.add(row.kind, *row.arguments, **row.settings)


@pytest.mark.parametrize("row", RESULTS, ids=lambda row: row.kind)
def test_layer(row: Case) -> None:
    network = Network()
    expected = row.expected if isinstance(row.expected, tuple) else (row.expected,)
    results = network.run(add(network, row))
    torch.testing.assert_close(results, [torch.as_tensor(each) for each in expected])


@pytest.mark.parametrize("row", ERRORS, ids=lambda row: f"{row.kind}: {row.expected}")
def test_error_names_the_layer_its_origin_and_the_cause(row: Case) -> None:
    network = Network()
    layer = add(network, row)
    layer.metadata = "add_7"
    with pytest.raises(EmulatorError, match=rf"\(add_7\): .*{row.expected}") as raised:
        network.run(layer)
    assert layer.name in str(raised.value)


@pytest.mark.parametrize(
    ("operation", "kind"),
    [(each, "unary") for each in trt.UnaryOperation.__members__.values() if each.name != "NOT"]
    + [(each, "activation") for each in trt.ActivationType.__members__.values()],
)
def test_every_pointwise_operation_runs_in_fp16(operation: Any, kind: str) -> None:
    network = Network()
    assert network.run(network.add(kind, ROW.half(), operation))[0].shape == ROW.shape


def test_layers_that_no_output_needs_are_skipped() -> None:
    network = Network()
    network.add("slice", ROW, (9,), (9,), (1,))
    assert network.run(network.add("identity", ROW))[0].equal(ROW)


def test_a_layer_can_read_a_later_one() -> None:
    network = Network()
    reshape = network.add("shuffle", GRID)
    reshape.set_input(1, network.add("shape", GRID.T).get_output(0))
    assert network.run(reshape)[0].tolist() == [[1, 2], [3, 4], [5, 6]]


def test_outputs_do_not_alias_inputs() -> None:
    network = Network()
    assert network.run(network.add("identity", ROW))[0].data_ptr() != ROW.data_ptr()


@pytest.mark.parametrize(
    ("inputs", "cause"), [([], "takes 1 inputs"), ([ROW.half()], "float16"), ([GRID], "shape")]
)
def test_inputs_are_checked(inputs: list[torch.Tensor], cause: str) -> None:
    network = Network()
    layer = network.add("identity", ROW)
    network.inputs = inputs
    with pytest.raises(EmulatorError, match=cause):
        network.run(layer)


@pytest.mark.parametrize(
    "row",
    [
        case({"first_transpose": (1, 0)}, "shuffle", GRID, first_transpose=(1, 0)),
        case({"zero_is_placeholder": True}, "shuffle", GRID, input_1=torch.tensor([6])),
        case({"type": "ELU", "alpha": 1.0}, "activation", ROW, trt.ActivationType.ELU),
        case(
            {"mode": "STRICT_BOUNDS", "start": (0,), "stride": (1,)},
            "slice",
            *(ROW, (0,), (1,), (1,)),
            input_2=torch.tensor([2]),
        ),
    ],
    ids=lambda row: row.kind,
)
def test_layer_attributes(row: Case) -> None:
    network = Network()
    add(network, row)
    assert layer_attributes(typed_layers(trt, network.definition)[-1]) == row.expected


def test_every_layer_reads_back_as_plain_data() -> None:
    network = Network()
    for row in RESULTS:
        add(network, row)
    for layer in typed_layers(trt, network.definition):
        assert type(layer) is not trt.ILayer
        for value in layer_attributes(layer).values():
            assert isinstance(value, int | float | str | tuple)


def test_layer_kind_sees_past_the_pooling_type() -> None:
    layer = Network().add("pooling_nd", LINE, trt.PoolingType.MAX, (1, 2))
    assert (layer_kind(layer), layer_attributes(layer)["type"]) == ("POOLING", "MAX")
