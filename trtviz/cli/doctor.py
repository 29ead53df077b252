"""``trtviz doctor``."""

import importlib.util
import json
import platform
import shutil
from collections.abc import Iterator

from compiler.base import cache, state
from compiler.protocol.progress import Step
from compiler.protocol.results import CHECK_MARK, Check
from compiler.settings.options import OPTIONS
from trtviz.cli.call import Call, Parser
from trtviz.session.subprocesses import run_module
from trtviz.version import VERSION

INSTALL_GRAPHVIZ = "apt install graphviz, brew install graphviz, or pip install pygraphviz"


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--library", choices=OPTIONS["library"].choices, default="auto")


def run(call: Call) -> int:
    """A gap is no failure: most of trtviz works with any of them."""
    call.progress(Step("Trying torch and TensorRT"))
    python = Check("trtviz", True, f"{VERSION}, on Python {platform.python_version()}")
    checks = [python, *_probed(call.arguments.library), _graphviz(), _cache(), _state()]
    call.answer({"checks": [check._asdict() for check in checks]}, _lines(checks))
    return 0


def _probed(library: str) -> Iterator[Check]:
    done = run_module("compiler.worker.doctor", library)
    for line in done.stdout.splitlines():
        if line.startswith(CHECK_MARK):
            yield Check(*json.loads(line.removeprefix(CHECK_MARK)))
    if done.returncode:
        said = next(reversed(done.stderr.strip().splitlines()), "")
        detail = f"the next check stopped with status {done.returncode}. {said}"
        yield Check(
            "crash", False, detail, "pip install --force-reinstall 'tensorrt-rtx>=1.4,<1.7'"
        )


def _graphviz() -> Check:
    if found := shutil.which("dot") or (importlib.util.find_spec("pygraphviz") and "pygraphviz"):
        return Check("Graphviz", True, found)
    return Check("Graphviz", False, "missing: maps can only be written as .dot", INSTALL_GRAPHVIZ)


def _cache() -> Check:
    writable = cache.store("analyses", "doctor", b"")
    cache.forget("analyses", "doctor")
    if writable:
        return Check("cache", True, str(cache.cache_folder()))
    detail = f"{cache.cache_folder()} cannot be written, so every start is a cold one"
    return Check("cache", False, detail, "export TRTVIZ_CACHE_DIR=/a/folder/of/yours")


def _state() -> Check:
    writable = state.write("settings", "doctor", b"")
    state.forget("settings", "doctor")
    if writable:
        return Check("state", True, str(state.state_folder()))
    detail = f"{state.state_folder()} cannot be written, so no settings or profiles are remembered"
    return Check("state", False, detail, "export TRTVIZ_STATE_DIR=/a/folder/of/yours")


def _lines(checks: list[Check]) -> Iterator[str]:
    for check in checks:
        yield f"{'ok' if check.ok else 'gap':<4} {check.name:<9} {check.detail}"
        if check.remedy:
            yield f"{'':<14} To mend it: {check.remedy}"
