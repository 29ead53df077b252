"""The entry point. A command is a module with ``add_arguments(parser)`` and ``run(call)``."""

import argparse
import gc
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

import trtviz
from compiler.base.errors import InputError, TrtvizError, did_you_mean, first_line
from compiler.base.outputs import Occupied
from trtviz.cli.call import Call, Parser
from trtviz.version import VERSION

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
    "compare": "show what two settings do differently",
    "profile": "time eager PyTorch, each block and each layer on the GPU",
    "snippet": "write the settings as a torch_tensorrt.dynamo.compile call",
    "doctor": "say what this machine can do, and how to mend each gap",
    "cache": "show or clear the cache",
}
INTERRUPTED = 128 + signal.SIGINT
OBJECTS_PER_COLLECTION = 100_000
"""The front holds plain data with few cycles. Python's 700 slows every start and key press."""


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is ours
        gc.set_threshold(OBJECTS_PER_COLLECTION)
    words = list(sys.argv[1:] if argv is None else argv)
    call = Call(argparse.Namespace(json="--json" in words, debug="--debug" in words))
    try:
        return _dispatch(words, call)
    except KeyboardInterrupt:
        call.fail("Interrupted.")
        return INTERRUPTED
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:
        if call.arguments.debug:
            traceback.print_exc()
        if isinstance(error, TrtvizError):
            call.fail(
                f"{error} --force replaces it." if isinstance(error, Occupied) else str(error)
            )
            return error.exit_status
        call.fail(f"Unexpected {first_line(error)}. Run with --debug for the traceback.")
        return 1


def _dispatch(words: list[str], call: Call) -> int:
    if not words or words[0] in ("-h", "--help", "--version"):
        _overview().parse_args(words or ["--help"])
    name, words = (words[0], words[1:]) if words[0] in COMMANDS else ("open", words)
    if name == "open" and words and _is_misspelt_command(words[0]):
        raise InputError(f"{words[0]} is no command and no file.{did_you_mean(words[0], COMMANDS)}")
    command = importlib.import_module(f"trtviz.cli.{name}")
    parser = Parser(prog=f"trtviz {name}", description=COMMANDS[name].capitalize() + ".")
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--debug", action="store_true", help="show tracebacks")
    call.arguments = parser.parse_args(words)
    with call:
        call.check_outputs()
        return command.run(call)


def _is_misspelt_command(word: str) -> bool:
    return word.isalpha() and not Path(word).exists() and bool(did_you_mean(word, COMMANDS))


def _overview() -> Parser:
    listing = "\n".join(f"  {name:<9}{summary}" for name, summary in COMMANDS.items())
    parser = Parser(
        prog="trtviz",
        usage="trtviz MODEL.pt2 [settings]\n       trtviz COMMAND [MODEL.pt2] [settings]",
        description=f"{trtviz.__doc__}\n\ncommands:\n{listing}",
        epilog="`trtviz COMMAND --help` lists the settings. New here? Try `trtviz demo`.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"trtviz {VERSION}")
    return parser
