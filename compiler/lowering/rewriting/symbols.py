"""Giving values to the symbols of sizes that depend on data."""

import re
from collections.abc import Mapping
from typing import Any

from compiler.graph.expressions import SYMBOL
from compiler.graph.values import SizeExpression, Value
from compiler.program.fakes import value_of
from compiler.program.program import Program


def substituted(program: Program, fake: Any, values: Mapping[str, Any]) -> Any:
    """The fake value with these symbols replaced, each by a number or by a dynamic size."""

    def spelled(symbol: re.Match[str]) -> str:
        return f"({values[symbol[0]]})" if symbol[0] in values else symbol[0]

    def size(expression: SizeExpression) -> SizeExpression:
        return SYMBOL.sub(spelled, expression) if isinstance(expression, str) else expression

    def replaced(value: Value) -> Value:
        return value._replace(
            shape=tuple(map(size, value.shape)),
            expression=str(size(value.expression)),
            items=tuple(map(replaced, value.items)),
        )

    # The second round makes plain numbers of those that torch could simplify.
    return program.fakes.fake(value_of(program.fakes.fake(replaced(value_of(fake)))))
