"""What export assumed about the sizes beyond their ranges, such as that one of them is even.

The archive has these as Python source. They are turned into size expressions, and never run.
"""

import ast
import re
from collections.abc import Iterable, Iterator

from compiler.graph.expressions import MAX_LENGTH, holds, symbols_in
from compiler.graph.ranges import Symbol
from compiler.graph.snapshot import Snapshot

MAX_GUARDS = 256
INPUT = re.compile(r"\bL((?:\[[^\[\]]*\]|\.(?!size\()\w+)+)(?:\.size\(\)\[(\d+)\])?")
FUNCTION = re.compile(r"\b[\w.]+(?=\()")
NOT_ONE = re.compile(r"((?! and | or ).)* != 1")
FUNCTION_NAMES = {
    "math.floor": "floor",
    "math.ceil": "ceiling",
    "math.trunc": "TruncToInt",
    "torch.sym_float": "ToFloat",
    "torch._sym_sqrt": "OpaqueUnaryFn_sqrt",
    "round": "RoundToInt",
    "abs": "Abs",
    **dict.fromkeys(["max", "torch.sym_max"], "Max"),
    **dict.fromkeys(["min", "torch.sym_min"], "Min"),
}


def read_guards(
    sources: Iterable[object], snapshot: Snapshot, symbols: Iterable[Symbol]
) -> tuple[str, ...]:
    """The guards that can be read. One that the example itself would break was misread."""
    examples = {symbol.name: symbol.example for symbol in symbols if symbol.example is not None}
    found = dict.fromkeys(_translated(map(str, sources), snapshot))
    # Tracing asks of most sizes whether they are 1, only to choose strides, which engines lack.
    real = (guard for guard in found if symbols_in(guard) and not NOT_ONE.fullmatch(guard))
    return tuple(guard for guard in real if holds(guard, examples))


def _translated(sources: Iterable[str], snapshot: Snapshot) -> Iterator[str]:
    def size(found: re.Match[str]) -> str:
        # Export names the input at L['batch']['ids'] batch_ids.
        value = snapshot["_".join(re.findall(r"\w+", found[1])).lower()].value
        return f"({value.shape[int(found[2])] if found[2] else value.expression})"

    for _, source in zip(range(MAX_GUARDS), sources):
        if len(source) > MAX_LENGTH // 10:
            continue
        try:
            sized = INPUT.sub(size, source)
            named = FUNCTION.sub(lambda found: FUNCTION_NAMES.get(found[0], found[0]), sized)
            yield ast.unparse(ast.parse(named, mode="eval"))
        except (LookupError, SyntaxError, ValueError, RecursionError, MemoryError):
            continue
