"""The entry point. It imports the rest only once it knows that ``compiler`` is trtviz's own."""

import gc
import json
import sys
from collections.abc import Sequence

from trtviz.session.own_compiler import CompilerHidden, require_own_compiler

COMMANDS = {
    "open": "open the terminal UI; the same as `trtviz MODEL`",
    "demo": "export a small model with typical problems, and open it",
    "report": "stages, coverage, blocks, and each fallback with its reason",
    "show": "any stage as text",
    "export": "a map of the partition or of a stage",
    "build": "build the engines",
    "verify": "compare the compiled model with eager PyTorch",
    "bisect": "find the culprits of a failure, and settings that cure it",
    "advise": "rank the blockers by payoff, and sweep the block size",
    "compare": "show what an edit of the model, or other settings, did",
    "scaffold": "write the skeleton of a converter for an op, and its test",
    "profile": "time eager PyTorch, each block and each layer on the GPU",
    "snippet": "write the settings as a torch_tensorrt.dynamo.compile call",
    "doctor": "say what this machine can do, and how to mend each gap",
    "cache": "show or clear the cache",
}
BAD_INPUT = 2
OBJECTS_PER_COLLECTION = 100_000
"""The front holds plain data with few cycles. Python's 700 slows every start and key press."""


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is ours
        gc.set_threshold(OBJECTS_PER_COLLECTION)
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        require_own_compiler()
    except CompilerHidden as error:
        print(f"trtviz: {error}", file=sys.stderr)
        if "--json" in words:
            print(json.dumps({"error": str(error)}))
        return BAD_INPUT
    from trtviz.cli.dispatch import run_command

    return run_command(words, COMMANDS)
