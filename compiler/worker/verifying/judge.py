"""Judging one run's outputs, by the tolerance or by the user's metrics."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from compiler.base.errors import InputError, first_line
from compiler.program.compare import Tolerance, compare
from compiler.program.fakes import value_of
from compiler.program.interpret import Outcome
from compiler.program.load import written_sources
from compiler.program.program import Program
from compiler.protocol.results import Comparison
from compiler.pt2.exported import Exported
from compiler.pt2.output_labels import output_labels
from compiler.settings.metrics import IGNORE, Metric, metrics_by_output
from compiler.settings.options import Settings
from compiler.worker.verifying.scores import SCORES, top1_rows, users_score


class Judge:
    """The outputs are the results, then the inputs and buffers that the model writes."""

    def __init__(
        self, exported: Exported, program: Program, settings: Settings, tolerance: Tolerance
    ) -> None:
        """``program`` is the model as exported."""
        self.tolerance = tolerance
        sources = {node.name for node in written_sources(program)} | program.output.kwargs.keys()
        self._written = sorted(sources & {node.name for node in program.placeholders})
        results = [
            node.name if isinstance(node, fx.Node) else f"output_{index}"
            for index, node in enumerate(program.output.args)
        ]
        written = [f"{name} (written)" for name in self._written]
        self.labels, self._names = [*output_labels(exported), *written], [*results, *written]
        aliases = zip(self.labels, [*results, *self._written])
        self._metrics = metrics_by_output(settings.metrics, list(aliases))
        users = {metric.name for metrics in self._metrics for metric in metrics if metric.is_users}
        self._scores = SCORES | {name: users_score(name, settings.imports) for name in users}

    def outputs(self, outcome: Outcome) -> dict[str, Any]:
        """By label. A compiled model may have no placeholder for what it never needs to write."""
        found = dict(zip(self.labels, outcome.results))
        for name in self._written:
            if name in outcome.placeholders:
                found[f"{name} (written)"] = outcome.placeholders[name]
        return found

    def compare(self, expected: Outcome, actual: Outcome) -> Iterator[Comparison]:
        """One comparison for each output, or for each of its metrics."""
        wanted, got = self.outputs(expected), self.outputs(actual)
        for label, name, metrics in zip(self.labels, self._names, self._metrics, strict=True):
            if label not in wanted or label not in got:
                continue
            plain = compare(name, wanted[label], got[label], self.tolerance)._replace(label=label)
            if not metrics:
                yield plain
            for metric in metrics:
                yield self._by_metric(metric, plain, wanted[label], got[label])

    def _by_metric(
        self, metric: Metric, plain: Comparison, expected: Any, actual: Any
    ) -> Comparison:
        judged = plain._replace(metric=str(metric), atol=0.0, rtol=0.0, mismatches=0)
        if metric.name == IGNORE:
            return judged._replace(passed=True)
        if not plain.elements or value_of(expected).type != value_of(actual).type:
            return judged
        expected, actual = (torch.as_tensor(x).detach().cpu() for x in (expected, actual))
        if metric.name == "atol":
            assert metric.limit is not None
            return judged._replace(passed=plain.max_abs_error <= metric.limit)
        answer = self._answer(metric, plain.label, expected, actual)
        if metric.limit is None:
            return judged._replace(passed=bool(answer))
        # Our scores leave NaN and inf out, so those must be where eager has them.
        is_finite = metric.is_users or math.isfinite(plain.max_abs_error)
        rows = top1_rows(expected) if metric.name == "top1" and is_finite else 0
        return judged._replace(passed=is_finite and answer >= metric.limit, score=answer, rows=rows)

    def _answer(
        self, metric: Metric, label: str, expected: torch.Tensor, actual: torch.Tensor
    ) -> float:
        try:
            answer = self._scores[metric.name](expected.clone(), actual.clone())
            number = float(answer)
        except Exception as error:
            raise InputError(
                f"The metric {metric.title} failed on {label} with {first_line(error)}. It must "
                "take (expected, actual), and give one bool or one number."
            ) from error
        if metric.limit is None and torch.as_tensor(answer).dtype != torch.bool:
            form = f"({metric.title}, LEAST)" if metric.is_given else f"{metric.name}:LEAST"
            raise InputError(
                f"The metric {metric.title} gives a number, so it needs the least that passes. "
                f"Write {form}."
            )
        return number
