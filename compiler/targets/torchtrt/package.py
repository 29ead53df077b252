"""Importing Torch-TensorRT. Every patch to it, and every use of its insides, is in this module."""

import functools
import importlib.metadata
import importlib.util
import logging
import os
import sys
import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from io import StringIO
from itertools import islice
from typing import Any
from unittest import mock

import torch
from torch import fx

from compiler.base.errors import InputError, first_line

RTX_FOR_TORCH = {"2.11": "1.4", "2.12": "1.4", "2.13": "1.5", "2.14": "1.6"}
DISTRIBUTIONS = ("torch-tensorrt-rtx", "torch-tensorrt")
NAME = "trtviz_name"
"""The key in ``node.meta`` under which a node's name survives Torch-TensorRT's copying."""
GraphPass = Callable[[fx.GraphModule, Any], fx.GraphModule]


class _Lowered(Exception):
    """Leaves its ``compile`` once the graph is lowered."""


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
        reached: list[tuple[fx.GraphModule, Any]] = []

        def stop(
            module: fx.GraphModule, _: Any, __: Any, settings: Any, *rest: Any, **more: Any
        ) -> None:
            reached.append((module, settings))
            raise _Lowered  # what follows in ``compile`` checks engines, and there are none

        with ExitStack() as stack, suppress(_Lowered):
            for late, manager in enumerate(_pass_managers()):
                wrapped = [wrap(step, bool(late)) for step in manager.passes]
                stack.enter_context(mock.patch.object(manager, "passes", wrapped))
            stack.enter_context(mock.patch.object(self._compiler, "compile_module", stop))
            stack.enter_context(_quiet())
            # It refuses a string, and has no need of one: export has built it into the graph.
            given = [None if isinstance(value, str) else value for value in inputs]
            self.package.dynamo.compile(program, arg_inputs=given, **options)
        return reached[0]

    @contextmanager
    def dry_runs(self) -> Iterator[dict[str, dict[str, Sequence[int]]]]:
        """Within this its ``compile`` builds nothing, and a change to its passes does not last.

        It gives the range of shapes that each dynamic input of an engine would be built for.
        """
        shapes: dict[str, dict[str, Sequence[int]]] = {}
        dry = functools.partial(self.package.dynamo.compile, dryrun=True)
        partitioning = self._compiler.partitioning
        make_inputs = partitioning.construct_submodule_inputs

        def note_inputs(*args: Any, **kwargs: Any) -> Any:
            made = make_inputs(*args, **kwargs)
            shapes.update({each.name: each.shape for each in made if isinstance(each.shape, dict)})
            return made

        with ExitStack() as stack:
            for manager in _pass_managers():
                stack.enter_context(mock.patch.object(manager, "passes", list(manager.passes)))
            stack.enter_context(mock.patch.object(self.package.dynamo, "compile", dry))
            stack.enter_context(
                mock.patch.object(partitioning, "construct_submodule_inputs", note_inputs)
            )
            stack.enter_context(_quiet())
            yield shapes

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


def lifted_buffer(node: fx.Node) -> str:
    """From 2.14 on, a buffer that the model writes becomes an input. This gives its path."""
    return node.meta.get("_lifted_buffer", "") if node.op == "placeholder" else ""


def appended_writes(module: fx.GraphModule) -> list[str]:
    """The buffers whose new values follow the model's results. Engines write others in place."""
    return module.meta.get("_copyback_mutation_buffers", [])


def _pass_managers() -> tuple[Any, Any]:
    """Those that run before its decompositions, and after."""
    lists = sys.modules["torch_tensorrt.dynamo.lowering.passes._aten_lowering_pass"]
    return lists.ATEN_PRE_LOWERING_PASSES, lists.ATEN_POST_LOWERING_PASSES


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
        # One that is earlier on the path, as after ``pip install --target``, hides the others.
        for found in islice(importlib.metadata.distributions(name=name), 1):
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
