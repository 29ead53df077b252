"""One run of a command: its arguments, its model, and where its words go."""

from __future__ import annotations

import argparse
import json
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

from compiler.base.errors import InputError
from compiler.base.files import descriptor_of
from compiler.base.outputs import Guard, Kind, check_distinct
from compiler.base.text import printable
from compiler.protocol.progress import Step
from compiler.settings.file import SETTINGS_FILE, read_settings
from compiler.settings.options import OPTIONS, Option, Settings
from trtviz.session.saved_graphs import default_settings, files_of

if TYPE_CHECKING:
    from trtviz.session.session import Session

GROUPS = {
    "partition": "partitioning",
    "lower": "lowering",
    "build": "building and running",
    "run": "building and running",
    "load": "loading",
}
READ_FILES = ("model", "load", "profile")
"""The arguments, apart from the settings, that name a file which a command reads."""
STDOUT = 1
ERASE_LINE = "\r\x1b[K"


class Parser(argparse.ArgumentParser):
    def __init__(self, **details: Any) -> None:
        super().__init__(allow_abbrev=False, **details)
        self.taking_flags: set[str] = set()
        """Options whose value may look like a flag, which argparse would not hand to them."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = iter(sys.argv[1:] if args is None else args)
        glued = [f"{w}={next(words, '')}" if w in self.taking_flags else w for w in words]
        return super().parse_known_args(glued, namespace)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def add_model(self) -> None:
        """The model, and every setting."""
        text = "a .pt2 file, as torch.export.save writes, or a folder of torch.compile's graphs"
        self.add_argument("model", type=Path, help=text)
        self.add_settings()

    def add_view_only(self) -> None:
        text = "only read the exported graph: nothing is lowered, and nothing in the file is run"
        self.add_argument("--view-only", action="store_true", help=text)

    def add_outputs(self, kinds: Callable[[Call], Mapping[str, Kind]]) -> None:
        """Declare what each argument that names an output writes, so that it is checked first."""
        text = "replace files of another kind, or that trtviz did not write; never an input"
        self.add_argument("--force", action="store_true", help=text)
        self.set_defaults(output_kinds=kinds)

    def add_settings(self) -> None:
        self.add_argument("--settings", type=Path, metavar="FILE.toml", help="flags add to it")
        groups = {title: self.add_argument_group(title) for title in dict.fromkeys(GROUPS.values())}
        for option in OPTIONS.values():
            groups[GROUPS[option.phase]].add_argument(
                option.flag, dest=option.name, **_flag(option)
            )


class Call:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self._has_spoken = False
        self._writes_to_stdout = False
        self._showing_progress = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.erase_progress()
        if "session" in vars(self):
            self.session.close()

    @cached_property
    def settings(self) -> Settings:
        """The file's settings, then the flags. A repeatable flag adds to the file's list."""
        path, imports, trust = self.arguments.settings, self.arguments.imports, self.arguments.trust
        if path:
            base = read_settings(path, imports=imports or (), trust=bool(trust))
        else:
            base = default_settings(model) if (model := self._model) else Settings()
        given = {
            name: value for name in OPTIONS if (value := getattr(self.arguments, name)) is not None
        }
        lists = {n: (*getattr(base, n), *v) for n, v in given.items() if isinstance(v, list)}
        return base.replace(**given | lists)

    @cached_property
    def session(self) -> Session:
        from trtviz.session.session import Session

        return Session(self.arguments.model, self.settings)

    @property
    def _model(self) -> Path | None:
        return vars(self.arguments).get("model")

    def check_outputs(self) -> None:
        """Refuse the command if one of its outputs would cost the user a file."""
        given = vars(self.arguments)
        kinds = given["output_kinds"](self) if "output_kinds" in given else {}
        outputs = [(given[name], kind) for name, kind in kinds.items() if given[name]]
        for path, kind in outputs:
            self.check_output(path, kind)
        check_distinct(outputs)
        self._writes_to_stdout = any(descriptor_of(path) == STDOUT for path, _ in outputs)

    def check_output(self, path: Path, kind: Kind) -> None:
        read = [vars(self.arguments).get(name) for name in READ_FILES]
        read += files_of(self._model) if self._model else ()
        if kind is not SETTINGS_FILE:  # settings may be saved into the file that they came from
            read.append(self.arguments.settings)
        Guard.of(self.settings.files(), *read, force=self.arguments.force).check(path, kind)

    def progress(self, step: Step) -> None:
        """One line that rewrites itself, and only on a terminal."""
        if sys.stderr.isatty():
            count = f" ({step.done}/{step.total})" if step.total > 1 else ""
            print(
                f"{ERASE_LINE}{printable(step.text)[:70]}{count}",
                end="",
                file=sys.stderr,
                flush=True,
            )
            self._showing_progress = True

    def answer(self, data: dict[str, Any], lines: Iterable[str]) -> None:
        """The command's result: ``data`` with ``--json``, else ``lines``."""
        self.erase_progress()
        self._has_spoken = True
        text = json_text(data) if self.arguments.json else "\n".join(map(printable, lines))
        # Where a file goes to standard output, these words would spoil it.
        stream = sys.stderr if self._writes_to_stdout and not self.arguments.json else sys.stdout
        encoding = stream.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)

    def warn(self, *warnings: str) -> None:
        for warning in warnings:
            self.tell(f"warning: {warning}")

    def tell(self, text: str) -> None:
        self.erase_progress()
        print(printable(text), file=sys.stderr)

    def fail(self, message: str) -> None:
        self.tell(f"trtviz: {' '.join(message.splitlines())}")
        if self.arguments.json and not self._has_spoken:
            self.answer({"error": message}, ())

    def erase_progress(self) -> None:
        if self._showing_progress:
            print(ERASE_LINE, end="", file=sys.stderr, flush=True)
            self._showing_progress = False


def json_text(data: Any) -> str:
    """JSON has no NaN or inf, so they are written as the strings "nan", "inf" and "-inf"."""
    try:
        return json.dumps(data, allow_nan=False)
    except ValueError:
        return json.dumps(_finite(data), allow_nan=False)


def _finite(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(item) for item in data]
    return repr(data) if isinstance(data, float) and not math.isfinite(data) else data


def _flag(option: Option) -> dict[str, Any]:
    """Values stay text here: ``Settings`` checks them, in the same words for flags and files."""
    if option.is_switched_off:
        return {"action": "store_false", "default": None, "help": f"without it, {option.help}"}
    if option.kind is bool:
        return {"action": argparse.BooleanOptionalAction, "help": option.help}
    if option.kind is tuple:
        return {
            "action": "append",
            "metavar": option.metavar,
            "help": f"{option.help} (repeatable)",
        }
    default = "" if option.default in (None, "") else f" (default {option.default})"
    return {"metavar": "|".join(option.choices) or option.metavar, "help": option.help + default}
