"""The worker's jobs that convert and build."""

from collections.abc import Sequence

from compiler.convert.driver import ConversionFailed
from compiler.convert.view import network_snapshot
from compiler.engine.builder import BuildFailed, build_engine
from compiler.engine.source import BlockSource
from compiler.graph.snapshot import Snapshot
from compiler.partition.result import Block
from compiler.progress import Progress, Step
from compiler.results import EngineResult
from compiler.settings import Settings
from compiler.workbench import Workbench


def network(bench: Workbench, progress: Progress, settings: Settings, block: Block) -> Snapshot:
    bench.lowered(settings, progress)
    progress(Step(f"Converting {block.name}"))
    return network_snapshot(bench.source(settings, block.nodes, block.name))


def build(
    bench: Workbench, progress: Progress, settings: Settings, blocks: Sequence[Block]
) -> None:
    """Each step's detail is the block that is starting, or the result of the one that ended."""
    bench.lowered(settings, progress)
    for index, block in enumerate(blocks):
        progress(Step(f"Building {block.name}", index, len(blocks), block, settings.build_timeout))
        result = try_build(bench.source(settings, block.nodes, block.name))
        progress(Step(f"Finished {block.name}", index + 1, len(blocks), result))


def try_build(source: BlockSource, keep: bool = True) -> EngineResult:
    inputs, _, outputs = source.boundary
    result = EngineResult(
        source.name,
        inputs=tuple(map(source.port, inputs)),
        outputs=tuple(map(source.port, outputs)),
    )
    try:
        built = build_engine(source, keep)
    except ConversionFailed as error:
        return result._replace(fault="convert", message=str(error))
    except BuildFailed as error:
        return result._replace(fault="build", message=str(error), log=error.log)
    return result._replace(
        bytes=built.plan.nbytes, cached=built.cached, seconds=built.seconds, log=built.log
    )
