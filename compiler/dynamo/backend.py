"""The callable that ``torch.compile`` knows as ``backend="trtviz"``."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from torch import fx

from compiler.base.errors import InputError
from compiler.dynamo.compiled_graph import CompiledGraph
from compiler.dynamo.naming import Names
from compiler.dynamo.options import Options, read_options
from compiler.dynamo.recording import Recording
from compiler.program.private_dynamo import BreakEvent, listen_to_breaks, traced_frame


class Backend:
    __name__ = "trtviz"

    def __init__(self) -> None:
        self._recordings: dict[Hashable, Recording] = {}
        listen_to_breaks(self, self._note_break)

    def __call__(
        self, traced: fx.GraphModule, examples: Sequence[Any], **arguments: Any
    ) -> Callable[..., Any]:
        options, names = read_options(**arguments), Names(traced_frame())
        record = self._recording(options).add_graph(traced, names.function)
        compiled = CompiledGraph(traced, examples, names, options, record)
        return compiled.__call__

    def reset(self) -> None:
        """``torch.compiler.reset`` calls this. The next graph is the first of its folder again."""
        self._recordings.clear()

    def _note_break(self, arguments: Mapping[str, Any], event: BreakEvent) -> None:
        try:
            self._recording(read_options(**arguments)).add_break(event)
        except InputError as error:  # dynamo would report it as a fault of its own
            warnings.warn(f"trtviz: {error}", stacklevel=2)

    def _recording(self, options: Options) -> Recording:
        """A folder holds the graphs of the last settings that it was given with."""
        key, frame = options.folder or options.settings, traced_frame()
        known = self._recordings.get(key)
        is_outdated = known and frame and known.is_outdated_by(frame.code)
        if known is None or known.options != options or is_outdated:
            if known:
                known.is_replaced = True
            self._recordings[key] = Recording(options)
        if frame:
            self._recordings[key].note_function(frame.code)
        return self._recordings[key]
