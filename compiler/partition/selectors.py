"""Naming a node so that the name outlasts an edit of the model. No torch.

Export numbers its nodes, so after an edit ``pow_1`` may be another node. A selector, such as
``pow_1@norm:pow:0:3fa9c1d2``, adds the node's module, its op, its place among the like nodes of
that module, and a digest of its source. Only the part after the ``@`` counts. A node that lowering
made has the selector of the exported node that it is named after, with the rest of its name after
a ``+``. Any other node has a digest of the whole graph, and so is found in that graph alone.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from compiler.base.cache import digest
from compiler.base.errors import InputError
from compiler.graph.bodies import is_control_flow
from compiler.graph.origin import INSIDE_TORCH, Frame
from compiler.graph.snapshot import Node, Snapshot
from compiler.settings.options import OPTIONS, Settings

NODE_SETTINGS = ("exclude_nodes", "unbuildable_nodes", "fp32_nodes", "barriers")
SELECTOR = re.compile(
    r"(?P<name>[^@]+)@(?P<address>(?:[\w.]*:\w*:\d+:)?[0-9a-f]{8})(?:\+(?P<part>\w+))?"
)
PART = re.compile(r"_(?=[^\d])")
"""Where a pass may have added to a name. A number there would be export's own."""
DIGEST_LENGTH = 8


def with_selectors(settings: Settings, exported: Snapshot) -> Settings:
    """The settings as they are saved: a selector for each node's name. Patterns stay."""
    settings = with_names(settings, exported)
    changes, addresses = {}, _addresses(exported)
    for setting in NODE_SETTINGS:
        # Torch-TensorRT numbers the nodes anew as it lowers them, which is after it casts.
        is_renumbered = not settings.abilities.is_own and setting != "fp32_nodes"
        changes[setting] = [
            addresses.selector(name, is_renumbered) if name.isidentifier() else name
            for name in getattr(settings, setting)
        ]
    return settings.replace(**changes)


def with_names(settings: Settings, exported: Snapshot) -> Settings:
    """The settings with each selector's node by the name that it has in this export."""
    return settings.replace(**{key: node_names(settings, key, exported) for key in NODE_SETTINGS})


def node_names(settings: Settings, setting: str, exported: Snapshot) -> list[str]:
    """The entries of one of ``NODE_SETTINGS``, with names in the place of selectors."""
    entries = getattr(settings, setting)
    if not any(map(SELECTOR.fullmatch, entries)):
        return list(entries)
    addresses = _addresses(exported)
    return [_name(entry, setting, addresses) for entry in entries]


def names_nodes(settings: Settings) -> bool:
    return any(getattr(settings, setting) for setting in NODE_SETTINGS)


def _name(entry: str, setting: str, addresses: "_Addresses") -> str:
    selector = SELECTOR.fullmatch(entry)
    if selector is None:
        return entry
    if selector["address"] == addresses.whole_graph:
        return selector["name"]
    if name := addresses.names.get(selector["address"]):
        return f"{name}_{selector['part']}" if selector["part"] else name
    raise InputError(
        f"{OPTIONS[setting].flag} {entry} was saved for another export of the model, and its node "
        "is gone from this one, or cannot be told from others: its module or its source has "
        "changed. Drop it from the settings and bisect again, or give the node's present name."
    )


class _Addresses:
    """What each exported node is known by, apart from its name."""

    def __init__(self, exported: Snapshot) -> None:
        self.names = _by_address(exported)
        self.whole_graph = digest(self.names)[:DIGEST_LENGTH]
        self.names |= _within_bodies(exported, self.names)
        self._by_name = {name: address for address, name in reversed(self.names.items())}

    def selector(self, name: str, is_renumbered: bool) -> str:
        if not is_renumbered:
            if name in self._by_name:
                return f"{name}@{self._by_name[name]}"
            for joint in reversed(list(PART.finditer(name))):
                if address := self._by_name.get(name[: joint.start()]):
                    return f"{name}@{address}+{name[joint.end() :]}"
        return f"{name}@{self.whole_graph}"


_addresses = lru_cache(maxsize=2)(_Addresses)


def _by_address(graph: Snapshot, *holder: object) -> dict[str, str]:
    """The names of one graph's nodes. ``holder`` tells which body it is, if it is one."""
    nodes = list(_with_inlined_bodies(graph))
    ops = {node.name: node.op for node in (*graph.nodes, *nodes)}
    members = _numbered_members(nodes)
    groups: dict[tuple[object, ...], list[Node]] = defaultdict(list)
    for node in nodes:
        groups[node.origin.modules[-1:], node.op, _code(_own_frames(node))].append(node)
    names: dict[str, str] = {}
    for likeness, group in groups.items():
        # Only the order tells these apart, so their number and surroundings must hold too.
        surroundings = [_surroundings(node, ops) for node in group] if len(group) > 1 else []
        containers = [members[path] for path, _ in _numbered(group[0].origin.module)]
        source = digest(likeness, surroundings, containers, *holder)[:DIGEST_LENGTH]
        for place, node in enumerate(group):
            module, op = (_plain(text) for text in (node.origin.module, node.short_op))
            names[f"{module}:{op}:{place}:{source}"] = node.name
    return names


def _within_bodies(graph: Snapshot, names: dict[str, str]) -> dict[str, str]:
    """The same for the bodies of its branches and loops, given the graph's own ``names``.

    Export gives all nodes of a body one source line, so no edit shows there. The ops of the whole
    body stand in for it.
    """
    addresses, found = {name: address for address, name in names.items()}, dict[str, str]()
    for node in filter(is_control_flow, _with_inlined_bodies(graph)):
        for index, body in enumerate(node.bodies):
            inner = _by_address(body, addresses[node.name], index, [op.op for op in body.ops])
            found |= inner | _within_bodies(body, inner)
    return found


def _with_inlined_bodies(graph: Snapshot) -> Iterator[Node]:
    """The ops, with those of ``no_grad`` and ``autocast`` regions, which lowering joins to them."""
    for node in graph.ops:
        for body in node.bodies if node.op.startswith("higher_order.wrap_with_") else ():
            yield from _with_inlined_bodies(body)
        yield node


def _own_frames(node: Node) -> tuple[Frame, ...]:
    """From the innermost module's ``forward`` inwards: an edit of a caller leaves these alone."""
    frames = node.origin.frames
    starts = [index for index, frame in enumerate(frames) if frame.function == "forward"]
    return frames[max(starts, default=0) :]


def _code(frames: Iterable[Frame]) -> tuple[str, ...]:
    """The text of the user's lines, which stays as files move and lines are added."""
    return tuple("".join(f.code.split()) for f in frames if not INSIDE_TORCH.search(f.file))


def _surroundings(node: Node, ops: dict[str, str]) -> tuple[object, ...]:
    return _code(node.origin.frames), [ops.get(name) for name in node.inputs]


def _numbered_members(nodes: Iterable[Node]) -> dict[str, list[tuple[str, str]]]:
    """The number and class of each member of each list of modules. An insertion renumbers them."""
    members: dict[str, list[tuple[str, str]]] = defaultdict(list)
    classes = dict(module for node in nodes for module in node.origin.modules)
    for container, number in sorted({pair for path in classes for pair in _numbered(path)}):
        kind = classes.get(f"{container}.{number}".lstrip("."), "")
        members[container].append((number, kind))
    return members


def _numbered(path: str) -> list[tuple[str, str]]:
    """Each list of modules along a module's path, with the number of the member on the path."""
    parts = path.split(".")
    return [(".".join(parts[:end]), part) for end, part in enumerate(parts) if part.isdigit()]


def _plain(text: str) -> str:
    """With nothing that a shell or a list of settings would split or expand."""
    return re.sub(r"[^\w.]", "_", text)
