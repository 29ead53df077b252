"""The least and the greatest value that an integer node can hold, whatever the inputs are."""

import operator
from collections.abc import Callable, Container, Iterable
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import fx

from compiler.graph.expressions import evaluate, symbols_in
from compiler.program.ops import Arguments, arguments, base_name
from compiler.program.private_bounds import is_at_most
from compiler.program.program import fake_of, weight_of

MAX_DEPTH = 32


class Bounds(NamedTuple):
    """The least and greatest value, both included. Each is an int or an expression of sizes."""

    low: Any
    high: Any

    def is_within(self, other: "Bounds") -> bool:
        return _is_ordered(other.low, self.low) and _is_ordered(self.high, other.high)

    @property
    def is_positive(self) -> bool:
        return _is_ordered(1, self.low)

    @property
    def is_negative(self) -> bool:
        return _is_ordered(self.high, -1)


class Prover:
    """Works out bounds, from one block's nodes only: its engine also serves every equal block."""

    def __init__(self, block: Container[fx.Node]) -> None:
        self._block = block
        self._known: dict[fx.Node, Bounds] = {}
        self._depth = 0

    def bounds(self, argument: Any) -> Bounds:
        """For a number, or a node that gives integers or bools."""
        fake = fake_of(argument)
        if isinstance(fake, int | torch.SymInt):
            return Bounds(fake, fake)
        if not isinstance(fake, torch.Tensor):
            return limits_of(torch.int64)
        if argument not in self._known:
            found, limits = self._derived(argument), limits_of(fake.dtype)
            self._known[argument] = found if found and _cannot_wrap(found, fake.dtype) else limits
        return self._known[argument]

    def _derived(self, node: fx.Node) -> Bounds | None:
        if weight := weight_of(node):
            content = weight.tensor()
            return Bounds(int(content.min()), int(content.max())) if content.numel() else None
        if node not in self._block or self._depth == MAX_DEPTH:
            return None
        if node.target is operator.getitem:
            return _part(node)
        rule = _RULES.get(base_name(node.target))
        if rule is None or not all(map(_is_whole, node.all_input_nodes)):
            return _positions(node) if base_name(node.target) in GIVE_POSITIONS else None
        self._depth += 1
        found = rule(self, arguments(node))
        self._depth -= 1
        return found


def limits_of(dtype: torch.dtype) -> Bounds:
    if dtype == torch.bool:
        return Bounds(0, 1)
    return Bounds(torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def _is_ordered(first: Any, second: Any) -> bool:
    excess = first - second
    symbols = set(symbols_in(str(excess)))
    if len(symbols) > 1 or not is_at_most(excess, 0):
        return False
    # torch takes each dynamic size to be 2 or more, but an engine also runs on smaller ones.
    try:
        return all(evaluate(str(excess), dict.fromkeys(symbols, size)) <= 0 for size in (0, 1))
    except (KeyError, ArithmeticError):
        return False


def _cannot_wrap(found: Bounds, dtype: torch.dtype) -> bool:
    limits = limits_of(dtype)
    if dtype != torch.int64:
        return found.is_within(limits)
    # A dynamic size may have no upper end, but it is far from the largest int64.
    return all(limits.low <= end <= limits.high for end in found if isinstance(end, int))


def _is_whole(node: fx.Node) -> bool:
    fake = fake_of(node)
    if isinstance(fake, torch.Tensor):
        return not (fake.is_floating_point() or fake.is_complex())
    return isinstance(fake, int | torch.SymInt)


GIVE_POSITIONS = ("argmax", "argmin", "argsort")
GIVE_VALUES_AND_POSITIONS = ("topk", "sort", "max", "min", "kthvalue", "median", "cummax", "cummin")


def _part(getitem: fx.Node) -> Bounds | None:
    whole = getitem.all_input_nodes[0]
    gives_positions = getitem.args[1] == 1 and base_name(whole.target) in GIVE_VALUES_AND_POSITIONS
    return _positions(whole) if gives_positions else None


def _positions(node: fx.Node) -> Bounds:
    given = arguments(node)
    x, dim = fake_of(given["self"]), given["dim"]
    return Bounds(0, (x.numel() if dim is None or not x.dim() else x.shape[dim]) - 1)


def _least(*ends: Any) -> Any:
    return reduce(lambda a, b: a if _is_ordered(a, b) else torch.sym_min(a, b), ends)


def _greatest(*ends: Any) -> Any:
    return reduce(lambda a, b: a if _is_ordered(b, a) else torch.sym_max(a, b), ends)


def _either(choices: Iterable[Bounds]) -> Bounds:
    lows, highs = zip(*choices)
    return Bounds(_least(*lows), _greatest(*highs))


BoundsRule = Callable[[Prover, Arguments], Bounds | None]
_RULES: dict[str, BoundsRule] = {}
"""For nodes that read no floats. Each is given the arguments by their names in the schema."""


def _rule(names: str) -> Callable[[BoundsRule], BoundsRule]:
    def register(function: BoundsRule) -> BoundsRule:
        _RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


@_rule("reshape _unsafe_view flatten unflatten squeeze unsqueeze expand expand_as permute t")
@_rule("transpose slice select narrow repeat flip roll clone contiguous to _to_copy type_as")
@_rule("gather index index_select take take_along_dim amax amin view_as reshape_as")
def _same_values(prover: Prover, given: Arguments) -> Bounds:
    return prover.bounds(given["self"])


@_rule("view")
def _view(prover: Prover, given: Arguments) -> Bounds | None:
    return None if "dtype" in given else prover.bounds(given["self"])


@_rule("arange")
def _arange(prover: Prover, given: Arguments) -> Bounds | None:
    if not prover.bounds(given.get("step", 1)).is_positive:
        return None
    start, end = fake_of(given.get("start", 0)), fake_of(given["end"])
    is_whole = all(isinstance(x, int | torch.SymInt) for x in (start, end))
    return Bounds(start, end - 1) if is_whole else None


@_rule("zeros zeros_like new_zeros")
def _zeros(prover: Prover, given: Arguments) -> Bounds:
    return Bounds(0, 0)


@_rule("cat stack")
def _joined(prover: Prover, given: Arguments) -> Bounds:
    return _either(map(prover.bounds, given["tensors"]))


@_rule("where")
def _where(prover: Prover, given: Arguments) -> Bounds:
    return _either(map(prover.bounds, (given["self"], given["other"])))


@_rule("clamp clip clamp_min clamp_max")
def _clamp(prover: Prover, given: Arguments) -> Bounds:
    found = prover.bounds(given["self"])
    for name, choose in (("min", _greatest), ("max", _least)):
        if given.get(name) is not None:
            found = Bounds(*map(choose, found, prover.bounds(given[name])))
    return found


@_rule("maximum")
def _maximum(prover: Prover, given: Arguments) -> Bounds:
    return Bounds(*map(_greatest, prover.bounds(given["self"]), prover.bounds(given["other"])))


@_rule("minimum")
def _minimum(prover: Prover, given: Arguments) -> Bounds:
    return Bounds(*map(_least, prover.bounds(given["self"]), prover.bounds(given["other"])))


@_rule("add")
def _add(prover: Prover, given: Arguments) -> Bounds | None:
    x, y = prover.bounds(given["self"]), prover.bounds(given["other"])
    return Bounds(x.low + y.low, x.high + y.high) if given["alpha"] == 1 else None


@_rule("sub")
def _sub(prover: Prover, given: Arguments) -> Bounds | None:
    x, y = prover.bounds(given["self"]), prover.bounds(given["other"])
    return Bounds(x.low - y.high, x.high - y.low) if given["alpha"] == 1 else None


@_rule("mul")
def _mul(prover: Prover, given: Arguments) -> Bounds | None:
    x, y = prover.bounds(given["self"]), prover.bounds(given["other"])
    has_no_negatives = _is_ordered(0, x.low) and _is_ordered(0, y.low)
    return Bounds(x.low * y.low, x.high * y.high) if has_no_negatives else None


@_rule("floor_divide div")
def _quotient(prover: Prover, given: Arguments) -> Bounds | None:
    x, y = prover.bounds(given["self"]), prover.bounds(given["other"])
    return Bounds(0, x.high // y.low) if _is_ordered(0, x.low) and y.is_positive else None


@_rule("remainder")
def _remainder(prover: Prover, given: Arguments) -> Bounds | None:
    divisor = prover.bounds(given["other"])
    return Bounds(0, divisor.high - 1) if divisor.is_positive else None
