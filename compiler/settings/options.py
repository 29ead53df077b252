"""Every setting, declared once. The flags, the TOML file, the TUI and the API all read this."""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

from compiler.base.batch_sources import batch_files
from compiler.base.errors import InputError, did_you_mean
from compiler.graph.ranges import parse_override
from compiler.graph.shape_profiles import overrides_in
from compiler.graph.symbols import parse_naming
from compiler.graph.values import DATA_TYPES
from compiler.settings.given_batches import as_sources
from compiler.settings.given_metrics import as_texts
from compiler.settings.metrics import parse_metric
from compiler.settings.targets import ABILITIES, Abilities

SettingPhase = Literal["load", "lower", "partition", "build", "run"]
"""The first step that a setting affects. Changing it repeats that step and the later ones."""
BATCH_SETTINGS = ("inputs", "calibration")
"""In Python, these also take the batches themselves."""


class Option(NamedTuple):
    """How one setting is presented and checked."""

    name: str
    flag: str
    kind: type
    """bool, int, float, str or tuple (of strings)."""
    default: Any
    phase: SettingPhase
    help: str
    metavar: str
    choices: tuple[str, ...]
    minimum: float

    @property
    def is_switched_off(self) -> bool:
        """Its one flag is the negative, as for ``--no-check``: ``bisect`` has a ``--check``."""
        return self.flag.startswith("--no-")

    @property
    def off_flag(self) -> str:
        return self.flag if self.is_switched_off else f"--no{self.flag[1:]}"


def _option(default: Any, phase: SettingPhase, help: str, **details: Any) -> Any:
    return field(default=default, metadata={"phase": phase, "help": help, **details})


def _list(flag: str, metavar: str, phase: SettingPhase, help: str, **details: Any) -> Any:
    return _option((), phase, help, flag=flag, metavar=metavar, **details)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a model is compiled. A list may be given as one string, and an op as the op object."""

    min_block_size: int = _option(
        5, "partition", "fewest compute nodes that are worth an engine", minimum=1
    )
    partitioner: str = _option(
        "adjacency", "partition", "how nodes are grouped", choices=("adjacency", "global")
    )
    exclude_ops: tuple[str, ...] = _list(
        "--exclude-op", "OP", "partition", "keep this op in PyTorch"
    )
    exclude_nodes: tuple[str, ...] = _list(
        "--exclude-node", "NAME", "partition", "keep this node in PyTorch"
    )
    exclude_modules: tuple[str, ...] = _list(
        "--exclude-module", "GLOB", "partition", "keep this module's nodes in PyTorch"
    )
    require_full_compilation: bool = _option(
        False, "partition", "fail unless one engine holds every node"
    )
    decline_dtypes: tuple[str, ...] = _list(
        "--decline-dtype", "DTYPE", "partition", "keep nodes of this dtype in PyTorch"
    )
    implicit_batch: bool = _option(False, "partition", "keep nodes that touch axis 0 in PyTorch")
    non_compute_ops: tuple[str, ...] = _list(
        "--non-compute-op", "OP", "partition", "do not count this op towards a block's size"
    )
    single_node_ops: tuple[str, ...] = _list(
        "--single-node-op", "OP", "partition", "a block with this op is never too small"
    )
    unbuildable_nodes: tuple[str, ...] = _list(
        "--unbuildable-node", "NAME", "partition", "the builder fails on this node; bisect sets it"
    )

    precision: str = _option(
        "fp32", "lower", "lowest floating-point precision", choices=("fp32", "fp16", "bf16")
    )
    fp32_nodes: tuple[str, ...] = _list(
        "--fp32-node", "PATTERN", "lower", "keep nodes whose name matches this glob in fp32"
    )
    fp32_ops: tuple[str, ...] = _list("--fp32-op", "OP", "lower", "keep this op in fp32")
    fp32_modules: tuple[str, ...] = _list(
        "--fp32-module", "GLOB[:OP]", "lower", "keep this module, or one op of it, in fp32"
    )
    max_output_threshold: float = _option(
        512.0, "lower", "keep nodes that see larger values in fp32; inf turns the rule off"
    )
    max_depth_of_reduction: float = _option(
        math.inf, "lower", "keep nodes that reduce over more elements in fp32"
    )
    narrow_float64: bool = _option(False, "lower", "compute float64 in float32, which TensorRT has")
    max_extra_work: float = _option(
        1.0,
        "lower",
        "scales the bounds on a conversion's extra work",
        minimum=0,
    )
    skip_passes: tuple[str, ...] = _list("--skip-pass", "NAME", "lower", "leave this pass out")
    validate_passes: bool = _option(False, "lower", "check that each pass keeps the outputs")
    target: str = _option("trtviz", "lower", "the compiler to debug", choices=tuple(ABILITIES))
    library: str = _option(
        "auto", "lower", "the TensorRT package", choices=("auto", "tensorrt", "tensorrt-rtx")
    )

    shape_ranges: tuple[str, ...] = _list(
        "--shape-range", "NAME=MIN:OPT:MAX", "build", "sizes that a dynamic axis is built for"
    )
    shape_profiles: tuple[str, ...] = _list(
        "--shape-profile", "NAME=MIN:OPT:MAX,...", "build", "narrower sizes with their own kernels"
    )
    size_names: tuple[str, ...] = _list(
        "--size-name", "NAME=INPUT.AXIS", "build", "your own name for a dynamic axis"
    )
    barriers: tuple[str, ...] = _list(
        "--barrier", "NODE", "build", "let TensorRT fuse nothing across this node's result"
    )
    build_timeout: float = _option(
        900.0, "run", "seconds after which one engine's build counts as hung", minimum=0.1
    )
    runner: str = _option("auto", "run", "what runs engines", choices=("auto", "gpu", "emulator"))
    cuda_graphs: bool = _option(True, "partition", "replay calls that repeat as CUDA graphs")
    check: bool = _option(
        True, "run", "each engine is tested on the GPU before it is handed over", flag="--no-check"
    )
    atol: float | None = _option(
        None, "run", "absolute tolerance; by default it suits the precision and values", kind=float
    )
    rtol: float | None = _option(
        None, "run", "relative tolerance; by default it suits the precision", kind=float
    )
    inputs: tuple[str, ...] = _list(
        "--inputs", "PATH", "run", "file or folder of batches to test on; it changes no engine"
    )
    metrics: tuple[str, ...] = _list(
        "--metric",
        "OUTPUT=METRIC",
        "run",
        "cosine:X, top1:X, atol:X, ignore or a function",
    )
    reference: str = _option("", "run", "another export to verify against", metavar="FILE")

    imports: tuple[str, ...] = _list(
        "--import", "MODULE", "load", "module or .py file with custom ops, converters or passes"
    )
    trust: bool = _option(
        False, "load", "let the model file run code: unpickle anything, call any op"
    )
    program: str = _option("", "load", "the program, in a file that has several", metavar="NAME")
    calibration: tuple[str, ...] = _list(
        "--calibration",
        "PATH",
        "load",
        "file or folder of batches for the precision rules",
    )

    def __post_init__(self) -> None:
        for name in BATCH_SETTINGS:
            object.__setattr__(self, name, as_sources(name, getattr(self, name)))
        object.__setattr__(self, "metrics", as_texts(self.metrics))
        for option in OPTIONS.values():
            object.__setattr__(self, option.name, _checked(option, getattr(self, option.name)))
        for text in chain(self.shape_ranges, *map(overrides_in, self.shape_profiles)):
            parse_override(text)
        for text in self.size_names:
            parse_naming(text)
        for text in self.metrics:
            parse_metric(text)
        object.__setattr__(self, "decline_dtypes", tuple(map(_dtype, self.decline_dtypes)))

    @property
    def abilities(self) -> Abilities:
        """What the chosen target can do."""
        return ABILITIES[self.target]

    def replace(self, **changes: Any) -> Settings:
        return dataclasses.replace(self, **{option_named(k).name: v for k, v in changes.items()})

    def toggled(self, name: str, item: str) -> Settings:
        """These settings with ``item`` added to the list ``name``, or taken out if it is there."""
        items = getattr(self, name)
        kept = tuple(other for other in items if other != item)
        return self.replace(**{name: kept if item in items else (*items, item)})

    def differences(self, base: Settings | None = None) -> dict[str, Any]:
        """The settings that differ from ``base``, or else from the defaults."""
        base = base or Settings()
        names = (name for name in OPTIONS if getattr(self, name) != getattr(base, name))
        return {name: getattr(self, name) for name in names}

    def of(self, *phases: SettingPhase) -> tuple[tuple[str, Any], ...]:
        """The settings of some phases, as a key."""
        names = [option.name for option in OPTIONS.values() if option.phase in phases]
        if self.validate_passes and "lower" in phases:  # the passes are judged by the tolerances
            names += ["atol", "rtol"]
        if "lower" in phases:  # autocast and the bounds on extra work look at the largest sizes
            names += ["shape_ranges", "size_names"]
        return tuple((name, getattr(self, name)) for name in names)

    def files(self) -> Iterator[Path]:
        """The files that a run with these settings may read."""
        for source in (*self.inputs, *self.calibration):
            yield from batch_files(source)
        if self.reference:
            yield Path(self.reference)
        for name in self.imports:
            if name.endswith(".py"):
                yield Path(name)
                continue
            # Wherever the module could be: asking importlib would run the packages above it.
            for root in (*sys.path, "."):
                place = Path(root, *name.split("."))
                yield from (Path(f"{place}.py"), place / "__init__.py")

    def flags(self) -> list[str]:
        """The command-line arguments that give these settings."""
        words: list[str] = []
        for name, value in self.differences().items():
            for item in value if isinstance(value, tuple) else [value]:
                flag = OPTIONS[name].off_flag if item is False else OPTIONS[name].flag
                words += [flag] if isinstance(item, bool) else [flag, str(item)]
        return words


def _describe(declared: dataclasses.Field[Any]) -> Option:
    details: Mapping[str, Any] = declared.metadata
    kind = details.get("kind", type(declared.default))
    return Option(
        name=declared.name,
        flag=details.get("flag", "--" + declared.name.replace("_", "-")),
        kind=kind,
        default=declared.default,
        phase=details["phase"],
        help=details["help"],
        metavar=details.get("metavar", "N" if kind is int else "X"),
        choices=details.get("choices", ()),
        minimum=details.get("minimum", 0),
    )


OPTIONS = {declared.name: _describe(declared) for declared in dataclasses.fields(Settings)}
DTYPE_ALIASES = {
    **{kind.short: name for name, kind in DATA_TYPES.items()},
    **{"fp32": "float32", "float": "float32", "fp16": "float16", "half": "float16"},
    **{"fp64": "float64", "double": "float64", "long": "int64", "int": "int32"},
}


def option_named(key: str) -> Option:
    """The option that ``key`` means: its name or its flag, with dashes or underscores."""
    name = key.strip().lstrip("-").replace("-", "_").lower()
    for option in OPTIONS.values():
        flag = option.flag[2:].replace("-", "_")
        if name == option.name or (name == flag and not option.is_switched_off):
            return option
    raise InputError(f"There is no setting {key!r}.{did_you_mean(name, OPTIONS)}")


def _checked(option: Option, value: Any) -> Any:
    if value is None and option.default is None:
        return None
    if option.kind is tuple:
        return _checked_list(option, value)
    if option.kind in (int, float):
        return _checked_number(option, value)
    if option.kind is str and isinstance(value, Path):
        return str(value)
    if not isinstance(value, option.kind):
        wanted = "true or false" if option.kind is bool else "a string"
        raise InputError(f"{option.name} must be {wanted}, not {value!r}.")
    return _checked_choice(option, str(value)) if option.choices else value


def _checked_list(option: Option, value: Any) -> tuple[str, ...]:
    one = isinstance(value, str) or callable(value) or not isinstance(value, Iterable)
    items = [value] if one else sorted(value, key=str) if isinstance(value, set) else list(value)
    if any(item is None or isinstance(item, int | float | list | dict) for item in items):
        raise InputError(f"{option.name} must be a string or a list of strings, not {value!r}.")
    return tuple(dict.fromkeys(filter(None, (str(item).strip() for item in items))))


def _checked_number(option: Option, value: Any) -> int | float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not number >= option.minimum or (option.kind is int and not number.is_integer()):
        wanted = "a whole number" if option.kind is int else "a number"
        raise InputError(
            f"{option.name} must be {wanted}, {option.minimum} or more, not {value!r}."
        )
    return int(number) if option.kind is int else number


def _checked_choice(option: Option, value: str) -> str:
    choice = value.strip().lower().replace("_", "-")
    if choice not in option.choices:
        choices, hint = ", ".join(option.choices), did_you_mean(choice, option.choices)
        raise InputError(f"{option.name} must be one of {choices}, not {value!r}.{hint}")
    return choice


def _dtype(text: str) -> str:
    name = text.lower().removeprefix("torch.")
    name = DTYPE_ALIASES.get(name, name)
    if name not in DATA_TYPES:
        raise InputError(f"There is no dtype {text!r}.{did_you_mean(name, DATA_TYPES)}")
    return name
