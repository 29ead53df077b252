"""Following writes: which node holds the present value of each tensor, and of each view of it."""

from __future__ import annotations

from dataclasses import dataclass

from torch import fx

from compiler.lowering.passes.remove_mutation.views import View, inverse_of, scatter_through
from compiler.program.program import Program


@dataclass(eq=False)
class Storage:
    first: fx.Node
    """The node that made the memory."""
    writes: int = 0


@dataclass(eq=False)
class Alias:
    """A storage, seen through a chain of views."""

    storage: Storage
    value: fx.Node
    writes: int = 0
    """How many writes ``value`` has seen."""
    parent: tuple[Alias, View] | None = None

    def chain(self) -> list[tuple[Alias, View]]:
        """Each view with the alias that it is taken of, from the storage down to this one."""
        links, alias = [], self
        while alias.parent:
            links.append(alias.parent)
            alias = alias.parent[0]
        return links[::-1]

    @property
    def root(self) -> Alias:
        return self.chain()[0][0] if self.parent else self


class Memory:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.written: dict[Storage, Alias] = {}
        self._aliases: dict[fx.Node, tuple[Alias, int]] = {}

    def alias(self, node: fx.Node) -> Alias:
        if node not in self._aliases:
            self._aliases[node] = Alias(Storage(node), node), 0
        return self._aliases[node][0]

    def add_view(self, view: View) -> None:
        parent = self.alias(view.source)
        alias = Alias(parent.storage, view.node, parent.storage.writes, (parent, view))
        self.identify(view.node, alias)

    def identify(self, node: fx.Node, alias: Alias, is_current: bool = True) -> None:
        """``node`` is the same tensor as ``alias``."""
        self._aliases[node] = alias, alias.storage.writes if is_current else -1

    def refresh(self, node: fx.Node) -> None:
        """Make ``node`` read the present value of each input that has been written since."""
        for source in node.all_input_nodes:
            alias, writes = self._aliases.get(source, (None, 0))
            if alias and writes != alias.storage.writes:
                with self.program.rewriting(node):
                    node.replace_input_with(source, self.read(alias))

    def read(self, alias: Alias) -> fx.Node:
        stale = []
        while alias.parent and alias.writes != alias.storage.writes:
            stale.append((alias, alias.parent[1]))
            alias = alias.parent[0]
        value = alias.value
        for child, view in reversed(stale):
            value = self._set(child, view.taken_from(self.program, value))
        return value

    def write(self, alias: Alias, value: fx.Node) -> None:
        chain = alias.chain()
        views = [view for _, view in chain]
        bases = [self.read(parent) for parent, _ in chain]
        inverses = [inverse_of(view) for view in views]
        alias.storage.writes += 1
        self.written[alias.storage] = alias.root
        if None in inverses:
            # Views below this one may overlap, so they are undone at once, and read afresh.
            first = inverses.index(None)
            value = scatter_through(self.program, views[first:], bases[first], value)
            alias, chain = chain[first][0], chain[:first]
        self._set(alias, value)
        for (parent, view), base, inverse in reversed(list(zip(chain, bases, inverses))):
            assert inverse
            value = self._set(parent, inverse(self.program, view, base, value))

    def _set(self, alias: Alias, value: fx.Node) -> fx.Node:
        # An inverse that has nothing to do gives its input, which is of the same storage.
        alias.value, alias.writes = value, alias.storage.writes
        self.identify(value, alias)
        return value
