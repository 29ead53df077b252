"""Which module registers an op that this process does not know yet."""

import contextlib
import importlib
import importlib.util
import sys
from pathlib import Path

TORCH_MODULES = {
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "torch_nn": "torch.nn.modules.linear_cross_entropy",
}
"""Namespaces of torch's own, which it registers only when they are first used."""


def register_torch_ops(namespace: str) -> None:
    if namespace in TORCH_MODULES:
        with contextlib.suppress(ImportError):  # then the op is reported as unknown
            importlib.import_module(TORCH_MODULES[namespace])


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
