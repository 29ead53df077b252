"""What TensorRT's log says of a failure, and which GPUs its engines suit."""

import pytest
import torch

from compiler.convert.network import Network
from compiler.device.gpus import ANY_GPU, gpu_mismatch
from compiler.device.library import cause_in, load_library
from compiler.engine.builder import new_configuration


@pytest.fixture
def library():
    library = load_library()
    library.take_messages()
    return library


def test_the_cause_is_the_first_error_and_not_a_warning_before_it(library):
    library.logger.log(library.trt.ILogger.WARNING, "An input is unused.")
    library.logger.log(library.trt.ILogger.ERROR, "IBuilder::build: Error Code 2: No memory.")
    library.logger.log(library.trt.ILogger.ERROR, "Gave up.")
    assert library.take_cause() == "No memory"
    assert library.take_cause() == "TensorRT gave no cause"


def test_the_cause_holds_no_place_in_tensorrts_source():
    message = (
        "IBuilder::buildSerializedNetwork: Error Code 1: Myelin ([myelin_graph.h:1259: ~attach] "
        "MyelinCheckException: impl.cpp:294: CHECK(false) failed. Not supported "
        "In compileGraph at /_src/codeGenerator.cpp:1962)"
    )
    assert cause_in([message]) == "Myelin (Not supported)"


def test_a_failed_build_is_not_blamed_on_turning_tf32_off(library, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    net = Network(library)
    net.definition.mark_output(net.unary("TAN", net.input("x", torch.int8, (4,))).trt)
    assert not library.builder.build_serialized_network(net.definition, new_configuration(library))
    messages = library.take_messages()
    assert messages and not any("TF32" in message for message in messages)


@pytest.mark.parametrize(
    "built_for, capability, words",
    [
        (ANY_GPU, (7, 5), "8.0 or later, not Card (compute capability 7.5)"),
        (ANY_GPU, (8, 0), ""),
        (ANY_GPU, (12, 0), ""),
        ("Other (compute capability 7.5)", (7, 5), ""),
        ("Other (compute capability 8.6)", (8, 9), "was built for Other"),
    ],
)
def test_which_gpus_an_engine_suits(built_for, capability, words, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    mismatch = gpu_mismatch(built_for)
    assert words in mismatch and bool(mismatch) == bool(words)
