"""The lines of a script that tell Torch-TensorRT of the model's inputs, and of their ranges."""

from collections.abc import Iterator

from compiler.base.text import printable
from compiler.graph.expressions import evaluate, symbols_in
from compiler.graph.ranges import Range, Ranges, axis_range
from compiler.graph.snapshot import Node
from compiler.graph.symbols import Symbol
from compiler.settings.options import Settings
from trtviz.session.session import Session

DEVICE_LINES = ('device = "cuda"', "program = move_to_device_pass(program, device)")
ITS_DTYPES = (
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "int64",
    "int32",
    "int8",
    "uint8",
    "bool",
)
SMALLEST_TRACED = 2
"""torch traces a dynamic size as if it could not be less, and Torch-TensorRT then allows 1."""
PASS_LISTS = "torch_tensorrt.dynamo.lowering.passes._aten_lowering_pass"
HIDING_STRINGS = (
    "# It refuses an input that is a string. The graph does not read one, so its value is hidden.",
    f"from {PASS_LISTS} import _aten_lowering_pass",
    "@_aten_lowering_pass",
    "def hide_strings(module, settings):",
    '    for node in module.graph.find_nodes(op="placeholder"):',
    '        if isinstance(node.meta.get("val"), str):',
    '            node.meta["val"] = None',
    "    return module",
)
SHAPE_KEYS = ("min_shape", "opt_shape", "max_shape")


def example_lines(session: Session, settings: Settings) -> Iterator[str]:
    yield from DEVICE_LINES
    stored = session.archive.member(f"data/sample_inputs/{session.archive.program}.pt")
    if stored and stored.file_size:
        yield "args, kwargs = program.example_inputs"
    else:
        made = (_zeros(node, session.ranges(settings)) for node in _inputs(session))
        yield "# The file has no example inputs, so these are made up."
        yield f"args, kwargs = [{', '.join(made)}], {{}}"


def specification_lines(session: Session, settings: Settings) -> Iterator[str]:
    """One for each flat input. It refuses strings and classes, and needs only tensors' shapes."""
    shapes = dynamic_shapes(session, settings)
    for node in _inputs(session):
        value, remark = node.value, f"  # {printable(node.name)}"
        if value.kind != "tensor" or value.dtype not in ITS_DTYPES:
            yield f"None,{remark}"
            continue
        given = shapes.get(node.name, {"shape": value.shape})
        sizes = ", ".join(f"{key}={list(shape)}" for key, shape in given.items())
        yield f"torch_tensorrt.Input({sizes}, dtype=torch.{value.dtype}),{remark}"


def dynamic_shapes(session: Session, settings: Settings) -> dict[str, dict[str, tuple[int, ...]]]:
    """The smallest, the best and the largest shape of each input that has a dynamic size."""
    ranges = _traced_ranges(session, settings)
    return {
        node.name: dict(zip(SHAPE_KEYS, zip(*(axis_range(n, ranges) for n in node.value.shape))))
        for node in _inputs(session)
        if any(isinstance(size, str) for size in node.value.shape)
    }


def range_lines(session: Session, settings: Settings) -> Iterator[str]:
    """``Input`` gives its bounds only from release 2.14 on, and its optimum in none."""
    ranges = _traced_ranges(session, settings)
    rows = [
        f"({size}, {', '.join(map(str, ranges[symbol.name]))})"
        for symbol in session.symbols
        if _differs(symbol, ranges[symbol.name]) and (size := _size_with(session, symbol))
    ]
    if not rows:
        return
    yield "# It reads the ranges from the program, and not all of them from Input."
    yield 'inputs = {n.name: n.meta["val"] for n in program.graph.find_nodes(op="placeholder")}'
    yield f"for size, low, best, high in [{', '.join(rows)}]:"
    yield "    [symbol], sizes = size.node.expr.free_symbols, size.node.shape_env"
    yield "    sizes.backed_var_to_val[symbol] = __import__('sympy').Integer(best)"
    yield "    sizes.constrain_symbol_range(symbol, low, high)"


def string_lines(session: Session) -> Iterator[str]:
    if any(node.args and isinstance(node.args[0], str) for node in _inputs(session)):
        yield from HIDING_STRINGS


def _traced_ranges(session: Session, settings: Settings) -> Ranges:
    """It builds for no empty tensor, and can be tuned only for a size that torch would trace."""
    return {
        name: Range(max(low, 1), max(best, SMALLEST_TRACED), max(high, SMALLEST_TRACED))
        for name, (low, best, high) in session.ranges(settings).items()
    }


def _differs(symbol: Symbol, span: Range) -> bool:
    is_raised = span.min > max(symbol.min, SMALLEST_TRACED)
    return is_raised or (span.opt, span.max) != (symbol.example, symbol.max)


def _size_with(session: Session, symbol: Symbol) -> str:
    """The source of a size that depends on this symbol alone."""
    for node in _inputs(session):
        holder = f"inputs[{node.name!r}]"
        sizes = {f"{holder}.shape[{axis}]": size for axis, size in enumerate(node.value.shape)}
        for source, size in (sizes or {holder: node.value.expression}).items():
            if isinstance(size, str) and set(symbols_in(size)) == {symbol.name}:
                return source
    return ""


def _inputs(session: Session) -> list[Node]:
    return [node for node in session.exported.snapshot.nodes if node.kind == "input"]


def _zeros(node: Node, ranges: Ranges) -> str:
    sizes = {name: span.opt for name, span in ranges.items()}
    if node.value.kind != "tensor":
        return repr(node.args[0] if node.args else evaluate(node.value.expression, sizes))
    shape = [int(evaluate(size, sizes)) for size in node.value.shape]
    return f"torch.zeros({shape}, dtype=torch.{node.value.dtype}, device=device)"
