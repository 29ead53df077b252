"""The target that the settings name."""

from compiler.settings.options import Settings
from compiler.targets.own import OwnCompiler
from compiler.targets.target import Target
from compiler.targets.torchtrt.target import TorchTensorRTCompiler

TARGETS: dict[str, Target] = {"trtviz": OwnCompiler(), "torch-tensorrt": TorchTensorRTCompiler()}


def target_of(settings: Settings) -> Target:
    return TARGETS[settings.target]
