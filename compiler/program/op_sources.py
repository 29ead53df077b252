"""Which module registers an op that this process does not know yet."""

import contextlib
import importlib
import importlib.util
import logging
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from compiler.base.errors import InputError, first_line
from compiler.program.private_ops import registered_op_names

TORCH_MODULES = {
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "torch_nn": "torch.nn.modules.linear_cross_entropy",
}
"""Namespaces of torch's own, which it registers only when they are first used."""


class Package(NamedTuple):
    distribution: str
    """Its name for pip."""
    module: str
    prefixes: tuple[str, ...]
    """What the names of its ops begin with."""


PACKAGES = (
    Package("torchvision", "torchvision", ("torchvision.",)),
    Package("torchao", "torchao.quantization", ("torchao.",)),
    Package(
        "nvidia-modelopt",
        "modelopt.torch.quantization",
        ("tensorrt.quantize_op.", "tensorrt.dynamic_block_quantize_op."),
    ),
    Package("transformers", "transformers.integrations.moe", ("transformers.",)),
)
"""All that is imported on a file's account. A file never supplies the name of a module."""

_BROUGHT_ALONG: dict[str, str] = {}
"""Each op that importing one of ``PACKAGES`` registered, with that package. Like ``torch.ops``, it
belongs to the process."""


class UnknownOp(InputError):
    """The graph names an op that this process has not registered."""


def register_torch_ops(namespace: str) -> None:
    if namespace in TORCH_MODULES:
        with contextlib.suppress(ImportError):  # then the op is reported as unknown
            importlib.import_module(TORCH_MODULES[namespace])


def package_of(op: str) -> Package | None:
    return next((package for package in PACKAGES if op.startswith(package.prefixes)), None)


def register_package_ops(op: str) -> bool:
    """Import the listed package that ``op`` belongs to. Returns whether that was still to do."""
    package = package_of(op)
    if package is None or sys.modules.get(package.module):
        return False
    known = registered_op_names()
    try:
        with _quietly():
            importlib.import_module(package.module)
    except Exception as error:  # one built for another torch raises errors of every kind
        raise _unusable(op, package, error) from error
    finally:
        _BROUGHT_ALONG.update(dict.fromkeys(registered_op_names() - known, package.distribution))
    return True


def brought_along_by(op: str) -> str:
    """The listed package that registered an op outside its own, as torchvision does ``image``."""
    return "" if package_of(op) else _BROUGHT_ALONG.get(".".join(op.split(".")[:2]), "")


def unregistered(op: str) -> UnknownOp:
    """The error for an op that is not torch's own, and that nothing has registered."""
    if package := package_of(op):
        return UnknownOp(
            f"The model uses the op {op}, which importing {package.module} does not register. "
            f"Install the {package.distribution} that exported the model, or pass --import MODULE, "
            "naming the module that defines the op."
        )
    module = likely_module(op)
    return UnknownOp(
        f"The model uses the op {op}, which is not registered. Pass --import MODULE, naming the "
        "module or .py file that defines it." + (module and f" Try: --import {module}")
    )


def _unusable(op: str, package: Package, error: Exception) -> UnknownOp:
    name = package.distribution
    if isinstance(error, ModuleNotFoundError) and error.name == package.module.split(".")[0]:
        problem = f"which is not installed. Run: pip install {name}"
    else:
        problem = (
            f"which cannot be imported ({first_line(error)}). Install a release of {name} that "
            "suits this torch."
        )
    return UnknownOp(f"The model uses the op {op} of {name}, {problem}")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """These packages warn of kernels and versions that registering an op does not need."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)


def likely_module(op: str) -> str:
    """A module that spells the op out, in the installed package named like its namespace.

    The name comes from a file that may be a stranger's, so source is read and nothing is imported.
    """
    namespace, name, *_ = [*op.split("."), ""]
    if not namespace.isidentifier() or namespace in sys.stdlib_module_names:
        return ""
    spelling = f"{namespace}::{name}".encode(errors="replace")
    with contextlib.suppress(ValueError, OSError):
        spec = importlib.util.find_spec(namespace)
        for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
            for path in sorted(folder.rglob("*.py")):
                if spelling in path.read_bytes():
                    parts = path.relative_to(folder).with_suffix("").parts
                    return ".".join([namespace, *parts]).removesuffix(".__init__")
    return ""
