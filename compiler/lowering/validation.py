"""Checking that a pass keeps what the model computes on its example inputs."""

from collections.abc import Iterator

from torch import fx

from compiler.base.errors import CheckFailed, TrtvizError
from compiler.graph.lowered import Stage
from compiler.lowering.pipeline import Pass
from compiler.lowering.reference import reference_run
from compiler.program.compare import Tolerance, compare
from compiler.program.fakes import value_of
from compiler.program.interpret import Outcome
from compiler.program.program import Program
from compiler.program.tipped_levels import SteadyLevels
from compiler.protocol.results import Comparison

ATOL, RTOL = 1e-3, 1e-2


class Validator:
    """Holds each pass against the graph just before it, so only the faulty one is named."""

    def __init__(self, program: Program) -> None:
        self.program, settings = program, program.settings
        self._tolerance = Tolerance(
            rtol=RTOL if settings.rtol is None else settings.rtol,
            atol=ATOL if settings.atol is None else settings.atol,
        )
        self._names = [
            result.name if isinstance(result, fx.Node) else f"output_{index}"
            for index, result in enumerate(program.output.args)
        ]
        self._interpreter = SteadyLevels(self._tolerance)
        self._before: Outcome | None = None
        try:
            self._before = reference_run(program, interpreter=self._interpreter)
        except TrtvizError as error:
            program.warnings.append(f"The passes were not validated. {error}")

    def judge(self, step: Pass, stage: Stage) -> Stage:
        """``stage`` with its verdict. There is none once a graph could not be run."""
        if (before := self._before) is None:
            return stage
        if step.is_ours and not stage.changed:  # a user's may have changed a weight in place
            return stage._replace(valid=True)
        try:
            self._before = after = reference_run(self.program, interpreter=self._interpreter)
        except CheckFailed as error:
            self._before = None
            return self._blame(step, stage, f"the graph no longer runs. {str(error).rstrip('.')}")
        if _form(before) != _form(after):
            return self._blame(step, stage, f"it gives {_form(after)}, not {_form(before)}")
        comparisons = list(self._compare(before, after))
        failed = [comparison for comparison in comparisons if not comparison.passed]
        if failed and not step.lossy:
            return self._blame(step, stage, f"{failed[0].name}: {failed[0]}")
        error_size = max((comparison.max_abs_error for comparison in comparisons), default=0.0)
        verdict = "lossy by design" if failed else "outputs kept"
        return stage._replace(valid=True, note=f"{verdict}: largest error {error_size:.2g}")

    def _compare(self, before: Outcome, after: Outcome) -> Iterator[Comparison]:
        for name, expected, actual in zip(self._names, before.results, after.results):
            yield compare(name, expected, actual, self._tolerance)
        for name, expected in before.placeholders.items():
            if name in after.placeholders:
                actual = after.placeholders[name]
                yield compare(f"{name} (written)", expected, actual, self._tolerance)

    def _blame(self, step: Pass, stage: Stage, finding: str) -> Stage:
        self.program.warnings.append(
            f"The pass {step.name} changes what the model computes: {finding}. {step.remedy}"
        )
        return stage._replace(valid=False, note=finding)


def _form(outcome: Outcome) -> str:
    values = map(value_of, outcome.results)
    return f"({', '.join(str(v) if v.kind == 'tensor' else v.kind for v in values)})"
