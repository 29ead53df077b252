"""The one place that picks a TensorRT package and imports it."""

from __future__ import annotations

import copy
import importlib
import re
import threading
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from compiler.base.errors import InputError, first_line

PACKAGES = {"tensorrt-rtx": "tensorrt_rtx", "tensorrt": "tensorrt"}
TITLES = {"tensorrt-rtx": "TensorRT-RTX", "tensorrt": "TensorRT"}
INSTALL = {
    "tensorrt-rtx": "pip install 'tensorrt-rtx>=1.4,<1.7'",
    "tensorrt": "pip install 'tensorrt>=10.8'",
}
HARMLESS = (
    # Said on every start when the machine has no GPU.
    "cudaError 35",
    "cudaError 100",
    "Cuda initialization failure",
    "CUDA driver version",
    # Said on every build when the user has turned TF32 off.
    "NVIDIA_TF32_OVERRIDE",
)
NOISE = re.compile(
    r"""
    ^.*?Error\ Code\ \d+:\s*                        # the call that failed
    | \s*In\ \w+\ at\ \S+:\d+                       # places in TensorRT's own source
    | \[\S+:\d+:\ ~?\w+\]\s*
    | MyelinCheckException:\ \S+:\d+:\s*
    | CHECK\(false\)\ failed\.\s*
    """,
    re.VERBOSE,
)


class LibraryMissing(InputError):
    """No TensorRT package can be imported."""


class _Messages(NamedTuple):
    errors: list[str]
    warnings: list[str]


class Library:
    _apart = threading.local()

    def __init__(self, name: str, trt: Any) -> None:
        self.name, self.trt = name, trt
        self.title = f"{TITLES[name]} {trt.__version__}"
        self._shared = _Messages([], [])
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

    def with_own_builder(self) -> Library:
        """For another thread. A builder builds one engine at a time."""
        other = copy.copy(self)
        other.builder = self.trt.Builder(self.logger)
        return other

    def new_definition(self) -> Any:
        flag = self.trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return self.builder.create_network(1 << int(flag))

    def take_messages(self) -> list[str]:
        """What was logged since the last call: the errors, then the warnings."""
        errors, warnings = self._messages()
        taken = [*errors, *warnings]
        errors.clear()
        warnings.clear()
        return taken

    def take_cause(self) -> str:
        """Why the last call to TensorRT failed. It takes the messages."""
        return cause_in(self.take_messages())

    @classmethod
    def keep_messages_apart(cls) -> None:
        """From now on, this thread takes what is logged in it, and nothing else."""
        cls._apart.messages = _Messages([], [])

    def _messages(self) -> _Messages:
        return getattr(self._apart, "messages", self._shared)


def cause_in(messages: Sequence[str]) -> str:
    """The cause of a failure, from the result of ``take_messages``. It has no full stop."""
    if not messages:
        return "TensorRT gave no cause"
    return " ".join(NOISE.sub("", messages[0]).split()).replace(" ()", "").rstrip(".")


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


def _collecting_logger(trt: Any, messages: Callable[[], _Messages]) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if any(phrase in message for phrase in HARMLESS):
                return
            if int(severity) <= int(trt.ILogger.ERROR):
                messages().errors.append(message.strip())
            elif int(severity) == int(trt.ILogger.WARNING):
                messages().warnings.append(message.strip())

    return Logger()
