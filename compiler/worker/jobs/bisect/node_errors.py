"""Each node's error and range of values, with its own error told from what it inherited."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from compiler.base.errors import CheckFailed
from compiler.device.gpus import pick_runner
from compiler.partition.pieces import Cutter, Piece
from compiler.program.compare import Tolerance, compare, magnitude
from compiler.program.ops import is_random, mutates
from compiler.protocol.bisecting import NodeError, NodeErrors, Sample, Span
from compiler.protocol.progress import Progress, Step
from compiler.runtime.tolerance import tolerance_for
from compiler.settings.options import Settings
from compiler.worker.jobs.bisect.body_pairs import walk_holder
from compiler.worker.jobs.bisect.piece_engine import PieceEngine
from compiler.worker.jobs.bisect.precision_pair import PrecisionPair, ValuesByName
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.runs import exact_eager

NODES_AT_ONCE = 128
"""Every node is an output of its engine here, so this bounds the memory."""
SAMPLES = 4


def measure(
    model: LoadedModel, progress: Progress, settings: Settings, nodes: Collection[str] | None = None
) -> NodeErrors:
    """The job. Given ``nodes``, only they are compiled, so they get the right inputs."""
    model.lowered(settings, progress)
    runner = pick_runner(settings)
    pair = PrecisionPair(model, settings, runner)
    chosen = pair.cutter.with_parts(pair.cutter.own if nodes is None else nodes)
    walk = _Walk(pair, tolerance_for(pair.cutter.snapshot, settings, runner), chosen)
    with torch.no_grad(), exact_eager():
        for piece in walk.pieces:
            step = Step("Measuring each node", len(chosen) - len(walk.waiting), len(chosen))
            if piece.outputs is not None:
                progress(step._replace(limit=settings.build_timeout))
                candidate = PieceEngine(model, settings, piece, fresh=True)
                engine = candidate.load(runner)
                progress(step)
                results = engine(*(pair.read(name, walk.actual) for name in candidate.inputs))
                walk.actual.update(zip(piece.outputs, results))
            walk.follow(piece)
    return NodeErrors({error.name: error for error in walk.errors}, runner)


def out_of_range(pair: PrecisionPair) -> set[str]:
    """The nodes in low precision that read or give values which that precision cannot hold."""
    found = set[str]()
    # A loop too long to follow ends the walk. These nodes are only a guess at the fix.
    with torch.no_grad(), exact_eager(), suppress(CheckFailed):
        _find_out_of_range(found, pair)
    return found


def _find_out_of_range(found: set[str], pair: PrecisionPair) -> list[Any]:
    """Adds those of one graph, and of its bodies. Gives the graph's results."""
    cutter, values = pair.cutter, pair.start()
    names = [node.name for node in cutter.snapshot.ops if not node.is_inserted_cast]
    reads, sizes = pair.count_reads(names), {name: _size(x) for name, x in values.items()}
    start = dict(values)
    for name in names:
        values[name] = walk_holder(pair, name, values, partial(_find_out_of_range, found))
        sizes[name] = _size(values[name])
        if dtype := pair.low_dtype(name):
            limits = torch.finfo(dtype)
            seen = (sizes.get(other, 0) for other in (name, *cutter.sources(name)))
            if any(size > limits.max or 0 < size < limits.tiny for size in seen):
                found.add(cutter.head(name))
        pair.release(name, reads, values)
    return pair.finish(values, start)


class _Walk:
    """Runs the compiled model in step with a lowering that keeps the model's own precision."""

    def __init__(self, pair: PrecisionPair, tolerance: Tolerance, chosen: set[str]) -> None:
        self.pair, self.tolerance, self.chosen = pair, tolerance, chosen
        self.pieces = list(_watched_pieces(pair.cutter, chosen))
        self.actual, self.expected = pair.start(), pair.start()
        self.reads = pair.count_reads(name for piece in self.pieces for name in piece.nodes)
        self.waiting = set(chosen)
        self.errors: list[NodeError] = []
        self._own: ValuesByName = {}

    def follow(self, piece: Piece) -> None:
        for name in piece.nodes:
            if self.waiting and not self.pair.cutter.snapshot[name].is_inserted_cast:
                self._visit(name, in_engine=piece.outputs is not None)
                self.waiting.discard(name)
            self.pair.release(name, self.reads, self.actual, self.expected, self._own)

    def _visit(self, name: str, in_engine: bool) -> None:
        pair, target = self.pair, self.pair.nodes[name].target
        if not in_engine:
            evaluate = pair.lowered if name in self.chosen else pair.precise
            self.actual[name] = evaluate(name, self.actual)
        if not in_engine and (is_random(target) or mutates(target)):
            self.expected[name] = self.actual[name]  # a second run would not give the same
            return
        self.expected[name] = pair.precise(name, self.expected)
        if name not in self.chosen:
            return
        own = pair.precise(name, self.actual | self._own)
        if isinstance(own, tuple | list):
            self._own[name] = own  # so that its parts are held against it
        actual = self.actual.setdefault(name, own)
        if isinstance(actual, torch.Tensor) and actual.numel() and not actual.is_complex():
            self.errors.append(_error(name, self.expected[name], own, actual, self.tolerance))


def _watched_pieces(cutter: Cutter, chosen: set[str]) -> Iterator[Piece]:
    for piece in cutter.pieces(chosen):
        if piece.outputs is None:
            yield piece
            continue
        names = [name for name in piece.nodes if name in chosen]
        heads = [name for name in names if cutter.head(name) == name]
        for start in range(0, len(heads), NODES_AT_ONCE):
            batch = set(heads[start : start + NODES_AT_ONCE])
            inside = [name for name in names if cutter.head(name) in batch]
            yield from cutter.engine(cutter.partition.block(piece.title), inside, watch=True)


def _error(
    name: str, expected: torch.Tensor, own: torch.Tensor, actual: torch.Tensor, limit: Tolerance
) -> NodeError:
    actual = actual.to(expected.dtype)
    total, alone = (compare(name, wanted, actual, limit) for wanted in (expected, own))
    scale = magnitude(expected.cpu()) or 1.0
    return NodeError(
        name,
        error=total.max_abs_error / scale,
        own_error=alone.max_abs_error / scale,
        passed=total.passed,
        own_passed=alone.passed,
        expected=_span(expected),
        actual=_span(actual),
        samples=_samples(expected, actual) if expected.shape == actual.shape else (),
        max_abs_error=total.max_abs_error,
        problem=total.problem,
    )


def _samples(expected: torch.Tensor, actual: torch.Tensor) -> tuple[Sample, ...]:
    wanted, got = expected.reshape(-1).double(), actual.reshape(-1).double()
    same = (wanted == got) | (wanted.isnan() & got.isnan())
    gaps = (wanted - got).abs().nan_to_num(math.inf).masked_fill(same, 0)
    worst = gaps.topk(min(SAMPLES, gaps.numel())).indices.sort().values
    places = zip(*(axis.tolist() for axis in torch.unravel_index(worst, expected.shape or (1,))))
    rows = zip(places, wanted[worst].tolist(), got[worst].tolist())
    return tuple(Sample(place[: expected.dim()], *values) for place, *values in rows)


def _span(tensor: torch.Tensor) -> Span:
    wide = tensor.double()
    finite = wide if (mask := wide.isfinite()).all() else wide[mask]
    low, high = finite.aminmax() if finite.numel() else (math.nan, math.nan)
    return Span(float(low), float(high), wide.numel() - finite.numel())


def _size(value: Any) -> float:
    if isinstance(value, tuple | list):
        return max(map(_size, value), default=0.0)
    if not (isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel()):
        return 0.0
    return float(value.float().nan_to_num(0, 0, 0).abs().max())
