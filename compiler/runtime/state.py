"""The buffers that a compiled model writes, such as a decoder's cache, under their own names."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from compiler.base.errors import InputError
from compiler.base.text import listed
from compiler.program.fakes import value_of
from compiler.program.program import Program
from compiler.program.writes import addresses_of, apart_from
from compiler.runtime.frozen import AGAIN


class State:
    """Each tensor keeps its address for as long as the module lives."""

    def __init__(self, program: Program, device: torch.device) -> None:
        buffers = [node for node in program.placeholders if "weight" in node.meta]
        self._nodes = {str(node.meta["stored"].args[0]): node for node in buffers}
        with torch.inference_mode(False):  # or they could not be written outside that mode
            self.tensors = {node: _exported(node).to(device, copy=True) for node in buffers}

    def reset(self) -> None:
        for node, tensor in self.tensors.items():
            tensor.copy_(_exported(node))

    def named(self, prefix: str = "") -> dict[str, torch.Tensor]:
        return {prefix + name: self.tensors[node] for name, node in self._nodes.items()}

    def load(self, given: Mapping[str, Any], prefix: str) -> list[str]:
        """Copies all of ``given`` or none of it, and gives the keys that it lacks."""
        own = self.named(prefix)
        given = {key: value for key, value in given.items() if key.startswith(prefix)}
        if foreign := [key for key in given if key not in own]:  # strict=False would drop them
            rest = " To load only its state, pass the keys of its state_dict()." if own else ""
            raise InputError(
                f"A compiled module cannot load {listed(foreign)}: its weights are built in. Load "
                f"them into the model, {AGAIN}.{rest}"
            )
        for key, value in given.items():
            if not isinstance(value, torch.Tensor) or value.shape != own[key].shape:
                found = value_of(value) if isinstance(value, torch.Tensor) else type(value).__name__
                raise InputError(
                    f"The state {key} is {value_of(own[key])}, and cannot be loaded from {found}. "
                    "Load the state of a model that was exported with the same sizes."
                )
        # A given tensor may be another of the module's own, which is about to be overwritten.
        addresses = addresses_of(own.values())
        for key, value in {key: apart_from(x, addresses) for key, x in given.items()}.items():
            own[key].copy_(value.detach())
        return [key for key in own if key not in given]


def _exported(node: fx.Node) -> torch.Tensor:
    return node.meta["weight"].tensor().detach()
