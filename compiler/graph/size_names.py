"""Sizes as people read them: ``f32[input_ids.0,384]`` where the graph has ``f32[s53,384]``.

What is made here is only for showing. Nothing can be computed from it.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction

from compiler.graph.expressions import SYMBOL, evaluate, syntax_tree, tidy_text
from compiler.graph.snapshot import Argument, Node, Snapshot
from compiler.graph.symbols import Axis, Symbol, linear_axis, with_names
from compiler.graph.values import SizeExpression, Value

UNKNOWN = "?"
MOST_OPERATIONS = 2
LONGEST_FORMULA = 32
"""A formula beyond either of these is long."""
SYMBOL_IN_TEXT = re.compile(r"(?<![\w.])[a-z]+\d+\b(?!\.\w)")
OPERATIONS = (ast.BinOp, ast.Call, ast.Compare, ast.BoolOp, ast.IfExp)
SPELT_OUT = {
    **dict.fromkeys(["Mod", "PythonMod"], ast.Mod),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], ast.Div),
}
RELATIONS = {
    **dict.fromkeys(["Eq", "Equality"], ast.Eq),
    **dict.fromkeys(["Ne", "Unequality"], ast.NotEq),
    **{"GreaterThan": ast.GtE, "LessThan": ast.LtE},
    **{"StrictGreaterThan": ast.Gt, "StrictLessThan": ast.Lt},
}


class NamedSize(str):
    """A size's formula in people's names, and what to show where there is no room for that."""

    example = UNKNOWN
    """Its value on the example inputs, such as ``~128``."""
    is_long = False


class SizeNames:
    """Gives values, nodes and graphs whose dynamic sizes are ``NamedSize``s."""

    def __init__(
        self,
        symbols: Iterable[Symbol] = (),
        namings: Iterable[str] = (),
        graphs: Iterable[Snapshot] = (),
    ) -> None:
        """A size that depends on data is named after the first node in ``graphs`` that has it."""
        self.symbols = with_names(symbols, namings)
        self._axes = {symbol.name: symbol.axis for symbol in self.symbols}
        self._examples = {s.name: s.example for s in self.symbols if s.example is not None}
        self._graphs = list(graphs)
        self._sizes: dict[str, NamedSize] = {}
        self._values: dict[Value, Value] = {}
        # By identity, so that what stages share stays shared. Each entry keeps its key alive.
        self._nodes: dict[int, tuple[Node, Node]] = {}
        self._lists: dict[int, tuple[tuple[Node, ...], tuple[Node, ...]]] = {}

    def formula(self, expression: str) -> NamedSize:
        if expression not in self._sizes:
            self._sizes[expression] = self._named(expression)
        return self._sizes[expression]

    def value(self, value: Value) -> Value:
        if value not in self._values:
            shape = tuple(self.formula(s) if isinstance(s, str) else s for s in value.shape)
            named = value._replace(
                shape=shape,
                expression=value.expression and self.formula(value.expression),
                items=tuple(map(self.value, value.items)),
            )
            self._values[value] = named
        return self._values[value]

    def node(self, node: Node) -> Node:
        is_assert = "_assert" in node.op  # its message quotes the condition
        if not (is_assert or node.holds_bodies or _is_dynamic(node.value)):
            return node
        if id(node) not in self._nodes:
            args = tuple(self._argument(argument, is_assert) for argument in node.args)
            self._nodes[id(node)] = node, node._replace(value=self.value(node.value), args=args)
        return self._nodes[id(node)][1]

    def graph(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot itself, if all of its sizes are fixed."""
        nodes = snapshot.nodes
        if id(nodes) not in self._lists:
            self._graphs.append(snapshot)
            named = tuple(map(self.node, nodes))
            is_same = all(new is old for new, old in zip(named, nodes))
            self._lists[id(nodes)] = nodes, nodes if is_same else named
        named = self._lists[id(nodes)][1]
        return snapshot if named is nodes else Snapshot(snapshot.name, named)

    def text(self, message: str) -> str:
        """A sentence that quotes size expressions, with their symbols named."""
        for symbol in self.symbols:
            if (size := dict(symbol.places).get(symbol.label, symbol.name)) != symbol.name:
                message = re.sub(rf"\b{re.escape(size)}\b", symbol.label, message)
        return SYMBOL_IN_TEXT.sub(lambda found: self._word(found[0]), message)

    def _word(self, word: str) -> str:
        if not re.fullmatch(r"(s|u|zu?f)\d+", word):  # f32, int64 and the like
            return word
        formula = self.formula(word)
        return f"({formula})" if re.search(r"[-+*/]", formula) else formula

    def _argument(self, argument: Argument, is_message: bool) -> Argument:
        if isinstance(argument, Snapshot):
            return self.graph(argument)
        return self.text(argument) if is_message and isinstance(argument, str) else argument

    def _named(self, expression: str) -> NamedSize:
        try:
            tree = self._renamed(syntax_tree(expression))
        except ValueError:  # a network's sizes need not be expressions
            return NamedSize(expression)
        size = NamedSize(tidy_text(tree))
        operations = sum(isinstance(part, OPERATIONS) for part in ast.walk(tree))
        size.is_long = operations > MOST_OPERATIONS or (
            operations > 0 and len(size) > LONGEST_FORMULA
        )
        with suppress(KeyError, ArithmeticError, TypeError, ValueError):
            example = evaluate(expression, self._examples)
            size.example = f"~{example:g}" if isinstance(example, float) else f"~{example}"
        return size

    def _renamed(self, tree: ast.expr) -> ast.expr:
        """A new tree. In it ``32*s0 - 2`` is ``x.2 - 2``, if the axis ``x.2`` is ``32*s0``."""
        text = ast.unparse(tree)
        if (own := linear_axis("", text)) and (axis := self._axis(SYMBOL.findall(text)[0])):
            return _in_terms_of(axis, own)
        match tree:
            case ast.BinOp(left, infix, right):
                return ast.BinOp(self._renamed(left), infix, self._renamed(right))
            case ast.Call(ast.Name(name), [left, right]) if name in SPELT_OUT:
                return ast.BinOp(self._renamed(left), SPELT_OUT[name](), self._renamed(right))
            case ast.Call(ast.Name(name), [left, right]) if name in RELATIONS:
                return ast.Compare(self._renamed(left), [RELATIONS[name]()], [self._renamed(right)])
            case ast.Call(function, terms):
                return ast.Call(function, list(map(self._renamed, terms)), [])
            case ast.Compare(left, relations, others):
                return ast.Compare(self._renamed(left), relations, list(map(self._renamed, others)))
            case ast.BoolOp(joint, terms):
                return ast.BoolOp(joint, list(map(self._renamed, terms)))
            case ast.UnaryOp(prefix, operand):
                return ast.UnaryOp(prefix, self._renamed(operand))
            case ast.Tuple(terms):
                return ast.Tuple(list(map(self._renamed, terms)))
            case ast.IfExp(condition, first, second):
                return ast.IfExp(*map(self._renamed, (condition, first, second)))
        return tree

    def _axis(self, name: str) -> Axis | None:
        while name not in self._axes and self._graphs:
            for symbol, label in _first_places(self._graphs.pop(0)):
                self._axes.setdefault(symbol, Axis(label))
        return self._axes.get(name)


def brief(value: Value, width: int | None = None) -> str:
    """A named value's text, with the example's size in the place of each long formula.

    If that is still wider than ``width``, the example's sizes stand for the names too.
    """
    text = str(shortened(value))
    return text if width is None or len(text) <= width else str(shortened(value, every=True))


def shortened(value: Value, every: bool = False) -> Value:
    def short(size: SizeExpression) -> SizeExpression:
        if not isinstance(size, NamedSize):
            return size
        return size.example if size.is_long or (every and size.example != UNKNOWN) else size

    if not _is_dynamic(value):
        return value
    return value._replace(
        shape=tuple(map(short, value.shape)),
        expression=str(short(value.expression)),
        items=tuple(shortened(item, every) for item in value.items),
    )


def long_sizes(value: Value) -> list[NamedSize]:
    """Those that ``brief`` never spells out, each once."""
    sizes = dict.fromkeys(value.expressions())
    return [size for size in sizes if isinstance(size, NamedSize) and size.is_long]


def _is_dynamic(value: Value) -> bool:
    if value.kind == "tuple":
        return any(map(_is_dynamic, value.items))
    return bool(value.expression) or any(isinstance(size, str) for size in value.shape)


def _in_terms_of(axis: Axis, size: Axis) -> ast.expr:
    """Both are made from one symbol."""
    ratio = Fraction(size.scale, axis.scale)
    tree: ast.expr = ast.Name(axis.label)
    offset = size.offset
    if ratio.denominator == 1:
        offset -= ratio.numerator * axis.offset
    else:
        tree = _plus(tree, -axis.offset)
    if ratio.numerator != 1:
        tree = ast.BinOp(ast.Constant(ratio.numerator), ast.Mult(), tree)
    if ratio.denominator != 1:
        tree = ast.BinOp(tree, ast.FloorDiv(), ast.Constant(ratio.denominator))
    return _plus(tree, offset)


def _plus(tree: ast.expr, number: int) -> ast.expr:
    sign = ast.Add() if number > 0 else ast.Sub()
    return ast.BinOp(tree, sign, ast.Constant(abs(number))) if number else tree


def _first_places(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Each symbol that is a whole axis or scalar of a node, with a label for that place."""
    for node in snapshot.nodes:
        for body in node.bodies if node.holds_bodies else ():
            yield from _first_places(body)
        for part in node.value.parts():
            sizes = {f"{node.name}.{axis}": size for axis, size in enumerate(part.shape)}
            for label, size in (sizes or {node.name: part.expression}).items():
                if isinstance(size, str) and SYMBOL.fullmatch(size):
                    yield size, label
