"""What the worker needs of a compiler, and what a compiler may ask of the open model."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, Protocol

from torch import fx

from compiler.engine.spec import EngineSpec
from compiler.graph.lowered import LoweredModel
from compiler.lowering.driver import Observer
from compiler.partition.result import Partition
from compiler.program.inputs import Inputs
from compiler.program.program import Program
from compiler.protocol.progress import Progress
from compiler.protocol.results import ConverterCrash
from compiler.pt2.archive import Archive
from compiler.pt2.exported import Exported
from compiler.settings.options import Settings


class OpenModel(Protocol):
    archive: Archive
    exported: Exported
    crashes: Mapping[str, ConverterCrash]

    def exported_program(self, settings: Settings) -> Program: ...

    def example_inputs(self, settings: Settings) -> Inputs: ...


class Lowered(NamedTuple):
    """A model as one target lowered it, which that target can partition and build many times."""

    program: Program
    lowering: LoweredModel
    nodes: dict[str, fx.Node]
    partition: Callable[[Settings, Progress], Partition]
    builder: Callable[[EngineSpec], memoryview] | None = None
    """Builds an engine in the place of our converters."""


class Target(Protocol):
    def prepare(self) -> None:
        """Called before the user's modules are imported."""

    def lower(
        self,
        model: OpenModel,
        settings: Settings,
        progress: Progress,
        observers: Iterable[Observer],
    ) -> Lowered: ...
