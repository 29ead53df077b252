"""A quick search for barriers to fusion that make a wrong engine right."""

from collections.abc import Callable, Sequence

from compiler.graph.snapshot import Node

MAX_TRIALS = 12


def fewest_barriers(nodes: Sequence[Node], is_cured: Callable[[list[str]], bool]) -> list[str]:
    """The nodes to put a barrier after. Empty if even a barrier after every node does not help.

    A fault recurs in each layer of a model, so all nodes of one op are tried together.
    """
    floats = [node for node in nodes if "float" in node.value.dtype]

    def named(ops: Sequence[str]) -> list[str]:
        return [node.name for node in floats if node.op in ops]

    needed = list(dict.fromkeys(node.op for node in floats))
    if not needed or not is_cured(named(needed)):
        return []
    suspects, trials = _halves(needed), 1
    while suspects and trials < MAX_TRIALS:
        dropped = suspects.pop(0)
        rest = [op for op in needed if op not in dropped]
        trials += bool(rest)
        if rest and is_cured(named(rest)):
            needed = rest
        else:
            suspects += _halves(dropped)
    return named(needed)


def _halves(ops: list[str]) -> list[list[str]]:
    middle = len(ops) // 2
    return [ops[:middle], ops[middle:]] if middle else []
