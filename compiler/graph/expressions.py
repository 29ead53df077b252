"""Size expressions, read and computed by walking their syntax tree: nothing in them is run."""

import ast
import copy
import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any

MAX_LENGTH = 20_000
MAX_POWER_BITS = 512
SYMBOL = re.compile(r"\b[a-z]+\d+\b")
TO_INTEGER = re.compile(r"ToInt|floor|ceiling")
OPAQUE = "sqrt log2 log exp sin cos tan sinh cosh tanh asin acos atan"
Functions = Mapping[str, Callable[..., Any]]


def _power(base: Any, exponent: Any) -> Any:
    bits = base.bit_length() if isinstance(base, int) else 2
    if isinstance(exponent, int) and bits * abs(exponent) > MAX_POWER_BITS:
        raise ValueError("a power in a size expression is too large")
    return base**exponent


FUNCTIONS: Functions = {
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv", "Rational"], operator.truediv),
    **dict.fromkeys(["CeilToInt", "ceiling"], math.ceil),
    **dict.fromkeys(["FloorToInt", "floor"], math.floor),
    **dict.fromkeys(["PowByNatural", "FloatPow"], _power),
    **dict.fromkeys(["Eq", "Equality"], operator.eq),
    **dict.fromkeys(["Ne", "Unequality"], operator.ne),
    "Max": max,
    "Min": min,
    "Abs": abs,
    "ToFloat": float,
    "TruncToInt": math.trunc,
    "TruncToFloat": lambda x: math.trunc(x) * 1.0,
    "RoundToInt": round,
    "RoundDecimal": round,
    "CeilDiv": lambda a, b: -(-a // b),
    "ModularIndexing": lambda a, b, c: a // b % c,
    "Identity": lambda x: x,
    **{f"OpaqueUnaryFn_{name}": getattr(math, name) for name in OPAQUE.split()},
    "BitwiseFn_bitwise_and": operator.and_,
    "BitwiseFn_bitwise_or": operator.or_,
    "BitwiseFn_bitwise_xor": operator.xor,
    "Not": operator.not_,
    "GreaterThan": operator.ge,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "StrictLessThan": operator.lt,
    "And": lambda *terms: reduce(operator.and_, terms),
    "Or": lambda *terms: reduce(operator.or_, terms),
}
OPERATORS: Mapping[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
INFIX = {
    "Add": ast.Add,
    "Mul": ast.Mult,
    "Pow": ast.Pow,
    "FloorDiv": ast.FloorDiv,
    "CleanDiv": ast.FloorDiv,
}


@lru_cache(maxsize=4096)
def readable(stored: str) -> str:
    """An archive's ``Mul(Integer(2), Symbol('s0'))`` as ``2*s0``. Raises ValueError on code."""
    return tidy_text(_simplified(syntax_tree(stored)))


def tidy_text(tree: ast.expr) -> str:
    text = ast.unparse(_Subtractions().visit(copy.deepcopy(tree)))
    return text.replace(" * ", "*").replace(" // ", "//")


def evaluate(size: int | str, symbols: Mapping[str, Any], functions: Functions = FUNCTIONS) -> Any:
    """The value of ``size``. Raises KeyError for a symbol or function that is not given."""
    return _evaluated(syntax_tree(size), symbols, functions) if isinstance(size, str) else size


def holds(condition: str, symbols: Mapping[str, int]) -> bool:
    """False also where the condition cannot be computed, as when it divides by zero."""
    try:
        return bool(evaluate(condition, symbols))
    except (KeyError, ArithmeticError, TypeError, ValueError, RecursionError):
        return False


def symbols_in(expression: str) -> list[str]:
    return SYMBOL.findall(expression)


def is_data_dependent(expression: str) -> bool:
    """torch names the integers that it reads from tensor data ``u0``, ``u1`` and so on.

    Its floats are ``zuf0`` and so on, which matter only once an integer is made of them.
    """
    prefixes = ("u", "zu") if TO_INTEGER.search(expression) else "u"
    return any(name.startswith(prefixes) for name in symbols_in(expression))


@lru_cache(maxsize=4096)
def syntax_tree(text: str) -> ast.expr:
    """Callers share the tree, so none may change it."""
    if len(text) > MAX_LENGTH:
        raise ValueError("a size expression is too long")
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(f"{text[:60]!r} is not a size expression") from error


class _Subtractions(ast.NodeTransformer):
    """``a + -2*b`` as ``a - 2*b``. ``a + -b//4`` stays, since ``a - b//4`` rounds the other way."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add) and (negated := _without_minus(node.right)):
            return ast.BinOp(node.left, ast.Sub(), negated)
        return node


def _without_minus(tree: ast.expr) -> ast.expr | None:
    match tree:
        case ast.UnaryOp(ast.USub(), operand):
            return operand
        case ast.BinOp(ast.UnaryOp(ast.USub(), ast.Constant(1)), ast.Mult(), factor):
            return factor
        case ast.BinOp(left, ast.Mult(), factor) if rest := _without_minus(left):
            return ast.BinOp(rest, ast.Mult(), factor)
    return None


def _simplified(tree: ast.expr) -> ast.expr:
    match tree:
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]) if SYMBOL.fullmatch(name):
            return ast.Name(name)
        case ast.Call(ast.Name("Float"), [ast.Constant(str(digits))]):
            return ast.Constant(float(digits))
        case ast.Call(ast.Name("Integer"), [number]):
            return _simplified(number)
        case ast.Call(ast.Name(name), [_, _, *_] as terms) if name in INFIX:
            return reduce(lambda a, b: ast.BinOp(a, INFIX[name](), b), map(_simplified, terms))
        case ast.Call(ast.Name() as function, terms, []):
            return ast.Call(function, [_simplified(term) for term in terms], [])
        case ast.Tuple(terms):
            return ast.Tuple([_simplified(term) for term in terms])
        case ast.BinOp(left, infix, right):
            return ast.BinOp(_simplified(left), infix, _simplified(right))
        case ast.Compare(left, [relation], [right]):
            return ast.Compare(_simplified(left), [relation], [_simplified(right)])
        case ast.UnaryOp(prefix, operand):
            return ast.UnaryOp(prefix, _simplified(operand))
        case ast.Name() | ast.Constant(int() | float()):
            return tree
    raise ValueError(f"a size expression holds code: {ast.unparse(tree)[:60]!r}")


def _evaluated(tree: ast.expr, symbols: Mapping[str, Any], functions: Functions) -> Any:
    def value(term: ast.expr) -> Any:
        return _evaluated(term, symbols, functions)

    match tree:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Name(name):
            return name == "true" if name in ("true", "false") else symbols[name]
        case ast.BinOp(left, infix, right):
            return OPERATORS[type(infix)](value(left), value(right))
        case ast.Compare(left, [relation], [right]):
            return OPERATORS[type(relation)](value(left), value(right))
        case ast.BoolOp(joint, terms):
            return (all if isinstance(joint, ast.And) else any)(map(value, terms))
        case ast.IfExp(condition, first, second):
            return value(first if value(condition) else second)
        case ast.UnaryOp(prefix, operand):
            return OPERATORS[type(prefix)](value(operand))
        case ast.Call(ast.Name(name), terms):
            return functions[name](*map(value, terms))
    raise KeyError(ast.unparse(tree))
