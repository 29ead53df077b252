"""Our own compiler as a target."""

from collections.abc import Iterable

from compiler.convert.support.judge import judge
from compiler.device.library import Library, LibraryMissing, load_library
from compiler.graph.lowered import LoweredModel
from compiler.lowering.driver import Observer, lower
from compiler.partition.split import partition
from compiler.program.program import Program
from compiler.protocol.progress import Progress, Step
from compiler.pt2.mistakes import export_mistakes
from compiler.settings.options import Settings
from compiler.targets.target import Lowered, OpenModel


class OwnCompiler:
    def prepare(self) -> None:
        """There is nothing to patch."""

    def lower(
        self,
        model: OpenModel,
        settings: Settings,
        progress: Progress,
        observers: Iterable[Observer],
    ) -> Lowered:
        progress(Step("Loading the graph"))
        program = model.exported_program(settings)
        stages = lower(program, model.exported.snapshot, progress, observers)
        library = _library_for(program)
        if not model.exported.has_weights:
            program.warnings.append(
                "The model was exported on the meta device: building needs real weights."
            )
        program.warnings += export_mistakes(model.exported.snapshot)
        verdicts = judge(program, stages[-1].snapshot, library, progress, model.crashes)
        title = library.title if library else ""
        warnings, symbols = tuple(program.warnings), model.exported.symbols
        lowering = LoweredModel(tuple(stages), verdicts, title, warnings, symbols)
        return Lowered(
            program, lowering, program.by_name(), lambda chosen, _: partition(lowering, chosen)
        )


def _library_for(program: Program) -> Library | None:
    """Unless the user named a library, a model can be lowered and partitioned without one."""
    try:
        return load_library(program.settings.library)
    except LibraryMissing as error:
        if program.settings.library != "auto":
            raise
        program.warnings.append(f"Support is unchecked: no converter was tried. {error}")
        return None
