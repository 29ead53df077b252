"""The models, and the runs that several rows of the table share. Each is made once."""

import json
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.speed.keys import Waits, use_tui
from benchmarks.speed.processes import ROOT, Run, python, run

ZOO = ROOT / "tools/zoo.py"
# Read as text: importing the zoo would bring torch into the process that holds the stopwatch.
MODELS = re.findall(r"^@register\ndef (\w+)", ZOO.read_text(), re.MULTILINE)


class Exclusion(NamedTuple):
    """The same places in a model, by the op that each compiler lowers them to."""

    ours: str
    theirs: str


EXCLUSIONS = {
    "bert_base": Exclusion("layer_norm", "torch.ops.aten.native_layer_norm.default"),
    "llama_deep": Exclusion("silu", "torch.ops.aten.sigmoid.default"),
}


class Lab:
    def __init__(self, models: Path, scratch: Path, with_changes: bool) -> None:
        """``with_changes`` has the dry run compile a second time, which only some rows need."""
        self._models, self.scratch, self._with_changes = models, scratch, with_changes
        self.measured: dict[str, Any] = {}

    def warm_up(self) -> None:
        """So that neither side pays for compiling bytecode, or for reading its libraries."""
        run(python("compileall", "-q", ROOT / "compiler", ROOT / "trtviz", ROOT / "benchmarks"))
        code = "import textual.app, compiler.targets.torchtrt.package as p; p.load_torchtrt()"
        run([sys.executable, "-c", code])

    def model(self, name: str) -> Path:
        """Exported if it is missing, and read once, so that both sides find it in memory."""
        path = self._models / f"{name}.pt2"
        if not path.exists():
            run(python("tools.zoo", self._models, name))
        with path.open("rb") as stream:
            while stream.read(1 << 24):
                pass
        return path

    def empty_cache(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def cache_of(self, name: str) -> Path:
        """A cache in which the model has been lowered."""
        self.report(name)
        return self.scratch / name

    def report(self, name: str) -> Run:
        def measure() -> Run:
            command = python("trtviz", "report", self.model(name))
            return run(command, self.scratch / name)._replace(output="")

        return self.once(f"report {name}", measure)

    def dry_run(self, name: str) -> dict[str, float]:
        """``cold`` ends with its report, so the time that its process takes to exit is left out."""

        def measure() -> dict[str, float]:
            change = [EXCLUSIONS[name].theirs] if self._with_changes and name in EXCLUSIONS else []
            command, start = (
                python("benchmarks.speed.torchtrt", self.model(name), *change),
                time.time(),
            )
            figures = json.loads(run(command).output.splitlines()[-1])
            return {"cold": figures.pop("reported_at") - start, **figures}

        return self.once(f"dry run {name}", measure)

    def tui(self, name: str) -> Waits:
        op = EXCLUSIONS[name].ours if name in EXCLUSIONS else ""
        return self.once(f"tui {name}", lambda: use_tui(self.model(name), self.empty_cache(), op))

    def once(self, title: str, measure: Callable[[], Any]) -> Any:
        if title not in self.measured:
            print(title, file=sys.stderr, flush=True)
            self.measured[title] = measure()
        return self.measured[title]
