"""From a block's specification to an engine that can be called."""

from compiler.engine.builder import Built, build_engine
from compiler.engine.spec import EngineSpec
from compiler.graph.values import Value
from compiler.runtime.emulated import EmulatedEngine
from compiler.runtime.gpu import GpuEngine


def gpu_engine(spec: EngineSpec, built: Built | None = None) -> GpuEngine:
    plan = (built or build_engine(spec)).plan
    return GpuEngine(spec.name, spec.library, plan, _outputs(spec), spec.key)


def emulated_engine(spec: EngineSpec) -> EmulatedEngine:
    """Nothing is built, so the builder's own faults do not show."""
    return EmulatedEngine(spec.name, spec.network(), _outputs(spec))


def _outputs(spec: EngineSpec) -> list[Value]:
    return [spec.snapshot[name].value for name in spec.boundary.outputs]
