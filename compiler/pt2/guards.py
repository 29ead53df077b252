"""What export assumed about the sizes beyond their ranges, such as that one of them is even.

The archive has these as Python source, or as asserts in the graph. They are turned into size
expressions, and never run.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from compiler.graph.expressions import MAX_LENGTH, holds, symbols_in
from compiler.graph.snapshot import Node, Ref, Snapshot
from compiler.graph.symbols import Symbol
from compiler.pt2.input_paths import InputPaths

MAX_SOURCE = 1_000_000
"""Characters of guards that are read from one file."""
UNREADABLE = (
    LookupError,
    SyntaxError,
    ValueError,
    TypeError,
    AttributeError,
    RecursionError,
    MemoryError,
)
FUNCTION_NAMES = {
    "math.floor": "floor",
    "math.ceil": "ceiling",
    "math.trunc": "TruncToInt",
    "torch.sym_float": "ToFloat",
    "torch._sym_sqrt": "OpaqueUnaryFn_sqrt",
    "round": "RoundDecimal",
    "abs": "Abs",
    **dict.fromkeys(["max", "torch.sym_max"], "Max"),
    **dict.fromkeys(["min", "torch.sym_min"], "Min"),
}


class Guards(NamedTuple):
    read: tuple[str, ...]
    """As size expressions."""
    unread: tuple[str, ...]
    """As the file has them."""

    @property
    def warnings(self) -> tuple[str, ...]:
        if not self.unread:
            return ()
        others = f", nor {len(self.unread) - 1} more" if len(self.unread) > 1 else ""
        return (
            f"Cannot read the export's guard {self.unread[0][:200]!r}{others}. A call that breaks "
            "such an assumption is not refused, and its results may be wrong. Check it before "
            "each call, or export the sizes in it as fixed.",
        )


def read_guards(
    sources: Iterable[object], snapshot: Snapshot, symbols: Sequence[Symbol], paths: InputPaths
) -> Guards:
    examples = {symbol.name: symbol.example for symbol in symbols if symbol.example is not None}
    found = _translations(sources, paths)
    asserted = set(_asserted(snapshot, {symbol.name for symbol in symbols}))
    found |= {condition: condition for condition in sorted(asserted)}
    # A guard that the example itself would break was misread.
    unread = {source: None for source, guard in found.items() if not holds(guard, examples)}
    read = dict.fromkeys(guard for source, guard in found.items() if source not in unread)
    return Guards(tuple(filter(symbols_in, read)), tuple(unread))


def tensor_sizes(snapshot: Snapshot) -> set[str]:
    """The dynamic sizes that some tensor has."""
    values = {node.value for node, _ in always_run(snapshot)}
    parts = (part for value in values for part in value.parts())
    return {size for part in parts for size in part.shape if isinstance(size, str)}


def _translations(sources: Iterable[object], paths: InputPaths) -> dict[str, str]:
    """Each source as a size expression, or as an empty one if it cannot be read."""
    found, length = {}, 0
    for source in dict.fromkeys(map(str, sources)):
        length += len(source)
        found[source] = ""
        if len(source) > MAX_LENGTH or length > MAX_SOURCE:
            continue
        try:
            tree = ast.parse(source, mode="eval")
            found[source] = ast.unparse(_Translator(paths).visit(tree))
        except UNREADABLE:
            continue
    return found


class _Translator(ast.NodeTransformer):
    """Puts an input's size in the place of its path, and our functions in that of Python's."""

    def __init__(self, paths: InputPaths) -> None:
        self._paths = paths

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        match node:
            case ast.Subscript(
                ast.Call(ast.Attribute(tensor, "size"), []), ast.Constant(int(axis))
            ):
                return _tree_of(self._paths.find(_path(tensor)).value.shape[axis])
        return self._scalar(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return ast.Constant(float("inf")) if ast.unparse(node) == "math.inf" else self._scalar(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = ast.unparse(node.func)
        function = FUNCTION_NAMES.get(name) or f"OpaqueUnaryFn_{name.removeprefix('math.')}"
        return ast.Call(ast.Name(function), [self.visit(term) for term in node.args], [])

    def _scalar(self, path: ast.expr) -> ast.expr:
        found = self._paths.find(_path(path))
        return _tree_of(found.args[0] if found.args else found.value.expression)


def _path(tree: ast.expr) -> list[Any]:
    match tree:
        case ast.Name("L"):
            return []
        case ast.Attribute(owner, name):
            return [*_path(owner), name]
        case ast.Subscript(owner, key):
            return [*_path(owner), ast.literal_eval(key)]
    raise ValueError("not a path to an input")


def _tree_of(size: object) -> ast.expr:
    return ast.parse(str(size), mode="eval").body


def _asserted(snapshot: Snapshot, names: set[str]) -> Iterator[str]:
    """What the graph asserts of the inputs' sizes alone. Lowering removes those nodes."""
    for node, graph in always_run(snapshot):
        for condition in _conditions(node, graph):
            if names.issuperset(symbols_in(condition)):
                yield condition


def _conditions(node: Node, graph: Snapshot) -> Iterator[str]:
    if not node.args or not isinstance(node.args[0], Ref):
        return
    subject = graph[node.args[0].name].value.expression
    if subject and node.short_op == "_assert_scalar":
        yield subject
    elif subject and node.short_op.startswith("sym_constrain_range"):
        for name, limit in node.kwargs:
            if isinstance(limit, int):
                yield f"{subject} {'>=' if name == 'min' else '<='} {limit}"


def always_run(snapshot: Snapshot) -> Iterator[tuple[Node, Snapshot]]:
    """Each node with its graph: those under ``no_grad`` or ``autocast`` too, but not a branch's."""
    for node in snapshot.nodes:
        yield node, snapshot
        if node.op.startswith("higher_order.wrap"):
            for body in node.bodies:
                yield from always_run(body)
