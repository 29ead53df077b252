"""The one place where bisecting turns some nodes into an engine."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

from compiler.engine.builder import build_engine
from compiler.engine.spec import EngineSpec
from compiler.graph.subgraph import Boundary, boundary_of
from compiler.partition.pieces import Piece
from compiler.program.bodies import OpenBody
from compiler.program.ops import Engine
from compiler.runtime.gpu import GpuEngine
from compiler.settings.options import Settings
from compiler.worker.assemble import engine_for
from compiler.worker.loaded_model import LoadedModel


@dataclass(frozen=True, eq=False)
class _Cutout(EngineSpec):
    outputs: tuple[str, ...]

    @cached_property
    def boundary(self) -> Boundary:
        return boundary_of(self.snapshot, self.names)._replace(outputs=self.outputs)


class PieceEngine:
    """A piece on its way to being an engine. Each step raises what a real compile would."""

    def __init__(
        self,
        model: LoadedModel,
        settings: Settings,
        piece: Piece,
        fresh: bool,
        body: OpenBody | None = None,
    ) -> None:
        """``fresh`` forbids a cached engine, which would hide a fault that comes and goes."""
        assert piece.outputs is not None
        block = model.engine_spec(settings, piece.nodes, piece.title)
        if body:  # then the piece is of that graph, and runs in each trip
            block = replace(block, snapshot=body.snapshot, nodes=body.by_name())
            self.load = cache(self.load)  # type: ignore[method-assign]
        self._spec = _Cutout(**vars(block), outputs=piece.outputs)
        self._keep = piece.whole and not fresh
        self.inputs = self._spec.boundary.inputs

    def build(self) -> memoryview:
        return self._plan

    def load(self, runner: str) -> Engine:
        """A function from the values of ``inputs`` to those of the piece's outputs."""
        spec = self._spec
        if runner != "gpu":
            return engine_for(spec, runner)
        outputs = [spec.snapshot[name].value for name in spec.outputs]
        key = spec.key if self._keep else ""
        return GpuEngine(spec.name, spec.library, self._plan, outputs, key)

    @cached_property
    def _plan(self) -> memoryview:
        return build_engine(self._spec, self._keep).plan
