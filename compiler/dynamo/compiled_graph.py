"""What the backend gives dynamo for a graph: a function that compiles it as its calls require."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import fx

from compiler.base.errors import CheckFailed, InputError
from compiler.dynamo import builds
from compiler.dynamo.aliases import NeedsPyTorch
from compiler.dynamo.builds import Build
from compiler.dynamo.captured import CapturedGraph
from compiler.dynamo.gradients import wants_gradient, with_gradients
from compiler.dynamo.naming import Names
from compiler.dynamo.options import Options
from compiler.dynamo.recording import GraphRecord
from compiler.dynamo.weight_sets import RESTLESS, WeightSets
from compiler.program.layouts import laid_out
from compiler.program.private_dynamo import example_size, last_grad_mode

KEPT_BUILDS = 8
"""For one set of weights. They differ in their ranges of sizes, or in the floats that they hold."""


class CompiledGraph:
    """Nothing is built before the first call, which has real tensors and is outside dynamo."""

    def __init__(
        self,
        traced: fx.GraphModule,
        examples: Sequence[Any],
        names: Names,
        options: Options,
        record: GraphRecord,
    ) -> None:
        self._eager, self._settings, self._record = traced.forward, options.settings, record
        self._grad_mode = last_grad_mode(traced.graph)
        self._lock, self._warned = threading.RLock(), set[str]()
        self._obstacle = ""
        """Why no call can use engines."""
        self._gradient_obstacle = ""
        """Why no call that needs gradients can."""
        try:
            self._graph = CapturedGraph(traced, examples, names)
        except NeedsPyTorch as cause:
            self._obstacle = str(cause)
            return
        self._weights = WeightSets(self._graph.weights, options.watch)
        self._floats = self._graph.floats
        self._orders = [_memory_order(fake) for fake in self._graph.results]
        self._gives_gradients = any(map(wants_gradient, self._graph.results))
        self._needs_gradients = self._gives_gradients
        if self._gives_gradients and not torch.is_grad_enabled():
            self._gradient_obstacle = "it turns gradients on"

    def __call__(self, *values: Any) -> Any:
        try:
            with _on_their_gpu(values):
                results = self._compiled(values)
        except NeedsPyTorch as cause:
            return self._in_pytorch(values, str(cause))
        if self._grad_mode is not None:
            torch.set_grad_enabled(self._grad_mode)
        return results

    def _compiled(self, values: Sequence[Any]) -> Any:
        self._check_obstacles()
        with self._lock:
            build = self._build_for(values)
        self._check_obstacles()
        run = partial(self._run, build)
        if self._gives_gradients:
            results = with_gradients(self._graph, values, run, self._note_training)
        else:
            results = run(values)
        self._record.note_values(build.fit, values, results)
        return self._graph.views(*values, results)

    def _check_obstacles(self) -> None:
        if self._obstacle:
            self._record.note_failure(self._obstacle)
            raise NeedsPyTorch(self._obstacle)
        if self._needs_gradients and self._gradient_obstacle:
            raise NeedsPyTorch(
                f"{self._gradient_obstacle}, and this call needs gradients. Call the model under "
                "torch.no_grad() to use TensorRT"
            )

    def _in_pytorch(self, values: Sequence[Any], cause: str) -> Any:
        if self._settings.require_full_compilation:
            raise CheckFailed(
                f"Full compilation was required, but {self._record.title} must run in PyTorch, "
                f"because {cause}."
            )
        self._warn(f"It runs in PyTorch, because {cause}.")
        return self._eager(*values)

    def _run(self, build: Build, values: Sequence[Any]) -> list[Any]:
        """The results, on the devices and in the memory order that eager PyTorch would give."""
        inputs = [values[position] for position in build.fit.inputs]
        try:
            build.module.checked(inputs)
        except InputError as error:  # the sizes fit, so it is about shared memory
            raise NeedsPyTorch("it writes to a tensor that shares memory with another") from error
        return [
            laid_out(x.to(fake.device), order) if isinstance(fake, torch.Tensor) else x
            for x, fake, order in zip(build.module.run(inputs), self._graph.results, self._orders)
        ]

    def _build_for(self, values: Sequence[Any]) -> Build:
        built_in = len(self._weights.positions)
        known = self._weights.builds_for(values)
        if found := next((build for build in known if build.fit.takes(values)), None):
            return found
        if len(self._weights.positions) < built_in:
            self._warn("Some weights change before every call, so they are now its inputs.")
        if len({tuple(build.fit.floats.values()) for build in known}) >= RESTLESS:
            self._floats = tuple(n for n in self._floats if _is_steady(known, n))
        built_in = len(self._weights.positions)
        prepared = self._prepare(values)
        self._record.save(prepared, values)
        self._check_obstacles()
        if len(self._weights.positions) < built_in:
            known = self._weights.builds_for(values)
        known.insert(0, builds.build(prepared, self._warn))
        del known[KEPT_BUILDS:]
        return known[0]

    def _prepare(self, values: Sequence[Any]) -> builds.Prepared:
        fixed = {*self._weights.positions, *self._floats}
        try:
            made = builds.prepare(self._graph, values, fixed, self._settings, self._record.number)
        except NeedsPyTorch as cause:
            self._obstacle = str(cause)
            self._check_obstacles()
            raise
        # As inputs, the buffers that it writes stay the model's own, as in eager PyTorch.
        memories = {values[position].untyped_storage() for position in made.written}
        if state := {n for n in self._weights.positions if values[n].untyped_storage() in memories}:
            self._weights.make_inputs(state)
            return self._prepare(values)
        if made.written:
            self._needs_gradients |= self._graph.writes_gradients(made.written)
            self._gradient_obstacle = "it writes to its inputs or buffers"
        elif made.is_random:
            self._gradient_obstacle = "it draws random numbers"
        return made

    def _note_training(self) -> None:
        """Each step would otherwise run the graph twice, and build its engines again."""
        self._gradient_obstacle = "the model is being trained"

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._record.warn(text)


def _is_steady(known: Sequence[Build], position: int) -> bool:
    return len({build.fit.floats.get(position) for build in known}) == 1


def _on_their_gpu(values: Sequence[Any]) -> AbstractContextManager[Any]:
    gpus = (x.device for x in values if isinstance(x, torch.Tensor) and x.is_cuda)
    return nullcontext() if (gpu := next(gpus, None)) is None else torch.cuda.device(gpu)


def _memory_order(fake: Any) -> list[int] | None:
    """A ``view`` after the break may rely on it. An expanded tensor has none."""
    if not isinstance(fake, torch.Tensor) or fake.layout != torch.strided:
        return None
    strides = [example_size(stride) for stride in fake.stride()]
    return None if 0 in strides else sorted(range(fake.dim()), key=lambda axis: -strides[axis])
