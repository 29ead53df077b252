"""Another export to compare with, such as the fp32 original of a model in half precision."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from compiler.base.errors import InputError
from compiler.program.inputs import flat_checked
from compiler.program.interpret import Interpreter, Outcome
from compiler.pt2.exported import Exported
from compiler.pt2.output_labels import output_labels
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.blocks import as_dtype_of
from compiler.worker.verifying.runs import watched_run


class OtherExport:
    def __init__(self, tested: Exported, settings: Settings) -> None:
        self.path = Path(settings.reference)
        plain = Settings(imports=settings.imports, trust=settings.trust)
        self.model = LoadedModel(self.path, plain)
        self.program = self.model.exported_program(plain)
        self._inputs = _inputs_of(self.model.exported)
        self._input_places = self._places("input", list(self._inputs), list(_inputs_of(tested)))
        labels = output_labels(tested), output_labels(self.model.exported)
        self._output_places = self._places("output", *labels)

    def run(self, interpreter: Interpreter, inputs: Sequence[Any]) -> Outcome:
        """The results in the tested model's order. Floats are cast to what this export takes."""
        given = map(
            cast_float, (inputs[place] for place in self._input_places), self._inputs.values()
        )
        try:
            values = flat_checked(list(given), self.model.exported)
        except InputError as error:
            raise InputError(f"The reference {self.path} takes other inputs. {error}") from error
        with self.model.own_modes():
            outcome, _ = watched_run(interpreter, self.program, values)
        return outcome._replace(results=[outcome.results[place] for place in self._output_places])

    def _places(self, what: str, wanted: Sequence[str], given: Sequence[str]) -> list[int]:
        """Where each wanted one is: by name if both have the same names, or else by position."""
        if len(wanted) != len(given):
            raise InputError(
                f"The reference {self.path} has another number of {what}s than the model. Give an "
                "export of the same model."
            )
        if set(wanted) == set(given):
            return [given.index(name) for name in wanted]
        return list(range(len(wanted)))


def in_dtypes_of(expected: Outcome, actual: Outcome) -> Outcome:
    wanted = expected.placeholders
    return Outcome(
        list(map(as_dtype_of, expected.results, actual.results)),
        {name: as_dtype_of(wanted.get(name), x) for name, x in actual.placeholders.items()},
    )


def _inputs_of(exported: Exported) -> dict[str, str]:
    """Each input's dtype, by its name."""
    return {node.name: node.value.dtype for node in exported.snapshot.nodes if node.kind == "input"}


def cast_float(value: Any, dtype: str) -> Any:
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.to(getattr(torch, dtype)) if is_float and "float" in dtype else value
