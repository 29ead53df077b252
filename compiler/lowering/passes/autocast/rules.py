"""The five rules by which the user keeps a node in fp32."""

import math
import operator
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import fx

from compiler.base.errors import InputError, TrtvizError, did_you_mean
from compiler.graph.snapshot import Node
from compiler.lowering.passes.autocast.depth import depth_of_reduction
from compiler.lowering.reference import reference_run
from compiler.lowering.rewriting.carried import is_elsewhere
from compiler.partition.matching import OpMatcher, PlaceMatcher
from compiler.program.ops import is_pointwise, op_name
from compiler.program.program import Program, fake_of, origin_of, weight_of

MEASURED = (torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.int16)


class Rules:
    def __init__(self, program: Program) -> None:
        self.program, self.settings = program, program.settings
        self._named = _named(program)
        self._ops = OpMatcher(self.settings.fp32_ops)
        self._places = PlaceMatcher(self.settings.fp32_modules)
        self._peaks = _peaks(program) if math.isfinite(self.settings.max_output_threshold) else {}

    def why_fp32(self, node: fx.Node) -> str:
        """The first rule that holds for the node, with its figure; empty if none does."""
        rules = (self._by_name, self._by_op, self._by_module, self._by_size, self._by_depth)
        return next(filter(None, (rule(node) for rule in rules)), "")

    def _by_name(self, node: fx.Node) -> str:
        named = (self._named[part] for part in _with_items(node) if part in self._named)
        return next((f"its name matches fp32_nodes {pattern}" for pattern in named), "")

    def _by_op(self, node: fx.Node) -> str:
        if not self._ops.spellings:
            return ""
        ops = self._ops.matches(_record(node))
        return next((f"its op is in fp32_ops as {op}" for op in ops), "")

    def _by_module(self, node: fx.Node) -> str:
        if not self.settings.fp32_modules:
            return ""
        places = self._places.matches(_record(node))
        return next((f"it matches fp32_modules {place}" for place in places), "")

    def _by_size(self, node: fx.Node) -> str:
        if not self._peaks:
            return ""
        limit = self.settings.max_output_threshold
        results = [part for part in _with_items(node) if _is_float(part)]
        # Arithmetic turns an integer operand into a float; an index stays what it is.
        promotes = is_pointwise(node.target)
        inputs = [source for source in node.all_input_nodes if promotes or _is_float(source)]
        for tensor in (*results, *inputs):
            if (peak := self.peak(tensor)) > limit:
                what = "output" if tensor in results else f"input {tensor.name}"
                figure = _figure(peak, limit)
                return f"{what} reaches {figure}, over max_output_threshold {limit:g}"
        return ""

    def _by_depth(self, node: fx.Node) -> str:
        limit = self.settings.max_depth_of_reduction
        if math.isinf(limit) or (depth := depth_of_reduction(node, self.program.fakes)) <= limit:
            return ""
        return f"reduces over {depth} elements, over max_depth_of_reduction {limit:g}"

    def peak(self, node: fx.Node) -> float:
        """The largest magnitude in calibration; 0 if it was not measured."""
        if node not in self._peaks and (weight := weight_of(node)):
            self._peaks[node] = peak_of(weight.tensor())
        return self._peaks.get(node, 0.0)


def peak_of(value: Any) -> float:
    """The largest finite magnitude. Every precision holds inf exactly, as masks need."""
    if not isinstance(value, torch.Tensor) or value.dtype not in MEASURED or not value.numel():
        return 0.0
    if value.layout != torch.strided:
        value = value.to_dense()
    lowest, highest = map(float, torch.aminmax(value))
    if math.isfinite(lowest) and math.isfinite(highest):
        return max(-lowest, highest)
    return float(value.nan_to_num(0, 0, 0).abs().max())


def _peaks(program: Program) -> dict[fx.Node, float]:
    """Calibration is run once, however many choices of nodes in fp32 a bisect then tries."""
    nodes = [*program.placeholders, *program.ops]
    if program.peaks.keys() == {node.name for node in nodes}:
        if not program.settings.calibration:
            program.example_inputs()  # for its warning, if they are made up
        return {node: program.peaks[node.name] for node in nodes}
    peaks = _measured_peaks(program)
    program.peaks.clear()
    program.peaks.update((node.name, peaks[node]) for node in nodes if node in peaks)
    return peaks


def _measured_peaks(program: Program) -> dict[fx.Node, float]:
    """One number for each node, so that no reference tensor outlives its last use."""
    peaks: dict[fx.Node, float] = {}

    def measure(node: fx.Node, value: Any) -> None:
        peaks[node] = max(peaks.get(node, 0.0), peak_of(value))

    try:
        for inputs in program.calibration():
            reference_run(program, measure, inputs)
    except TrtvizError as error:
        if program.settings.calibration and (isinstance(error, InputError) or not peaks):
            raise  # the inputs that the user named cannot be used
        program.warnings.append(f"max_output_threshold was not applied. {error}")
        return {}
    return peaks


def _named(program: Program) -> dict[fx.Node, str]:
    """The pattern that each node matches: by its name, or an exported name that is gone."""
    patterns, nodes = program.settings.fp32_nodes, program.by_name()
    owners: dict[str, list[fx.Node]] = {}
    for node in program.ops if patterns else ():
        for name in (node.name, *(name for name in origin_of(node).nodes if name not in nodes)):
            owners.setdefault(name, []).append(node)
    found: dict[fx.Node, str] = {}
    for pattern in reversed(patterns):
        names = [pattern] if pattern in owners else [n for n in owners if fnmatchcase(n, pattern)]
        found |= {node: pattern for name in names for node in owners[name]}
        if not names and not is_elsewhere(program, pattern):
            hint = did_you_mean(pattern, owners)
            program.warnings.append(f"--fp32-node {pattern} matches nothing in this model.{hint}")
    return found


def _record(node: fx.Node) -> Node:
    """As much of a node as the matchers read."""
    return Node(node.name, "op", op_name(node.target), origin=origin_of(node))


def _with_items(node: fx.Node) -> list[fx.Node]:
    return [node, *(user for user in node.users if user.target is operator.getitem)]


def _is_float(node: fx.Node) -> bool:
    return isinstance(fake := fake_of(node), torch.Tensor) and fake.is_floating_point()


def _figure(peak: float, limit: float) -> str:
    """With enough digits to be seen to pass the limit."""
    texts = (f"{peak:.{digits}g}" for digits in range(3, 9))
    return next((text for text in texts if float(text) > limit), repr(peak))
