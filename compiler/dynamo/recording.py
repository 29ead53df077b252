"""Numbering the graphs of one use of the backend, and saving them with the breaks between them."""

import threading
import warnings
from collections.abc import Hashable, Sequence
from itertools import count
from types import CodeType
from typing import Any

import torch
from torch import fx
from torch.utils.weak import WeakIdKeyDictionary

from compiler.dynamo.aliases import tensors_in
from compiler.dynamo.breaks import described
from compiler.dynamo.builds import Fit, Prepared
from compiler.dynamo.folder_writer import check_folder, write_folder
from compiler.dynamo.naming import callers, function_name
from compiler.dynamo.options import Options
from compiler.graph.origin import Frame, Origin
from compiler.program.exporting import is_torchs
from compiler.program.private_dynamo import BreakEvent, final_break, traced_value
from compiler.program.private_versions import version_of
from compiler.pt2.graph_folder import GraphFolder, SavedGraph, Wire
from compiler.pt2.memory_archive import MemoryArchive
from compiler.settings.file import settings_text

NOT_SAVED = ("imports", "calibration", "shape_ranges", "shape_profiles", "size_names")
"""They name the user's files, or sizes that the graphs as one model may not have."""


class Recording:
    """The graphs and breaks that dynamo has met under one set of options."""

    def __init__(self, options: Options) -> None:
        self.options, self.folder = options, options.folder
        kept = options.settings.replace(**dict.fromkeys(NOT_SAVED, ()))
        if kept.require_full_compilation:  # it held for each graph, and would fail at each break
            kept = kept.replace(require_full_compilation=False, min_block_size=1)
        self.contents = GraphFolder((), (), settings_text(kept))
        self.tensors = WeakIdKeyDictionary()
        """The graph that last gave or took a tensor, where it did, and the tensor's version."""
        self.is_replaced = False
        """Another recording has taken over the folder."""
        self._numbers, self._lock = count(), threading.Lock()
        self._broken: list[tuple[str, str, int | None, int]] = []
        """The file, function and line that were being compiled at each break, and its index."""
        self._first_of: dict[Hashable, int] = {}
        self._functions: dict[tuple[str, str], CodeType] = {}
        if self.folder:
            check_folder(self.folder)

    def is_outdated_by(self, code: CodeType) -> bool:
        """Whether a function has been defined anew, as when a notebook's cell is run again."""
        return self._functions.get(_function_key(code), code) is not code

    def note_function(self, code: CodeType) -> None:
        """Many functions share a name: lambdas, torch's wrappers, and those that resume one."""
        is_own = not is_torchs(code.co_filename)
        if is_own and function_name(code.co_name) == code.co_name != "<lambda>":
            self._functions[_function_key(code)] = code

    def add_break(self, event: BreakEvent) -> None:
        """dynamo meets a break again in each function on the way to it."""
        found = described(event)
        known = [(each.source, each.reason) for each in self.contents.breaks]
        key = found.source, found.reason
        index = known.index(key) if key in known else len(known)
        if event.stack:
            root = event.stack[0]
            self._broken.append((root.filename, root.name, root.lineno, index))
        if index == len(known):
            self.contents = self.contents._replace(breaks=(*self.contents.breaks, found))
            self.write()

    def add_graph(self, traced: fx.GraphModule, function: str) -> "GraphRecord":
        number, steps = next(self._numbers), _steps(traced.graph)
        sources = [source for _, source in steps if source]
        likeness = function, steps, _parameter_shapes(traced.graph)
        first = self._first_of.setdefault(likeness, number)
        saved = SavedGraph(number, function, str(sources[0]) if sources else "", self._cause())
        if (event := final_break(traced)) and not self._has_break_at(event):
            self.add_break(event)
        return GraphRecord(self, saved._replace(replaces=None if first == number else first))

    def write(self, graph: SavedGraph | None = None, archive: MemoryArchive | None = None) -> None:
        if self.folder is None or self.is_replaced:
            return
        with self._lock:
            contents = self.contents
            if graph and not archive:
                contents = contents._replace(graphs=(*contents.graphs, graph))
            new = (graph, archive) if graph and archive else None
            self.contents = write_folder(self.folder, contents, new)

    def _cause(self) -> int | None:
        """The break in the nearest caller that has one. But for it, this would be no new graph."""
        for caller in callers():
            place = caller.f_code.co_filename, caller.f_code.co_name
            if breaks := [each for each in self._broken if each[:2] == place]:
                at_this_line = [each for each in breaks if each[2] == caller.f_lineno]
                return (at_this_line or breaks)[-1][3]
        return None

    def _has_break_at(self, event: BreakEvent) -> bool:
        places = {(frame.filename, frame.lineno) for frame in event.stack}
        return any((file, line) in places for file, _, line, _ in self._broken)


class GraphRecord:
    """One graph's part in a recording."""

    def __init__(self, recording: Recording, saved: SavedGraph) -> None:
        self._recording, self._saved, self.number = recording, saved, saved.number
        place = f" at {saved.source}" if saved.source else ""
        self.title = f"graph {saved.number} ({saved.function}{place})"

    def warn(self, text: str) -> None:
        warnings.warn(f"trtviz, {self.title}: {text}", stacklevel=2)

    def save(self, prepared: Prepared, values: Sequence[Any]) -> None:
        """Before anything is built, so that a graph which fails to build is there to bisect."""
        inputs = prepared.fit.named().items()
        written = tuple(name for name, position in inputs if position in prepared.written)
        wires = (self._wire(name, values[position]) for name, position in inputs)
        self._saved = self._saved._replace(written=written, wires=tuple(filter(None, wires)))
        self._recording.write(self._saved, prepared.archive)

    def note_failure(self, cause: str) -> None:
        if not self._saved.failure:
            self._saved = self._saved._replace(failure=cause)
            self._recording.write(self._saved)

    def note_values(self, fit: Fit, values: Sequence[Any], results: Sequence[Any]) -> None:
        if self._recording.folder is None:
            return
        inputs = [(name, values[position]) for name, position in fit.named().items()]
        for place, value in (*inputs, *enumerate(results)):
            if isinstance(value, torch.Tensor):
                self._recording.tensors[value] = self.number, place, version_of(value)

    def _wire(self, name: str, value: Any) -> Wire | None:
        if not isinstance(value, torch.Tensor) or value not in self._recording.tensors:
            return None
        graph, place, version = self._recording.tensors[value]
        return Wire(name, graph, place) if version == version_of(value) else None


def _function_key(code: CodeType) -> tuple[str, str]:
    """Each run of a notebook's cell has a file of its own."""
    is_cell = "ipykernel" in code.co_filename or code.co_filename.startswith("<")
    return "" if is_cell else code.co_filename, code.co_qualname


def _steps(graph: fx.Graph) -> tuple[tuple[str, Frame | None], ...]:
    """The ops that give tensors, with their lines. A recompile for dynamic sizes adds others."""
    ops = (node for node in graph.nodes if node.op.startswith("call"))
    return tuple(
        (str(node.target), Origin(stack=node.meta.get("stack_trace") or "").source)
        for node in ops
        if list(tensors_in(traced_value(node)))
    )


def _parameter_shapes(graph: fx.Graph) -> Hashable:
    fakes = map(traced_value, graph.find_nodes(op="placeholder"))
    return tuple(str(fake.shape) for fake in fakes if isinstance(fake, torch.nn.Parameter))
