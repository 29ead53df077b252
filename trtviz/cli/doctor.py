"""``trtviz doctor``."""

import importlib.util
import json
import platform
import shutil
from collections.abc import Iterator

from compiler import cache
from compiler.probe import MARK, Finding
from compiler.progress import Step
from compiler.settings import OPTIONS
from trtviz.cli.call import Call, Parser
from trtviz.errand import run_errand
from trtviz.version import VERSION

INSTALL_GRAPHVIZ = "apt install graphviz, brew install graphviz, or pip install pygraphviz"


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--library", choices=OPTIONS["library"].choices, default="auto")


def run(call: Call) -> int:
    """A gap is no failure: most of trtviz works with any of them."""
    call.progress(Step("Trying torch and TensorRT"))
    python = Finding("trtviz", True, f"{VERSION}, on Python {platform.python_version()}")
    findings = [python, *_probed(call.arguments.library), _graphviz(), _cache()]
    call.answer({"checks": [finding._asdict() for finding in findings]}, _lines(findings))
    return 0


def _probed(library: str) -> Iterator[Finding]:
    done = run_errand("compiler.probe", library)
    for line in done.stdout.splitlines():
        if line.startswith(MARK):
            yield Finding(*json.loads(line.removeprefix(MARK)))
    if done.returncode:
        said = next(reversed(done.stderr.strip().splitlines()), "")
        detail = f"the next check stopped with status {done.returncode}. {said}"
        yield Finding(
            "crash", False, detail, "pip install --force-reinstall 'tensorrt-rtx>=1.4,<1.7'"
        )


def _graphviz() -> Finding:
    if found := shutil.which("dot") or (importlib.util.find_spec("pygraphviz") and "pygraphviz"):
        return Finding("Graphviz", True, found)
    return Finding("Graphviz", False, "missing: maps can only be written as .dot", INSTALL_GRAPHVIZ)


def _cache() -> Finding:
    writable = cache.store("analyses", "doctor", b"")
    cache.forget("analyses", "doctor")
    if writable:
        return Finding("cache", True, str(cache.cache_folder()))
    detail = f"{cache.cache_folder()} cannot be written, so every start is a cold one"
    return Finding("cache", False, detail, "export TRTVIZ_CACHE_DIR=/a/folder/of/yours")


def _lines(findings: list[Finding]) -> Iterator[str]:
    for finding in findings:
        yield f"{'ok' if finding.ok else 'gap':<4} {finding.name:<9} {finding.detail}"
        if finding.remedy:
            yield f"{'':<14} To mend it: {finding.remedy}"
