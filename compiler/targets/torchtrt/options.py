"""Our settings as the arguments of ``torch_tensorrt.dynamo.compile``. No torch."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from compiler.base.text import listed, plural
from compiler.graph.lowered import LoweredModel
from compiler.graph.snapshot import GETITEM, Node, Snapshot
from compiler.partition.matching import OpMatcher, PlaceMatcher, op_key, op_spellings
from compiler.partition.rules import blocked_nodes
from compiler.partition.selectors import node_names
from compiler.settings.options import OPTIONS, Settings

BY_NODE = ("exclude_nodes", "exclude_modules", "unbuildable_nodes", "decline_dtypes")
"""Settings that pick nodes, where Torch-TensorRT can only pick ops."""
WITHOUT_A_MATCH = (
    "implicit_batch",
    "non_compute_ops",
    "single_node_ops",
    "barriers",
)
SET_UP, DECOMPOSITIONS, UPDATE_METADATA = "set_up", "decompositions", "update_metadata"
"""Its steps before, between and after its two lists of passes. None can be skipped."""
CALIBRATION = "autocast_calibration_dataloader"
DRY_RUN_FAILS = "Torch-TensorRT's own dry run fails after this partition:"


def autocast_options(exported: Snapshot, settings: Settings) -> dict[str, Any]:
    """The dtype is given by name, and the caller fills in ``CALIBRATION`` if it is there.

    It casts before it decomposes, so ops and nodes are as exported.
    """
    if settings.precision == "fp32":
        return {}
    kept = filter(OpMatcher(settings.fp32_ops).matches, exported.ops)
    single = {f"^{node.name}$" for node in _fp32_nodes(exported, settings)}
    depth = settings.max_depth_of_reduction
    reads_values = math.isfinite(settings.max_output_threshold) or math.isfinite(depth)
    return {
        "enable_autocast": True,
        "autocast_low_precision_type": {"fp16": "float16", "bf16": "bfloat16"}[settings.precision],
        "autocast_excluded_ops": set(map(qualified, _ops_of(kept))),
        **({"autocast_excluded_nodes": single} if single else {}),
        "autocast_max_output_threshold": settings.max_output_threshold,
        "autocast_max_depth_of_reduction": int(depth) if math.isfinite(depth) else None,
        **({CALIBRATION: None} if reads_values else {}),
    }


def partition_options(settings: Settings, ops: Iterable[str]) -> dict[str, Any]:
    return {
        "min_block_size": settings.min_block_size,
        "use_fast_partitioner": settings.partitioner == "adjacency",
        "require_full_compilation": settings.require_full_compilation,
        "torch_executed_ops": {qualified(op) for op in ops},
    }


def qualified(op: str) -> str:
    """An op as Torch-TensorRT spells it."""
    if op.startswith("operator."):
        return f"_{op}"
    return op if op.startswith(("torch.", "math.")) else f"torch.ops.{op}"


def excluded_ops(lowered: Snapshot, settings: Settings) -> dict[str, list[str]]:
    """For each excluded op, the ops that stand for it in Torch-TensorRT's lowered graph."""
    found = {}
    for typed in settings.exclude_ops:
        nodes = list(filter(OpMatcher([typed]).matches, lowered.ops))
        itself = [node for node in nodes if op_key(typed) in op_spellings(node.op)]
        found[typed] = _ops_of(itself or nodes)
    return found


def picked_nodes(lowering: LoweredModel, settings: Settings) -> list[Node]:
    """The nodes that ``BY_NODE`` settings keep in PyTorch."""
    cleared = {name: verdict._replace(reason=None) for name, verdict in lowering.verdicts.items()}
    only = Settings(**{name: getattr(settings, name) for name in BY_NODE})
    picked = blocked_nodes(replace(lowering, verdicts=cleared), only)
    return [node for node in lowering.lowered.ops if node.name in picked]


def caveats(lowering: LoweredModel, settings: Settings) -> Iterator[str]:
    """Where Torch-TensorRT cannot do just what the settings say, and what comes nearest."""
    lowered = lowering.lowered
    for typed, ops in excluded_ops(lowered, settings).items():
        meant = OpMatcher([typed])
        if others := [n for n in lowered.ops if n.op in ops and not meant.matches(n)]:
            also = plural(len(others), "other node")
            yield f"Torch-TensorRT lowers {typed} to {listed(ops)}, so {also} would go too."
    if picked := picked_nodes(lowering, settings):
        ops, names = _ops_of(picked), listed(node.name for node in picked)
        count = plural(sum(node.op in ops for node in lowered.ops), "node")
        yield (
            f"Torch-TensorRT cannot keep single nodes or modules in PyTorch ({names}). "
            f"The nearest is to exclude {listed(ops)}, which takes {count}."
        )
    for name in (name for name in WITHOUT_A_MATCH if getattr(settings, name)):
        yield f"Torch-TensorRT has nothing like {OPTIONS[name].flag}, so it is left out."


def nearest_ops(lowering: LoweredModel, settings: Settings) -> list[str]:
    """The ops to exclude in a real call, where picked nodes can only go with all of their kind."""
    by_op = (op for ops in excluded_ops(lowering.lowered, settings).values() for op in ops)
    return sorted({*by_op, *_ops_of(picked_nodes(lowering, settings))})


def _fp32_nodes(exported: Snapshot, settings: Settings) -> list[Node]:
    globs = node_names(settings, "fp32_nodes", exported)
    named = [node for node in exported.ops if any(fnmatchcase(node.name, glob) for glob in globs)]
    return [*named, *filter(PlaceMatcher(settings.fp32_modules).matches, exported.ops)]


def _ops_of(nodes: Iterable[Node]) -> list[str]:
    return sorted({node.op for node in nodes} - {GETITEM})


def pass_names(functions: Sequence[str]) -> list[str]:
    """A name of its own for each of its passes, one of which runs twice."""
    counts = (functions[: index + 1].count(name) for index, name in enumerate(functions))
    return [name if count == 1 else f"{name}_{count}" for name, count in zip(functions, counts)]


def function_name(name: str, names: Sequence[str]) -> str:
    """The inverse of ``pass_names``, for one of ``names``."""
    stem, _, count = name.rpartition("_")
    return stem if count.isdigit() and stem in names else name
