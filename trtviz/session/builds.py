"""Building engines so that a crash or a hang of the worker costs only the engine at hand."""

from collections.abc import Callable, Sequence

from compiler.graph.size_names import SizeNames
from compiler.graph.snapshot import Snapshot
from compiler.partition.result import Block
from compiler.protocol.events import BuildFinished, BuildStarted
from compiler.protocol.progress import Progress, Step
from compiler.protocol.requests import Build
from compiler.protocol.results import EngineResult, Port
from trtviz.session.executors import WorkerLost


def build_each(
    blocks: Sequence[Block],
    run: Callable[[Build, Progress], object],
    record: Callable[[Block, EngineResult], None],
    progress: Progress,
) -> None:
    """Tell ``record`` how each block's build ends, as soon as it does."""
    pending = {block.name: block for block in blocks}

    def finish(block: Block, result: EngineResult) -> None:
        pending.pop(block.name, None)
        record(block, result)

    def follow(step: Step) -> None:
        if isinstance(step.event, BuildFinished):
            finish(step.event.block, step.event.result)
        progress(step)

    while pending:
        try:
            run(Build(tuple(pending.values())), follow)
        except WorkerLost as lost:
            if not isinstance(lost.during, BuildStarted):
                raise
            block = lost.during.block
            failed = EngineResult(block.name, fault=lost.fault, message=str(lost), log=lost.log)
            finish(block, failed)


def with_named_sizes(result: EngineResult, graph: Snapshot, sizes: SizeNames) -> EngineResult:
    """The builder knows dynamic sizes only by torch's symbols."""

    def named(ports: Sequence[Port]) -> tuple[Port, ...]:
        return tuple(p._replace(value=str(sizes.value(graph[p.node].value))) for p in ports)

    inputs, outputs = named(result.inputs), named(result.outputs)
    return result._replace(inputs=inputs, outputs=outputs, message=sizes.text(result.message))
