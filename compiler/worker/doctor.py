"""What ``trtviz doctor`` finds out by really trying it. Each check is a line of JSON on stdout."""

import json
import sys
from collections.abc import Iterator
from typing import Any

from compiler.base.errors import TrtvizError, first_line
from compiler.protocol.results import CHECK_MARK, Check

INSTALL_TORCH = "pip install 'torch>=2.11,<2.15'"


def main() -> None:
    for check in _checks(sys.argv[1]):
        print(f"\n{CHECK_MARK}{json.dumps(check)}", flush=True)


def _checks(choice: str) -> Iterator[Check]:
    try:
        import torch
    except Exception as error:
        yield Check("torch", False, first_line(error), INSTALL_TORCH)
        return
    supported = (2, 11) <= tuple(map(int, torch.__version__.split(".")[:2])) <= (2, 14)
    yield Check("torch", supported, str(torch.__version__), "" if supported else INSTALL_TORCH)
    yield from _engine_checks(choice)


def _engine_checks(choice: str) -> Iterator[Check]:
    from compiler.device.library import INSTALL, load_library

    try:
        library = load_library(choice)
    except TrtvizError as error:
        cause, _, remedy = str(error).partition(" Run: ")
        yield Check(
            "TensorRT", False, f"{cause} Support is unchecked, and nothing can be built.", remedy
        )
        return
    yield Check("TensorRT", True, library.title)
    try:
        plan = _tiny_engine(library)
    except Exception as error:
        yield Check("building", False, first_line(error), INSTALL["tensorrt-rtx"])
        return
    yield Check("building", True, "a small engine was built")
    yield _run_check(library, plan)


def _tiny_engine(library: Any) -> Any:
    import torch

    from compiler.convert.network import Network
    from compiler.engine.builder import BuildFailed, new_configuration

    network = Network(library)
    result = (network.input("input0", torch.float32, (4,)) + 1.0).trt
    result.name = "output0"
    network.definition.mark_output(result)
    plan = library.builder.build_serialized_network(network.definition, new_configuration(library))
    if plan is None:
        raise BuildFailed(library.take_cause())
    return memoryview(plan)


def _run_check(library: Any, plan: Any) -> Check:
    import torch

    from compiler.device.gpus import gpu_problem, target_gpu
    from compiler.device.library import INSTALL
    from compiler.graph.values import Value
    from compiler.runtime.gpu import GpuEngine

    if problem := gpu_problem():
        return Check(
            "GPU",
            False,
            "none in use: verify and bisect use the emulator, and profile cannot run",
            problem,
        )
    try:
        [result] = GpuEngine("A small engine", library, plan, [Value("tensor")])(
            torch.ones(4).cuda()
        )
        if result.tolist() != [2.0] * 4:
            raise ArithmeticError(f"1 + 1 gave {result.tolist()}")
    except Exception as error:
        return Check("GPU", False, f"{target_gpu()}: {first_line(error)}", INSTALL[library.name])
    return Check("GPU", True, f"{target_gpu()}: a small engine ran")
