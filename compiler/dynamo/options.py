"""The ``options`` of ``torch.compile``, and the settings that they give for one graph."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from compiler.base.errors import InputError, did_you_mean
from compiler.dynamo.weight_watch import CONTENTS, WATCHES
from compiler.graph.ranges import UNBOUNDED_FACTOR, UNBOUNDED_FLOOR, resolve_ranges
from compiler.graph.shape_profiles import resolve_profiles
from compiler.graph.symbols import Symbol, with_names
from compiler.partition.selectors import NODE_SETTINGS, SELECTOR, node_names
from compiler.pt2.graph_folder import node_prefix
from compiler.settings.options import OPTIONS, Settings, option_named
from compiler.worker.loaded_model import LoadedModel

SAVE, WATCH = "save", "watch"
OF_ONE_GRAPH = re.compile(r"g\d+_")
FOR_VERIFYING = ("inputs", "metrics", "reference", "program")
"""These are about a whole model's file, and change no engine."""
LARGEST_MEANT = 2**15
"""A higher limit on a size comes from a kernel's integer type, and not from the user."""


class Options(NamedTuple):
    settings: Settings
    folder: Path | None
    """Where the graphs are saved."""
    watch: str
    """How a change of the weights is noticed."""


def read_options(options: Mapping[str, Any] | None = None, mode: str | None = None) -> Options:
    """Takes what ``torch.compile`` passes to a backend."""
    if mode:
        raise InputError(
            f"mode={mode!r} is for Inductor. Give trtviz's settings as options, such as "
            'options={"precision": "fp16"}.'
        )
    if not isinstance(options, Mapping | None):
        raise InputError("options must be a dict. For Settings, pass settings.differences().")
    given = dict(options or {})
    folder = given.pop(SAVE, None)
    if folder is not None and not (isinstance(folder, str | os.PathLike) and os.fspath(folder)):
        raise InputError(f"The option save must be the path of a folder, not {folder!r}.")
    if (watch := given.pop(WATCH, CONTENTS)) not in WATCHES:
        raise InputError(f"The option watch must be {' or '.join(WATCHES)}, not {watch!r}.")
    settings = Settings().replace(**{_setting(key): value for key, value in given.items()})
    settings = settings.replace(**{name: OPTIONS[name].default for name in FOR_VERIFYING})
    path = None if folder is None else Path(folder).expanduser().absolute()
    return Options(settings, path, watch)


class GraphSettings:
    """The settings name nodes and sizes of the whole model, and a graph has only some of them."""

    def __init__(self, model: LoadedModel, number: int) -> None:
        self.model, self.prefix = model, node_prefix(number)
        self.notes: list[str] = []
        """What was left out, if the user may have meant it for this graph."""

    def narrow(self, settings: Settings, limits: Mapping[str, int]) -> Settings:
        """``limits`` has the most that dynamo allows an axis to be, by the axis's label."""
        nodes = {name: list(self._own_nodes(settings, name)) for name in NODE_SETTINGS}
        namings = [text for text in settings.size_names if self._has_size(text)]
        symbols = with_names(self.model.exported.symbols, namings)
        defaults = (_default_range(symbol, limits) for symbol in symbols)
        ranges = [text for text in defaults if text and not _misfit(symbols, text)]
        for text in settings.shape_ranges if symbols else ():
            if problem := _misfit(symbols, text):
                self.notes.append(f"The shape range {text} is not used here. {problem}")
            else:
                ranges.append(text)
        narrowed = settings.replace(**nodes, size_names=namings, shape_ranges=ranges)
        return self._calibrated(narrowed.replace(shape_profiles=list(self._profiles(narrowed))))

    def _profiles(self, settings: Settings) -> Iterator[str]:
        symbols = self.model.exported.symbols
        for profile in settings.shape_profiles if symbols else ():
            try:
                resolve_profiles(symbols, settings.shape_ranges, settings.size_names, [profile])
            except InputError as error:
                self.notes.append(f"The shape profile {profile} is not used here. {error}")
            else:
                yield profile

    def _own_nodes(self, settings: Settings, setting: str) -> Iterator[str]:
        for entry in getattr(settings, setting):
            if entry.startswith(self.prefix):  # the name is then as good as the selector
                selector = SELECTOR.fullmatch(entry)
                yield (selector["name"] if selector else entry).removeprefix(self.prefix)
            elif not OF_ONE_GRAPH.match(entry):
                yield from self._selected(Settings().replace(**{setting: entry}), setting)

    def _selected(self, settings: Settings, setting: str) -> list[str]:
        try:
            return node_names(settings, setting, self.model.exported.snapshot)
        except InputError:
            self.notes.append(f"{' '.join(settings.flags())} matches nothing in this graph.")
            return []

    def _has_size(self, naming: str) -> bool:
        try:
            with_names(self.model.exported.symbols, [naming])
        except InputError:
            return False
        return True

    def _calibrated(self, settings: Settings) -> Settings:
        try:
            self.model.input_sets(settings).check(settings)
        except InputError as error:
            self.notes.append(f"It is calibrated on this call, and not on calibration. {error}")
            return settings.replace(calibration=())
        return settings


def _setting(key: object) -> str:
    try:
        return option_named(str(key)).name
    except InputError:
        hint = did_you_mean(str(key), [*OPTIONS, SAVE, WATCH])
        raise InputError(
            f"The trtviz backend has no option {key!r}.{hint} Its options are save, watch and the "
            "settings, which `trtviz report --help` lists."
        ) from None


def _default_range(symbol: Symbol, limits: Mapping[str, int]) -> str:
    """Empty where the range of the export is what the user meant, or is the usual default."""
    known = [limits[axis.label] for axis in symbol.axes if axis.label in limits]
    axis = symbol.axis
    known += [] if symbol.max is None else [axis.size_at(symbol.max)]
    if not known or symbol.example is None:
        return ""
    high = min(known)
    if high > LARGEST_MEANT:
        high = min(high, max(UNBOUNDED_FACTOR * axis.size_at(symbol.example), UNBOUNDED_FLOOR))
    return f"{axis.label}={axis.size_at(max(symbol.min, 1))}:{high}"


def _misfit(symbols: tuple[Symbol, ...], text: str) -> str:
    """Why a range cannot serve the call that the graph is compiled for; empty if it can."""
    try:
        ranges = resolve_ranges(symbols, [text])
    except InputError as error:
        return str(error).replace("The model", "The graph")
    for symbol in symbols:
        low, _, high = ranges[symbol.name]
        if symbol.example is not None and not low <= symbol.example <= high:
            return f"In this call, {symbol.label} is {symbol.axis.size_at(symbol.example)}."
    return ""
