"""From a block's specification to an engine that can be called."""

from compiler.engine.builder import storing_meanwhile
from compiler.engine.spec import EngineSpec
from compiler.graph.values import Value
from compiler.runtime.emulated import EmulatedEngine
from compiler.runtime.gpu import GpuEngine


def gpu_engine(spec: EngineSpec) -> GpuEngine:
    with storing_meanwhile(spec) as built:
        return GpuEngine(spec.name, spec.library, built.plan, _outputs(spec), spec.key)


def emulated_engine(spec: EngineSpec) -> EmulatedEngine:
    """Nothing is built, so the builder's own faults do not show."""
    return EmulatedEngine(spec.name, spec.network(), _outputs(spec))


def _outputs(spec: EngineSpec) -> list[Value]:
    return [spec.snapshot[name].value for name in spec.boundary.outputs]
