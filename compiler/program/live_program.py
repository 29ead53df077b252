"""An ``ExportedProgram`` as an archive whose weights stay where they are, in the caller's model."""

import io
import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from compiler.base.cache import digest
from compiler.base.errors import InputError, first_line
from compiler.program import live_tensors
from compiler.program.live_content import LiveContent, contents_of
from compiler.program.modes import compiling_modes
from compiler.program.private import tree_functions
from compiler.program.private_dims import dim_names
from compiler.program.private_serializing import members_without_tensors, tensor_record
from compiler.program.shared_weights import ADDRESSES, addresses_of
from compiler.pt2.dim_names import DIM_NAMES
from compiler.pt2.exported import collector_paused
from compiler.pt2.memory_archive import (
    SAMPLE_INPUTS,
    WEIGHT_FOLDERS,
    Contents,
    MemoryArchive,
    index_of,
)

Tensors = Mapping[str, torch.Tensor]
MEMBER_PREFIXES = {"weights": "weight_", "constants": "tensor_"}
"""torch tells a tensor from other constants by the name of its member."""


class LiveProgram:
    """The graph and the example inputs are taken once. The weights are followed as they change."""

    def __init__(
        self, program: ExportedProgram, name: str, newer: Callable[[], Tensors] = dict
    ) -> None:
        """``newer`` gives, by their paths, tensors that may have replaced the program's own."""
        self.path, self._newer = Path(name), newer
        self._members = _fixed_members(program)
        self._folders = {
            folder: {path: x for path, x in held.items() if isinstance(x, torch.Tensor)}
            for folder, held in zip(WEIGHT_FOLDERS, (program.state_dict, program.constants))
        }
        self._types = {path: _type(x) for path, x in self._tensors().items()}
        self._digests: dict[str, str] = {}
        self._archive: MemoryArchive | None = None

    def archive(self) -> MemoryArchive:
        """The model as it is now. It is the same object for as long as no weight changes."""
        with compiling_modes():
            tensors = self._tensors()
            self._check_types(tensors)
            contents = contents_of(filter(_is_raw, tensors.values()))
            digests = {path: _digest(x, contents.get(id(x))) for path, x in tensors.items()}
            if self._archive is None or digests != self._digests or not self._archive.is_intact():
                self._archive = self._new_archive(tensors, contents, digest(self._members, digests))
                self._digests = digests
        return self._archive

    def _tensors(self) -> dict[str, torch.Tensor]:
        newer = self._newer()
        return {p: newer.get(p, x) for held in self._folders.values() for p, x in held.items()}

    def _check_types(self, tensors: Tensors) -> None:
        for path, tensor in tensors.items():
            if _type(tensor) != self._types[path]:
                raise InputError(
                    f"The weight {path} of {self.path} was {self._types[path]} when the model was "
                    f"exported, and is now {_type(tensor)}. Open the model again."
                )

    def _new_archive(
        self, tensors: Tensors, contents: Mapping[int, LiveContent], identity: str
    ) -> MemoryArchive:
        members = _Members(self.path, self._members, contents)
        for folder, held in self._folders.items():
            entries = {path: members.add(folder, tensors[path]) for path in held}
            members.whole[index_of(folder)] = json.dumps({"config": entries}).encode()
        members.whole[f"extra/{ADDRESSES}"] = addresses_of(tensors)
        sizes, digests = members.sizes(), members.digests()
        return MemoryArchive(Contents(self.path, identity, sizes, members.read, digests))


class _Members:
    def __init__(
        self, path: Path, whole: Mapping[str, bytes], contents: Mapping[int, LiveContent]
    ) -> None:
        self.path, self.whole, self._contents = path, dict(whole), contents
        self._live: dict[str, LiveContent] = {}
        self._names: dict[tuple[str, int], str] = {}

    def add(self, folder: str, tensor: torch.Tensor) -> dict[str, Any]:
        """Its entry in the index. Tied weights share a member."""
        fresh = f"{MEMBER_PREFIXES[folder]}{len(self._names)}"
        name = self._names.setdefault((folder, id(tensor)), fresh)
        member, record = f"data/{folder}/{name}", tensor_record(tensor)
        is_pickled = not (live_tensors.is_plain(tensor) or live_tensors.has_no_data(tensor))
        if is_pickled:
            self.whole[member] = _pickled(tensor)
        elif live_tensors.has_no_data(tensor):
            self.whole[member] = b""
        else:
            self._live[member], record["storage_offset"] = self._contents[id(tensor)], {"as_int": 0}
        return {
            "path_name": name,
            "is_param": isinstance(tensor, torch.nn.Parameter),
            "use_pickle": is_pickled,
            "tensor_meta": record,
        }

    def sizes(self) -> dict[str, int]:
        live = {name: content.size for name, content in self._live.items()}
        return {name: len(content) for name, content in self.whole.items()} | live

    def digests(self) -> dict[str, str]:
        return {name: content.digest for name, content in self._live.items()}

    def read(self, name: str) -> bytes | memoryview:
        if name in self.whole:
            return self.whole[name]
        if (content := self._live[name].copy()) is None:
            raise InputError(
                f"The weights of {self.path} changed while trtviz was reading them. Try again "
                "when nothing writes to them."
            )
        return content


def _is_raw(tensor: torch.Tensor) -> bool:
    return live_tensors.is_plain(tensor) and not live_tensors.has_no_data(tensor)


def _digest(tensor: torch.Tensor, content: LiveContent | None) -> str:
    return digest(content.layout, content.digest) if content else live_tensors.digest_of(tensor)


def _fixed_members(program: ExportedProgram) -> dict[str, bytes]:
    try:
        with compiling_modes(), collector_paused():
            members = members_without_tensors(program)
            inputs = program.example_inputs and _in_tuples(*program.example_inputs)
            members[SAMPLE_INPUTS] = _pickled(inputs) if inputs else b""
            members[DIM_NAMES] = json.dumps(dim_names(program)).encode()
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"torch cannot serialise the exported model ({first_line(error.__cause__ or error)}). "
            "Change the model so that torch.export.save takes it."
        ) from error
    weights = tuple(f"data/{folder}/" for folder in WEIGHT_FOLDERS)
    return {name: content for name, content in members.items() if not name.startswith(weights)}


def _in_tuples(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """With no class of the user's, which another process could not unpickle."""

    def plain(value: Any) -> Any:
        functions = tree_functions(type(value))
        if isinstance(value, tuple):  # named tuples are registered as one
            return tuple(map(plain, value))
        if functions is None:
            return value
        items, context = functions.flatten_fn(value)
        made = [plain(item) for item in items]
        is_built_in = type(value) in (list, dict)
        return functions.unflatten_fn(made, context) if is_built_in else tuple(made)

    return plain(args), {name: plain(value) for name, value in kwargs.items()}


def _pickled(value: Any) -> bytes:
    stream = io.BytesIO()
    torch.save(value, stream)
    return stream.getvalue()


def _type(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)}"


def live_module(program: ExportedProgram, module: torch.nn.Module) -> LiveProgram:
    """The export of ``module``, which also follows parameters and buffers that are replaced."""
    return LiveProgram(program, type(module).__name__, partial(_tensors_of, module))


def _tensors_of(module: torch.nn.Module) -> Tensors:
    attributes = {
        f"{path}.{name}".lstrip("."): value
        for path, part in module.named_modules(remove_duplicate=False)
        for name, value in vars(part).items()
        if isinstance(value, torch.Tensor)
    }
    parameters = module.named_parameters(remove_duplicate=False)
    return {**attributes, **dict(parameters), **dict(module.named_buffers(remove_duplicate=False))}
