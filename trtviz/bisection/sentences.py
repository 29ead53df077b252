"""What a search found, in sentences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from compiler.base.text import listed, percent, plural
from compiler.protocol.bisecting import Finding, Fix
from compiler.protocol.results import Fault
from trtviz.bisection.asking import PATIENCE, Explanation, Nature

if TYPE_CHECKING:
    from trtviz.bisection.result import Bisection

FAULTS: dict[Fault, str] = {
    "convert": "conversion fails",
    "build": "the builder refuses an engine",
    "crash": "the process crashes",
    "hang": "the process hangs",
    "run": "the model fails to run",
    "accuracy": "the results are wrong",
}
NATURES: dict[Nature, tuple[str, str]] = {
    "fusion": (
        "A fault of TensorRT's fusion",
        "The emulator is right, and so is the engine once a barrier breaks that fusion.",
    ),
    "kernel": (
        "A fault of TensorRT's fusion or kernels",
        "The emulator is right, but no barrier to fusion cures the engine.",
    ),
    "spread": (
        "Rounding, spread over the model",
        "No node is at fault. If your task can bear this error, say so with --metric.",
    ),
    "amplified": (
        "Rounding in a few nodes, which the model amplifies",
        "If your task can bear this error, say so with --metric.",
    ),
}
FIX_PHRASES = {
    "fp32_modules": "keep {} in fp32",
    "fp32_nodes": "keep {} in fp32",
    "barriers": "put a barrier after {}",
    "exclude_nodes": "keep {} in PyTorch",
    "unbuildable_nodes": "keep {} in PyTorch",
    "skip_passes": "skip the pass {}",
}
LISTED_ENTRIES = 6


def about_fault(found: Bisection) -> Iterator[str]:
    failure = found.failure
    emulated = found.runner == "emulator" and failure.phase == "run"
    if found.fault is None:
        what = "the scope" if found.is_scoped else "the model"
        how = "emulated" if emulated else "on the GPU"
        yield f"No fault: {what} built, and passed {plural(found.trials, 'trial')} ({how})."
        return
    title, *details = NATURES.get(found.nature, [f"Fault: {FAULTS[found.fault]}"])
    yield f"{title}{' (emulated)' if emulated else ''}."
    yield failure.message
    if failure.has_others:
        yield f"The search began on {failure.inputs}, the worst batch."
    yield from details
    if not found.nature and _culprits_are_within_tolerance(found):
        yield (
            "Each culprit's own result is within tolerance, so later nodes may be magnifying "
            "a small error."
        )
    if found.intermittent:
        yield (
            "The fault comes and goes: the same trial both failed and passed. So a trial is "
            f"good only if it passes {PATIENCE} times in a row."
        )


def about_fix(found: Bisection) -> Iterator[str]:
    """The fix and whether it holds come first, since a small terminal may show no more."""
    if found.fault is None:
        return
    if found.fix_verified:
        yield f"Fix: {_in_words(found.fix_entries)}."
        yield _verified(found)
        yield from _unseen(found)
    else:
        yield _no_cure(found)
    if not (found.culprits or found.pass_name or found.nature in ("spread", "amplified")):
        yield "No culprit: no set of nodes could be shown to cause this failure."
    if found.fix_verified and _fix_spares_the_culprits(found):
        yield (
            "The fix names no culprit: errors that add up can be cut in more than one place, and "
            "the model may pass only narrowly."
        )
    for later in found.later_faults:
        verb = "The fix also cures" if found.fix_verified else "There is also"
        yield f"{verb} a failure that the first one hid. {later.message}"


def titled(explanation: Explanation) -> Finding:
    """Its failure, with a message that begins with its nature."""
    failure = explanation.failure
    if not explanation.nature:
        return failure
    return failure._replace(message=f"{NATURES[explanation.nature][0]}. {failure.message}")


def _verified(found: Bisection) -> str:
    before, after = found.engines_before, found.engines_after or 0
    were = "was 1" if before == 1 else f"were {before}"
    cost = "as before" if before == after else f"where there {were}"
    if found.fp32_share:
        cost += f". It moves {percent(found.fp32_share, 1)} of the FLOPs to fp32"
    how = "emulated" if found.runner == "emulator" else "on the GPU"
    return f"Verified on the whole model ({how}): {plural(after, 'engine')}, {cost}."


def _unseen(found: Bisection) -> Iterator[str]:
    if count := found.unseen_batches:
        batches = "1 batch" if count == 1 else f"{count:,} batches"
        yield f"It also passes on {batches} that the search did not see."
    elif count == 0 and found.failure.symptom == "judged":
        yield "It was tried on no inputs that the search did not see: --check judges one batch."
    elif count == 0:
        yield "There were no inputs that the search did not see. Give more with --inputs."


def _no_cure(found: Bisection) -> str:
    if found.refuted:
        fix, failure = found.refuted
        batch = failure.inputs or "another batch"
        return (
            f"No cure for the whole set. To {_in_words(fix)} is enough for the batches before, "
            f"but not for {batch}. {failure.message}"
        )
    if found.nature in ("spread", "amplified"):
        hint = " NVIDIA_TF32_OVERRIDE=0 turns TF32 off." if found.runner == "gpu" else ""
        return f"No cure: the model does not pass with every node in fp32.{hint}"
    return "No cure: neither fp32, nor PyTorch, nor skipping a pass makes the model pass."


def _culprits_are_within_tolerance(found: Bisection) -> bool:
    """A script that judges has its own idea of wrong, so our tolerance says nothing then."""
    passed = [culprit.values and culprit.values.passed for culprit in found.culprits]
    return bool(passed) and all(passed) and found.failure.symptom != "judged"


def _fix_spares_the_culprits(found: Bisection) -> bool:
    if found.fault != "accuracy" or found.pass_name or not found.culprits:
        return False
    return {culprit.name for culprit in found.culprits}.isdisjoint(found.fixed_nodes)


def _in_words(fix: Fix) -> str:
    clauses = []
    for phrase in dict.fromkeys(FIX_PHRASES.values()):
        if names := [entry.name for entry in fix if FIX_PHRASES[entry.setting] == phrase]:
            clauses.append(phrase.format(listed(names, LISTED_ENTRIES)))
    return ", and ".join(clauses)
