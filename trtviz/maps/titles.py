"""Where frames' titles go. Graphviz draws edges through a cluster's label, but around a node.

So each title is a node, which unseen edges hold at the top of its frame.
"""

from collections import defaultdict
from collections.abc import Sequence

from trtviz.maps.drawing import Box, Cluster, Link


class Titles:
    def __init__(self, boxes: Sequence[Box], links: Sequence[Link]) -> None:
        around = {box.key: [frame for frame in box.frames if frame.title] for box in boxes}
        fed_within: dict[str, set[Cluster]] = defaultdict(set)
        for link in links:
            fed_within[link.target].update(around[link.source])
        self.above = {
            key: [frame for frame in frames if frame not in fed_within[key]]
            for key, frames in around.items()
        }
        """For each box, the frames in which nothing leads to it, outermost first."""
        frames = dict.fromkeys(frame for frames in around.values() for frame in frames)
        self.names = {frame: f"t{number}" for number, frame in enumerate(frames)}

    def holds(self, key: str, name: str) -> list[tuple[str, str]]:
        """The unseen edges from title to title, down to the box ``key``, whose node is ``name``."""
        chain = [self.names[frame] for frame in self.above[key]]
        return list(zip(chain, [*chain[1:], name]))

    def ranks(self, link: Link) -> int:
        """How far an edge must descend to leave room for the titles that it passes."""
        return 1 + len(self.above[link.target])
