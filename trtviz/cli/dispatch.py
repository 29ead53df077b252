"""Runs a command, which is a module with ``add_arguments(parser)`` and ``run(call)``."""

import argparse
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path

import trtviz
from compiler.base.errors import InputError, TrtvizError, did_you_mean, first_line
from compiler.base.outputs import Occupied
from trtviz.cli.call import Call, Parser
from trtviz.cli.suggestions import for_command
from trtviz.version import VERSION

INTERRUPTED = 128 + signal.SIGINT


def run_command(words: list[str], commands: Mapping[str, str]) -> int:
    """``commands`` holds each command's summary. Gives the exit status."""
    call = Call(argparse.Namespace(json="--json" in words, debug="--debug" in words))
    try:
        return _dispatch(words, commands, call)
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
            message = for_command(str(error), call.arguments)
            call.fail(f"{message} --force replaces it." if isinstance(error, Occupied) else message)
            return error.exit_status
        call.fail(f"Unexpected {first_line(error)}. Run with --debug for the traceback.")
        return 1


def _dispatch(words: list[str], commands: Mapping[str, str], call: Call) -> int:
    if not words or words[0] in ("-h", "--help", "--version"):
        _overview(commands).parse_args(words or ["--help"])
    name, words = (words[0], words[1:]) if words[0] in commands else ("open", words)
    if name == "open" and words and _is_misspelt_command(words[0], commands):
        raise InputError(f"{words[0]} is no command and no file.{did_you_mean(words[0], commands)}")
    command = importlib.import_module(f"trtviz.cli.{name}")
    parser = Parser(prog=f"trtviz {name}", description=commands[name].capitalize() + ".")
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--debug", action="store_true", help="show tracebacks")
    call.arguments = parser.parse_args(words)
    with call:
        call.check_outputs()
        return command.run(call)


def _is_misspelt_command(word: str, commands: Mapping[str, str]) -> bool:
    return word.isalpha() and not Path(word).exists() and bool(did_you_mean(word, commands))


def _overview(commands: Mapping[str, str]) -> Parser:
    listing = "\n".join(f"  {name:<9}{summary}" for name, summary in commands.items())
    parser = Parser(
        prog="trtviz",
        usage="trtviz MODEL.pt2 [settings]\n       trtviz COMMAND [MODEL.pt2] [settings]",
        description=f"{trtviz.__doc__}\n\ncommands:\n{listing}",
        epilog="`trtviz COMMAND --help` lists the settings. New here? Try `trtviz demo`.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"trtviz {VERSION}")
    return parser
