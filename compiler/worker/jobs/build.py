"""The worker's jobs that convert and build."""

from collections.abc import Sequence

from compiler.convert.driver import ConversionFailed
from compiler.engine.builder import BuildFailed, build_engine
from compiler.engine.network_view import network_snapshot
from compiler.engine.quantized_kernels import quantized_products
from compiler.engine.spec import EngineSpec
from compiler.graph.snapshot import Snapshot
from compiler.partition.result import Block
from compiler.protocol.events import BuildFinished, BuildStarted
from compiler.protocol.progress import Progress, Step
from compiler.protocol.results import EngineResult
from compiler.runtime.engines import RunFailed
from compiler.settings.options import Settings
from compiler.worker.checking.check import WrongEngine, can_check, check_engine
from compiler.worker.loaded_model import LoadedModel


def network(model: LoadedModel, progress: Progress, settings: Settings, block: Block) -> Snapshot:
    model.lowered(settings, progress)
    progress(Step(f"Converting {block.name}"))
    return network_snapshot(model.engine_spec(settings, block.nodes, block.name))


def build(
    model: LoadedModel, progress: Progress, settings: Settings, blocks: Sequence[Block]
) -> None:
    model.lowered(settings, progress)
    for index, block in enumerate(blocks):
        started = BuildStarted(block)
        progress(
            Step(f"Building {block.name}", index, len(blocks), started, settings.build_timeout)
        )
        spec = model.engine_spec(settings, block.nodes, block.name)
        result = try_build(spec)
        if can_check(settings) and not result.fault:
            limit = settings.build_timeout
            progress(Step(f"Checking {block.name}", index, len(blocks), started, limit))
            result = _with_check(result, spec)
        finished = BuildFinished(block, result)
        progress(Step(f"Finished {block.name}", index + 1, len(blocks), finished))


def try_build(spec: EngineSpec, keep: bool = True) -> EngineResult:
    inputs, _, outputs = spec.boundary
    result = EngineResult(
        spec.name,
        inputs=tuple(map(spec.port, inputs)),
        outputs=tuple(map(spec.port, outputs)),
    )
    try:
        built = build_engine(spec, keep)
    except ConversionFailed as error:
        return result._replace(fault="convert", message=str(error))
    except BuildFailed as error:
        return result._replace(fault="build", message=str(error), log=error.log)
    result = result._replace(quantized=tuple(quantized_products(spec, built)))
    return result._replace(
        bytes=built.plan.nbytes, cached=built.cached, seconds=built.seconds, log=built.log
    )


def _with_check(result: EngineResult, spec: EngineSpec) -> EngineResult:
    try:
        checked = check_engine(spec)
    except WrongEngine as error:
        return result._replace(fault="accuracy", message=str(error))
    except RunFailed as error:
        return result._replace(fault="run", message=f"{error} --no-check builds without running.")
    built = try_build(checked.spec) if checked.status == "cured" else result
    return built._replace(check=checked.status, message=checked.note)
