"""What a loaded engine takes and gives, read from the engine itself."""

from collections.abc import Sequence
from typing import Any

import torch

from compiler.device.check_names import message_of
from compiler.device.dtypes import DYNAMIC, TORCH_DTYPES
from compiler.device.output_names import output_position, overwritten_inputs
from compiler.program.interpret import CPU
from compiler.runtime.engines import InputPort

MAX_ASSERT_BYTES = 250
"""``_assert_async`` takes no longer message on a GPU."""

Limits = dict[str, list[tuple[int, int]]]
"""By input: the least and the most of each axis, or of the value of a size."""


class Ports:
    def __init__(self, name: str, engine: Any, device: torch.device) -> None:
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self.dtypes = {n: TORCH_DTYPES[engine.get_tensor_dtype(n).name] for n in names}
        self.on_host = {n for n in names if engine.get_tensor_location(n).name == "HOST"}
        self.devices = {n: CPU if n in self.on_host else device for n in names}
        self.inputs = {
            int(n.removeprefix("input")): InputPort(
                name, n, self.dtypes[n], tuple(engine.get_tensor_shape(n)), self.devices[n]
            )
            for n in names
            if n.startswith("input")
        }
        self.dynamic = {port.name for port in self.inputs.values() if DYNAMIC in port.shape}
        outputs = {at: n for n in names if (at := output_position(n)) is not None}
        self.outputs = [outputs[at] for at in sorted(outputs)]
        self.overwritten = overwritten_inputs(names)
        self.checks = {
            n: _shortened(f"{name}: {message}")
            for n in names
            if (message := message_of(n)) is not None
        }
        others = range(1, engine.num_optimization_profiles)
        self._profiles = {profile: self._limits(engine, profile) for profile in others}

    @property
    def are_fixed(self) -> bool:
        return not (self.dynamic or self.on_host)

    def accepted(self, inputs: Sequence[Any]) -> dict[int, torch.Tensor]:
        """A tensor for each port. Nothing else is ever bound."""
        return {at: port.accept(inputs[at]) for at, port in self.inputs.items()}

    def profile_for(self, tensors: dict[int, torch.Tensor]) -> int:
        """The first of the narrower profiles that fits. Profile 0 takes every call."""
        if not self._profiles:
            return 0
        sizes = {
            port.name: tensors[at].shape if port.name in self.dynamic else tensors[at].reshape(-1)
            for at, port in self.inputs.items()
        }
        for profile, limits in self._profiles.items():
            pairs = (pair for name in limits for pair in zip(limits[name], sizes[name]))
            if all(least <= size <= most for (least, most), size in pairs):
                return profile
        return 0

    def _limits(self, engine: Any, profile: int) -> Limits:
        limits = {}
        for name in (port.name for port in self.inputs.values()):
            if name in self.dynamic:
                least, _, most = engine.get_tensor_profile_shape(name, profile)
            elif name in self.on_host:
                least, _, most = engine.get_tensor_profile_values(profile, name) or [(), (), ()]
            else:
                continue
            limits[name] = list(zip(tuple(least), tuple(most)))
        return limits


def _shortened(message: str) -> str:
    return message.encode()[:MAX_ASSERT_BYTES].decode(errors="ignore")
