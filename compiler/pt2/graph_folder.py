"""The folder that ``torch.compile`` saves its graphs in: a .pt2 for each, and a manifest."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from compiler.base.errors import InputError, first_line
from compiler.base.formats import Format
from compiler.pt2.exported import MALFORMED

FORMAT = Format()
MANIFEST = "graphs.json"
KIND = "trtviz graphs"
GRAPH_FILE = re.compile(r"graph_\d+\.pt2")


class GraphBreak(NamedTuple):
    reason: str
    source: str
    """The user's line, as ``file:line``."""
    hint: str
    """What dynamo suggests; it may be empty."""
    stack: str
    """As Python prints one, from the compiled function inwards."""


class Wire(NamedTuple):
    """An input of a graph that was the very tensor which an earlier graph took or gave."""

    input: str
    graph: int
    value: int | str
    """The position of that graph's result, or the name of its input."""


class SavedGraph(NamedTuple):
    number: int
    function: str
    source: str
    """Where the graph's first op is, as ``file:line``."""
    after_break: int | None = None
    """The index of the break that made it a graph of its own."""
    replaces: int | None = None
    """The number of a graph for the same code, which this one is a recompile of."""
    file: str = ""
    """Empty if the graph could not be exported."""
    checksum: int = 0
    failure: str = ""
    written: tuple[str, ...] = ()
    """The inputs that it writes."""
    wires: tuple[Wire, ...] = ()


class GraphFolder(NamedTuple):
    graphs: tuple[SavedGraph, ...]
    breaks: tuple[GraphBreak, ...]
    settings: str
    """The options that the graphs were compiled with, as the text of a settings file."""

    @property
    def shown(self) -> list[SavedGraph]:
        """The graphs that make up the model, in order. A recompile takes the place of the first."""
        places: dict[int, SavedGraph] = {}
        for graph in (graph for graph in self.graphs if graph.file):
            places[graph.number if graph.replaces is None else graph.replaces] = graph
        return [places[number] for number in sorted(places)]

    @property
    def checksums(self) -> dict[str, int]:
        return {graph.file: graph.checksum for graph in self.graphs if graph.file}

    def text(self) -> str:
        graphs = [
            graph._asdict() | {"wires": [wire._asdict() for wire in graph.wires]}
            for graph in self.graphs
        ]
        breaks = [each._asdict() for each in self.breaks]
        record = {"kind": KIND, "format": FORMAT.current, "settings": self.settings}
        return json.dumps(record | {"graphs": graphs, "breaks": breaks}, indent=1) + "\n"


def graph_file(number: int) -> str:
    return f"graph_{number}.pt2"


def node_prefix(number: int) -> str:
    """What the names of a graph's nodes begin with, when all graphs are shown as one model."""
    return f"g{number}_"


def is_graph_folder(path: Path) -> bool:
    return os.path.isfile(path / MANIFEST)  # noqa: PTH113  (Path raises on too long a name)


def read_graph_folder(folder: Path) -> GraphFolder:
    path = folder / MANIFEST
    try:
        record = json.loads(path.read_bytes())
        if record["kind"] != KIND:
            raise ValueError("it is of another kind")
        record = FORMAT.upgraded(record, str(path))
        breaks = tuple(_break(each) for each in record["breaks"])
        graphs = tuple(_graph(each, len(breaks)) for each in record["graphs"])
        if len({graph.number for graph in graphs}) < len(graphs):
            raise ValueError("two graphs have one number")
        return GraphFolder(graphs, breaks, str(record["settings"]))
    except (*MALFORMED, OSError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged, or is not trtviz's ({first_line(error)}). Save the graphs again "
            'with options={"save": FOLDER}.'
        ) from error


def _break(record: Any) -> GraphBreak:
    return GraphBreak(*(str(record[name]) for name in GraphBreak._fields))


def _graph(record: Any, break_count: int) -> SavedGraph:
    number, after, replaces = int(record["number"]), record["after_break"], record["replaces"]
    if number < 0 or record["file"] not in ("", graph_file(number)):
        raise ValueError(f"it names the file {record['file']!r}")
    if after is not None and after not in range(break_count):
        raise ValueError(f"it has no break {after!r}")
    return SavedGraph(
        number=number,
        function=str(record["function"]),
        source=str(record["source"]),
        after_break=None if after is None else int(after),
        replaces=None if replaces is None else int(replaces),
        file=record["file"],
        checksum=int(record["checksum"]),
        failure=str(record["failure"]),
        written=tuple(map(str, record["written"])),
        wires=tuple(map(_wire, record["wires"])),
    )


def _wire(record: Any) -> Wire:
    value = record["value"] if isinstance(record["value"], int) else str(record["value"])
    return Wire(str(record["input"]), int(record["graph"]), value)
