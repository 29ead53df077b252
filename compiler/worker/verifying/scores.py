"""The functions behind the metrics: ours, and the user's."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from compiler.base.errors import InputError, did_you_mean
from compiler.protocol.scoring import given_score
from compiler.settings.metrics import IGNORE, LIMITS, MARK

Score = Callable[[torch.Tensor, torch.Tensor], Any]
"""From the expected and the actual value to a bool, or to a number that is better if higher."""


def cosine(expected: torch.Tensor, actual: torch.Tensor) -> float:
    """The least similarity of any row, along the last axis. Two rows of zeros are alike."""
    wanted, got = (_rows(x).nan_to_num(0, 0, 0) for x in (expected, actual))
    lengths = wanted.norm(dim=-1) * got.norm(dim=-1)
    similarity = ((wanted * got).sum(-1) / lengths).nan_to_num(0).clamp(-1, 1)
    return float(torch.where((wanted == got).all(-1), 1.0, similarity).min())


def top1(expected: torch.Tensor, actual: torch.Tensor) -> float:
    """The share of rows whose best class is a best one in ``expected``. Integers are classes."""
    if not expected.is_floating_point():
        return float((expected == actual).double().mean())
    wanted = _rows(expected).nan_to_num(torch.inf)
    picked = wanted.gather(-1, _rows(actual).nan_to_num(torch.inf).argmax(-1, keepdim=True))
    return float((picked == wanted.amax(-1, keepdim=True)).double().mean())


def top1_rows(expected: torch.Tensor) -> int:
    is_scores = expected.is_floating_point() and expected.dim()
    return expected.numel() // expected.shape[-1] if is_scores else expected.numel()


SCORES: dict[str, Score] = {"cosine": cosine, "top1": top1}


def users_score(name: str, imports: Iterable[str]) -> Score:
    """A function that was given in Python, or that one of ``imports`` itself defines.

    The user has agreed to run only those.
    """
    if MARK in name:
        return given_score(name)
    functions: dict[str, Score] = {}
    for stem, module in _modules(imports):
        for key, value in vars(module).items():
            if inspect.isfunction(value) and value.__module__ == module.__name__:
                functions[key] = functions[f"{stem}.{key}"] = value
    if name not in functions:
        raise InputError(
            f"There is no metric {name!r}. Use {', '.join(LIMITS)} or {IGNORE}, or pass --import "
            f"with the file that defines it.{did_you_mean(name, [*LIMITS, IGNORE, *functions])}"
        )
    return functions[name]


def _modules(imports: Iterable[str]) -> Iterator[tuple[str, ModuleType]]:
    for name in imports:
        if not name.endswith(".py"):
            yield name, sys.modules[name]
            continue
        file = str(Path(name).resolve())
        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get("__file__") == file:
                yield Path(name).stem, module


def _rows(tensor: torch.Tensor) -> torch.Tensor:
    real = torch.view_as_real(tensor.resolve_conj()).flatten(-2) if tensor.is_complex() else tensor
    return torch.atleast_1d(real.double())
