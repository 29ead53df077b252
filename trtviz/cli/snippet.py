"""``trtviz snippet``."""

from pathlib import Path

from compiler.files import write_atomically
from trtviz.cli.call import Call, Parser
from trtviz.snippet import torch_tensorrt_call


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.py", help="write it here")


def run(call: Call) -> int:
    code = torch_tensorrt_call(call.session, progress=call.progress)
    if path := call.arguments.output:
        write_atomically(path, code)
    call.answer({"code": code}, [f"Wrote {path}."] if path else code.splitlines())
    return 0
