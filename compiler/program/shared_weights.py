"""Where each weight lay in the model's memory, to tell whether a write to one shows in another."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping

import torch

from compiler.base.errors import InputError
from compiler.program.overlap import Region, first_overlap
from compiler.program.weights import stored_region
from compiler.pt2.archive import Archive
from compiler.pt2.exported import MALFORMED, Exported, Stored

ADDRESSES = "trtviz_addresses.json"
"""An extra file in the archives that the API makes. torch's own index loses some of the sharing."""


def addresses_of(weights: Mapping[str, torch.Tensor]) -> bytes:
    """The content of ``ADDRESSES``."""
    addresses = {
        path: (str(tensor.device), tensor.data_ptr())
        for path, tensor in weights.items()
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    }
    return json.dumps(addresses).encode()


def refuse_shared_writes(archive: Archive, exported: Exported, written: list[str]) -> None:
    """``written`` names the nodes that the model writes."""
    graph = exported.snapshot
    paths = {
        node.name: str(node.args[0])
        for node in graph.nodes
        if node.kind in ("weight", "state") and (graph.users[node.name] or node.name in written)
    }
    if not (targets := [paths[name] for name in written if name in paths]):
        return
    regions = _regions(archive, exported.weights)
    used = {path: regions[path] for path in paths.values() if path in regions}
    if overlap := first_overlap(used, targets):
        raise InputError(
            f"The model writes to {overlap}. Compiled, each has memory of its own and would miss "
            "the write. Keep one buffer and take the views of it in forward, or clone() one, and "
            "export again. --view-only opens the model as it is."
        )


def _regions(archive: Archive, weights: Mapping[str, Stored]) -> dict[str, Region]:
    held = {path: s for path, s in weights.items() if s.device != "meta" and not s.pickled}
    regions = {path: stored_region(stored) for path, stored in held.items()}
    if not archive.member(f"extra/{ADDRESSES}"):
        storages = _storages(archive, held.values())
        return {path: r._replace(memory=storages[held[path].member]) for path, r in regions.items()}
    try:
        return {
            path: regions[path]._replace(memory=str(device), start=int(start))
            for path, (device, start) in archive.read_json(f"extra/{ADDRESSES}").items()
            if path in regions
        }
    except MALFORMED as error:
        raise archive.damaged(f"{ADDRESSES} is malformed") from error


def _storages(archive: Archive, weights: Iterable[Stored]) -> dict[str, str]:
    """The storage that each member is a copy of.

    torch saves a storage anew for its constants, and for each dtype that it is viewed in. A member
    that is larger than its weights is taken for such a copy, if another one has the same bytes.
    """
    taken, kinds = Counter[str](), {}
    for stored in weights:
        region = stored_region(stored)
        taken[stored.member] += math.prod(region.shape) * region.itemsize
        kinds[stored.member] = stored.member.rpartition("/")[0], stored.value.dtype
    members = {name: member for name in taken if (member := archive.member(name))}
    contents = {name: (member.file_size, member.CRC) for name, member in members.items()}
    storages = {name: name for name in taken}
    for name in (name for name, member in members.items() if taken[name] < member.file_size):
        pair = (other for other in members if contents[other] == contents[name])
        storages[name] = next((storages[t] for t in pair if kinds[t] != kinds[name]), name)
    return storages
