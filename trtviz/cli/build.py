"""``trtviz build``."""

from collections.abc import Iterator
from pathlib import Path

from compiler.base.text import plural, scaled
from compiler.protocol.results import EngineResult
from compiler.runtime.manifest import BUILT_FOLDER
from trtviz.cli.call import Call, Parser
from trtviz.text.quantization import kernel_data, kernel_lines
from trtviz.text.tables import table


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    text = "write the engines, and all that trtviz.load(DIR) needs; without it, only fill the cache"
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help=text)
    parser.add_outputs(lambda call: {"output": BUILT_FOLDER})


def run(call: Call) -> int:
    session, folder = call.session, call.arguments.output
    call.warn(*session.partition(progress=call.progress).warnings)
    results = session.build(progress=call.progress)
    built, failed = [r for r in results if not r.fault], [r for r in results if r.fault]
    if not results:
        call.warn("There is no engine to build. `trtviz report` says why.")
    notes = [result.message for result in built if result.message]
    if folder and not failed:
        notes += session.save(folder, progress=call.progress, force=call.arguments.force)
    call.warn(*dict.fromkeys(notes))
    data = {
        "library": session.lowering().library,
        "engines": [
            {n: getattr(r, n) for n in ("block", "bytes", "cached", "seconds", "check")}
            | {"quantized": kernel_data(r)}
            for r in built
        ],
        "failed": [
            {n: getattr(r, n) for n in ("block", "message", "fault", "log")} for r in failed
        ],
    }
    call.answer(data, _lines(built, failed, folder))
    return int(bool(failed))


def _lines(
    built: list[EngineResult], failed: list[EngineResult], folder: Path | None
) -> Iterator[str]:
    rows = ((result.block, scaled(result.bytes, "B"), _history(result)) for result in built)
    yield from table(rows, "<><")
    yield from kernel_lines(built)
    yield from (f"  {result.block}  FAILED  {result.message}" for result in failed)
    if failed:
        untouched = f", so {folder} was left as it was" if folder else ""
        yield f"{plural(len(failed), 'engine')} failed{untouched}."
        yield "`trtviz bisect`, with the same settings, finds the node."
    elif folder:
        yield f"Wrote {plural(len(built), 'engine')} to {folder}."
        yield f"Run the model with trtviz.load({str(folder)!r})."
    else:
        yield f"Built {plural(len(built), 'engine')}. Add -o DIR to take the model away."


def _history(result: EngineResult) -> str:
    origin = "cached" if result.cached else f"built in {result.seconds:.1f} s"
    checked = {"passed": ", passed its check", "cured": ", cured", "untested": ", not checked"}
    return origin + checked.get(result.check, "")
