"""torch's own serialisation of an exported graph, without its weights. It has no public form."""

import copy
import io
import zipfile
from collections import namedtuple
from typing import Any

import torch
from torch.export import ExportedProgram

from compiler.program.private import _needed


def members_without_tensors(program: ExportedProgram) -> dict[str, bytes]:
    """The members of the program's .pt2, as if its weights and example inputs were empty."""
    with _needed("the writer of .pt2 archives"):
        from torch.export.pt2_archive._package import package_pt2

        hollow, saved = copy.copy(program), io.BytesIO()
        hollow._state_dict = {path: _hollow(held) for path, held in program.state_dict.items()}
        hollow._constants = {path: _hollow(held) for path, held in program.constants.items()}
        hollow._example_inputs = None
        for spec in program.call_spec:
            _name_tuples(spec)
    package_pt2(saved, exported_programs={"model": hollow})
    with zipfile.ZipFile(saved) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def tensor_record(tensor: torch.Tensor) -> dict[str, Any]:
    """A tensor's dtype, sizes, strides and device, as an archive's index of weights has them."""
    with _needed("the export schema"):
        from torch._export.serde.serialize import _dataclass_to_dict, serialize_tensor_meta

    return _dataclass_to_dict(serialize_tensor_meta(tensor))


def is_fake(tensor: torch.Tensor) -> bool:
    with _needed("fake tensors"):
        from torch._subclasses.fake_tensor import FakeTensor

    return isinstance(tensor, FakeTensor)


def _name_tuples(spec: Any) -> None:
    """Export takes any named tuple, but torch writes only those that it has a name for."""
    from torch.utils._pytree import SUPPORTED_SERIALIZED_TYPES, _register_namedtuple

    if spec.type is namedtuple and (kind := spec.context) not in SUPPORTED_SERIALIZED_TYPES:
        _register_namedtuple(kind, serialized_type_name=f"{kind.__qualname__}_{id(kind):x}")
    for child in spec.children():
        _name_tuples(child)


def _hollow(held: Any) -> Any:
    """torch checks that each weight is there, and is a parameter if the signature says so."""
    if isinstance(held, torch.nn.Parameter):
        return torch.nn.Parameter(torch.zeros(1, device="cpu"))
    return torch.zeros(1, device="cpu") if isinstance(held, torch.Tensor) else held
