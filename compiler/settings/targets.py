"""What each target can do, as far as the front must know it. ``compiler.targets`` does the work."""

from typing import NamedTuple


class Abilities(NamedTuple):
    title: str
    is_own: bool = False
    """The graph, its names and the settings' meanings are trtviz's, not another compiler's."""
    partitions_in_front: bool = False
    """Its partitioner is ours, which needs no torch. Advice is then exact, and not an estimate."""
    has_emulator: bool = False
    """Without one, it needs a GPU even to build."""
    has_networks: bool = False
    """Its TensorRT networks and fused layers can be shown."""
    has_observable_passes: bool = False
    """Its passes can be validated, searched, and skipped one by one to keep a precision."""


ABILITIES = {
    "trtviz": Abilities(
        "trtviz",
        is_own=True,
        partitions_in_front=True,
        has_emulator=True,
        has_networks=True,
        has_observable_passes=True,
    ),
    "torch-tensorrt": Abilities("Torch-TensorRT"),
}
