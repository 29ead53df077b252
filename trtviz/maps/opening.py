"""Opening the largest box first, to whatever depth each part needs, until the page is full."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from compiler.graph.snapshot import Node
from trtviz.maps.attendants import reads_past_casts, with_attendants
from trtviz.maps.captions import block_frame
from trtviz.maps.drawing import Cluster
from trtviz.maps.groups import BoxGroup
from trtviz.maps.likeness import Likeness
from trtviz.maps.parts import Part, Tree, modules_of, relative, shared_level
from trtviz.maps.repeat_frames import repeat_frame
from trtviz.maps.subject import Subject

FULL_PAGE = 22
"""Boxes."""


class Page:
    """The boxes of a map while they are being opened. ``roots`` are the groups to start from."""

    def __init__(
        self,
        subject: Subject,
        roots: Sequence[BoxGroup],
        exact: Likeness | None,
        loose: Likeness | None,
    ) -> None:
        self.subject, self.parts = subject, list[Part]()
        self._root_of = {node.name: root for root in roots for node in root.nodes}
        self._twins = {
            node.name: root.pair[at :: len(root.nodes)]
            for root in roots
            for at, node in enumerate(root.nodes)
        }
        teams: dict[str, list[Node]] = {}
        for root in roots:
            teams |= (found := with_attendants(root.nodes))
            nodes = tuple(subject.snapshot[name] for name in found)
            self.parts.append(Part("module", nodes, frames=_frames_if_opened(subject, root)))
        self._unopened = set(self.parts)
        reads = reads_past_casts(subject.nodes)
        sizes = Counter(path for node in subject.nodes for path, _ in modules_of(node))
        self.tree = Tree(teams, reads, sizes, len(subject.nodes), exact, loose)

    def open_oversized(self) -> None:
        """No box holds more than a third of the nodes, unless it is a folded repeat."""
        self._open_all(
            lambda part: 3 * self._size(part) > self.tree.total and not self._is_repeat(part)
        )

    def open_to(self, depth: int) -> None:
        def is_shallow(part: Part) -> bool:
            if part.kind == "stretch":
                return any(member.kind != "stretch" for member in part.members)
            level = part.level if part.kind == "stack" else shared_level(part.nodes)
            return level < depth and any(shared_level([node]) > level for node in part.nodes)

        self._open_all(is_shallow)

    def open_expanded(self) -> None:
        """Opens whatever holds a module that the user named, and that module itself."""

        def hides_one(part: Part) -> bool:
            around = self.subject.expansions_around
            is_own = part.kind == "stretch" and not part.members
            outer = part.module[0] if part.kind == "stretch" else part.module[0].rpartition(".")[0]
            inside = {name for node in part.nodes for name in around(node.origin.module)}
            return not is_own and not inside.issubset(around(outer))

        self._open_all(hides_one)

    def fill(self) -> None:
        """When a box stays closed, so do all of less than half its size."""
        closed: set[Part] = set()
        least = 0
        while candidates := [p for p in self.parts if p not in closed and len(p.nodes) > 1]:
            part = max(candidates, key=self._size)
            if 2 * self._size(part) < least:
                return
            children = self.tree.children(part)
            if len(self.parts) + len(children) - 1 <= FULL_PAGE and self._is_worth_opening(part):
                self._replace(part, children)
            else:
                closed.add(part)
                least = max(least, self._size(part))

    def groups(self) -> list[BoxGroup]:
        return [self._group(part) for part in self.parts]

    def _is_worth_opening(self, part: Part) -> bool:
        """A stack comes apart when it is opened, which is worth it only if little else shows."""
        is_most = 2 * len(self.tree.with_attendants(part.nodes)) > self.tree.total
        return part.kind != "stack" or is_most or 2 * len(self.parts) < FULL_PAGE

    def _open_all(self, is_wanted: Callable[[Part], bool]) -> None:
        waiting, self.parts = self.parts[::-1], []
        while waiting:
            part = waiting.pop()
            if len(part.nodes) > 1 and is_wanted(part):
                waiting += reversed(self.tree.children(part))
            else:
                self.parts.append(part)

    def _replace(self, part: Part, children: list[Part]) -> None:
        at = self.parts.index(part)
        self.parts[at : at + 1] = children

    def _size(self, part: Part) -> int:
        drawn = max(part.members, key=lambda p: len(p.nodes)) if part.kind == "stack" else part
        return len(self.tree.with_attendants(drawn.nodes))

    def _is_repeat(self, part: Part) -> bool:
        return bool(part.kind == "stack" or part.copies or self._twins[part.nodes[0].name])

    def _group(self, part: Part) -> BoxGroup:
        root = self._root_of[part.nodes[0].name]
        if part in self._unopened and root.kind == "block":
            return root
        hidden = [node for copy in part.copies for node in copy]
        if part.kind == "stack":
            usual, layers = self.tree.usual(part), part.members
            hidden += [node for layer in layers if layer is not usual for node in layer.nodes]
            frame = repeat_frame([self.tree.with_attendants(layer.nodes) for layer in layers])
            part = replace(usual, frames=(*part.frames, frame), within=part.within)
        elif part in self._unopened:
            part = replace(part, level=shared_level(part.nodes))
        nodes, pair = map(self.tree.with_attendants, (part.nodes, hidden))
        pair += tuple(twin for node in nodes + pair for twin in self._twins[node.name])
        is_of_note = self.subject.reason(nodes[0]) or self.subject.changes
        if part.kind == "stretch" or (is_of_note and len(nodes) == 1):
            return BoxGroup("module", nodes, pair=pair, frames=part.frames)
        label = relative(part.module[0], part.within)
        return BoxGroup("module", nodes, part.module, pair, part.frames, label)


def _frames_if_opened(subject: Subject, root: BoxGroup) -> tuple[Cluster, ...]:
    """A block's name moves from its box to its frame."""
    if root.kind != "block":
        return root.frames
    return *root.frames[:-1], block_frame(subject, root._replace(kind="module"))
