"""``trtviz snippet``."""

import re
from pathlib import Path

from compiler.base.files import write_atomically
from compiler.base.outputs import FileKind, head
from trtviz.cli.call import Call, Parser
from trtviz.snippet import torch_tensorrt_call

SNIPPET = re.compile(
    rb"(#.*\n)*import torch\nimport torch_tensorrt\nfrom torch\.export\.passes .*\n\n"
    rb"((#|__import__|from torch\.export|program =|args, kwargs =).*\n)*"
    rb"compiled = torch_tensorrt\.dynamo\.compile\(\n(    .*\n)*\)\n"
)
"""From end to end: a snippet that has grown into a script is the user's own."""
SNIPPET_FILE = FileKind("a snippet", lambda path: SNIPPET.fullmatch(head(path)))


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.py", help="write it here")
    parser.add_outputs(lambda call: {"output": SNIPPET_FILE})


def run(call: Call) -> int:
    call.session.check_batches(progress=call.progress)
    code = torch_tensorrt_call(call.session, progress=call.progress)
    if path := call.arguments.output:
        write_atomically(path, code)
    call.answer({"code": code}, [f"Wrote {path}."] if path else code.splitlines())
    return 0
