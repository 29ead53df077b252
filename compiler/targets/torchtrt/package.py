"""Importing Torch-TensorRT. Every patch to it, and every use of its insides, is in this module."""

import functools
import importlib.metadata
import importlib.util
import logging
import os
import sys
import warnings
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from io import StringIO
from typing import Any
from unittest import mock

import torch
from torch import fx

from compiler.base.errors import InputError, first_line

RTX_FOR_TORCH = {"2.11": "1.4", "2.13": "1.5", "2.14": "1.6"}
DISTRIBUTIONS = ("torch-tensorrt-rtx", "torch-tensorrt")
NAME = "trtviz_name"
"""The key in ``node.meta`` under which a node's name survives Torch-TensorRT's copying."""
GraphPass = Callable[[fx.GraphModule, Any], fx.GraphModule]


class TorchTensorRT:
    def __init__(self, package: Any) -> None:
        self.package, self._compiler = package, package.dynamo._compiler
        self.title = f"Torch-TensorRT {package.__version__}"
        self.registry = self._compiler.CONVERTERS

    def lower(
        self,
        program: Any,
        inputs: list[Any],
        options: dict[str, Any],
        wrap: Callable[[GraphPass, bool], GraphPass],
    ) -> tuple[fx.GraphModule, Any]:
        """Its own ``compile``, up to where it would partition: the lowered graph and its settings.

        ``wrap(its_pass, after_decomposition)`` gives what runs in the place of each pass.
        """
        lists = sys.modules["torch_tensorrt.dynamo.lowering.passes._aten_lowering_pass"]
        managers = lists.ATEN_PRE_LOWERING_PASSES, lists.ATEN_POST_LOWERING_PASSES
        with ExitStack() as stack:
            for late, manager in enumerate(managers):
                wrapped = [wrap(step, bool(late)) for step in manager.passes]
                stack.enter_context(mock.patch.object(manager, "passes", wrapped))
            stop = stack.enter_context(mock.patch.object(self._compiler, "compile_module"))
            stack.enter_context(_quiet())
            self.package.dynamo.compile(program, arg_inputs=inputs, **options)
        module, _, _, settings, *_ = stop.call_args.args
        return module, settings

    def split(
        self, module: fx.GraphModule, settings: Any, withheld: Container[str]
    ) -> tuple[fx.GraphModule, str]:
        """Its dry run's split module, and its error if it fails after partitioning."""
        made: list[fx.GraphModule] = []

        def keeping(partitioner: Any) -> Any:
            def run(*args: Any, **kwargs: Any) -> Any:
                result = partitioner(*args, **kwargs)
                made.append(result[0])
                return result

            return run

        with ExitStack() as stack:
            for name in ("fast_partition", "global_partition"):
                owner = self._compiler.partitioning
                stack.enter_context(mock.patch.object(owner, name, keeping(getattr(owner, name))))
            stack.enter_context(self._withholding(withheld))
            try:
                return self.compile_module(module, settings), ""
            except Exception as error:
                if not made:
                    raise
                return made[-1], first_line(error)

    def compile_module(self, module: fx.GraphModule, settings: Any) -> fx.GraphModule:
        with _quiet():
            return self._compiler.compile_module(module, [], {}, settings)

    def supports(self, node: fx.Node) -> bool:
        """As its partitioners ask. Call ``registry.set_compilation_settings`` first."""
        judges = sys.modules["torch_tensorrt.dynamo.partitioning._global_partitioner"]
        return judges.TorchTensorRTOperatorSupport().is_node_supported({}, node)

    def candidates(self, node: fx.Node) -> list[Any]:
        return [entry for table in self.registry.registries for entry in table.get(node.target, ())]

    def is_dynamic(self, node: fx.Node) -> bool:
        return sys.modules[type(self.registry).__module__].node_has_dynamic_shapes(node)

    def _withholding(self, names: Container[str]) -> Any:
        """It has no setting for single nodes, so its registry is made to disown them."""
        kind = type(self.registry)
        has = kind.__contains__

        def has_unless_withheld(registry: Any, key: Any) -> bool:
            return not (isinstance(key, fx.Node) and key.meta.get(NAME) in names) and has(
                registry, key
            )

        return mock.patch.object(kind, "__contains__", has_unless_withheld)


@functools.cache
def load_torchtrt() -> TorchTensorRT:
    _check_release()
    try:
        with _quiet():
            package = _import() if torch.cuda.is_available() else _import_without_gpu()
        logging.getLogger("torch_tensorrt").setLevel(logging.ERROR)
        return TorchTensorRT(package)
    except Exception as error:
        raise InputError(
            f"Torch-TensorRT cannot be imported ({first_line(error)}). {_remedy()}"
        ) from error


def _release(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _remedy() -> str:
    release = _release(torch.__version__)
    rtx = f" 'tensorrt-rtx=={RTX_FOR_TORCH[release]}.*'" if release in RTX_FOR_TORCH else ""
    return (
        f"For torch {release}, run: pip install --no-deps 'torch-tensorrt-rtx=={release}.*' && "
        f"pip install dllist psutil{rtx}"
    )


def _check_release() -> None:
    if importlib.util.find_spec("torch_tensorrt") is None:
        raise InputError(f"Torch-TensorRT is not installed. {_remedy()}")
    for name in DISTRIBUTIONS:
        for found in importlib.metadata.distributions(name=name):
            if _release(found.version) != _release(torch.__version__):
                problem = f"Torch-TensorRT {found.version} does not fit torch {torch.__version__}."
                raise InputError(f"{problem} {_remedy()}")


def _import() -> Any:
    return importlib.import_module("torch_tensorrt")


def _import_without_gpu() -> Any:
    """It asks CUDA a few questions even for a dry run. None of the answers affects a partition."""
    cuda: Any = torch.cuda
    cuda.get_device_capability = lambda *_, **__: (8, 9)
    cuda.current_device = lambda: 0
    cuda.mem_get_info = lambda *_, **__: (1, 1)
    vars(torch._C).setdefault("_CudaDeviceProperties", type("DeviceProperties", (), {}))
    exists = os.path.isfile
    # Its native library links to CUDA; without that file it takes its pure-Python route.
    with mock.patch("os.path.isfile", lambda path: exists(path) and "libtorchtrt" not in str(path)):
        package = _import()
    package.dynamo._compiler.to_torch_device = lambda _: torch.device("cpu")
    return package


@contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
        yield
