"""``trtviz demo``."""

import tempfile
from contextlib import closing
from pathlib import Path

from compiler.base.errors import CheckFailed
from compiler.base.files import replacing
from compiler.base.outputs import HEAD_BYTES, FileKind
from compiler.protocol.progress import Step
from compiler.pt2.archive import Archive
from trtviz.cli import open as open_command
from trtviz.cli.call import Call, Parser
from trtviz.session.subprocesses import run_module


def add_arguments(parser: Parser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="only save the model")
    parser.set_defaults(view_only=False)
    parser.add_settings()
    parser.add_outputs(lambda call: {"output": FileKind("the demo model", _is_demo)})


def run(call: Call) -> int:
    call.settings  # noqa: B018  (a bad flag should not cost an export)
    call.progress(Step("Exporting the demo model"))
    if path := call.arguments.output:
        _export(path)
        call.answer({"model": str(path)}, [f"Saved {path}. Open it with: trtviz {path}"])
        return 0
    with tempfile.TemporaryDirectory(prefix="trtviz-") as folder:
        call.arguments.model = Path(folder) / "demo.pt2"
        _export(call.arguments.model)
        return open_command.run(call)


def _is_demo(path: Path) -> bool:
    with closing(Archive(path)) as archive:
        graph = archive.read_bounded(f"models/{archive.program}.json", HEAD_BYTES)
    return b"compiler.worker.demo.Demo" in graph


def _export(path: Path) -> None:
    with replacing(path) as scratch:
        done = run_module("compiler.worker.demo", str(scratch))
        if done.returncode:
            cause = next(reversed(done.stderr.strip().splitlines()), f"status {done.returncode}")
            raise CheckFailed(f"The demo could not be exported ({cause}). Run `trtviz doctor`.")
