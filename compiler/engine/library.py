"""The one place that picks a TensorRT package and imports it."""

from __future__ import annotations

import importlib
from functools import cache, cached_property
from typing import Any

from compiler.errors import InputError, first_line

PACKAGES = {"tensorrt-rtx": "tensorrt_rtx", "tensorrt": "tensorrt"}
TITLES = {"tensorrt-rtx": "TensorRT-RTX", "tensorrt": "TensorRT"}
INSTALL = {
    "tensorrt-rtx": "pip install 'tensorrt-rtx>=1.4,<1.7'",
    "tensorrt": "pip install 'tensorrt>=10.8'",
}
HARMLESS = ("cudaError 35", "cudaError 100", "Cuda initialization failure", "CUDA driver version")
"""What the library says on every start when the machine has no GPU."""


class LibraryMissing(InputError):
    """No TensorRT package can be imported."""


class Library:
    def __init__(self, name: str, trt: Any) -> None:
        self.name, self.trt = name, trt
        self.title = f"{TITLES[name]} {trt.__version__}"
        self._messages: list[str] = []
        self.logger = _collecting_logger(trt, self._messages)

    @property
    def is_rtx(self) -> bool:
        return self.name == "tensorrt-rtx"

    @cached_property
    def builder(self) -> Any:
        return self.trt.Builder(self.logger)

    @cached_property
    def runtime(self) -> Any:
        return self.trt.Runtime(self.logger)

    def new_definition(self) -> Any:
        flag = self.trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return self.builder.create_network(1 << int(flag))

    def take_messages(self) -> list[str]:
        """The warnings and errors logged since the last call."""
        taken, self._messages[:] = list(self._messages), []
        return taken


@cache
def load_library(choice: str = "auto") -> Library:
    """``auto`` prefers TensorRT-RTX, which builds without a GPU."""
    problems = []
    for name in PACKAGES if choice == "auto" else [choice]:
        try:
            return Library(name, importlib.import_module(PACKAGES[name]))
        except (ImportError, OSError) as error:
            problems.append(
                f"{TITLES[name]} cannot be imported ({first_line(error)}). Run: {INSTALL[name]}"
            )
    raise LibraryMissing(problems[0])


def _collecting_logger(trt: Any, messages: list[str]) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            serious = int(severity) <= int(trt.ILogger.WARNING)
            if serious and not any(phrase in message for phrase in HARMLESS):
                messages.append(message.strip())

    return Logger()
