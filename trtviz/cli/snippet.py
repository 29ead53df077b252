"""``trtviz snippet``."""

import re
from pathlib import Path

from compiler.base.files import write_atomically
from compiler.base.outputs import FileKind, head
from trtviz.cli.call import Call, Parser
from trtviz.snippet import SnippetCheck, check_script, write_script
from trtviz.snippet.script import LINE_STARTS

SNIPPET = re.compile(
    rb"(#.*\n)*import torch\nimport torch_tensorrt\nfrom torch\.export\.passes .*\n\n"
    rb"((%s).*\n)*"
    rb"compiled = torch_tensorrt\.dynamo\.compile\(\n(    .*\n)*\)\n"
    % "|".join(map(re.escape, LINE_STARTS)).encode()
)
"""From end to end: a snippet that has grown into a script is the user's own."""
SNIPPET_FILE = FileKind("a snippet", lambda path: SNIPPET.fullmatch(head(path)))


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.py", help="write it here")
    text = "do not check the script by running it with no engine built"
    parser.add_argument("--no-dry-run", action="store_true", help=text)
    parser.add_outputs(lambda call: {"output": SNIPPET_FILE})


def run(call: Call) -> int:
    """The script is the result, whatever its dry run gives, so that goes to standard error."""
    call.session.check_batches(progress=call.progress)
    script = write_script(call.session, progress=call.progress)
    if path := call.arguments.output:
        write_atomically(path, script.text)
    if call.arguments.no_dry_run:
        check = SnippetCheck("not_run", "No dry run was made.")
    else:
        check = check_script(call.session, script, call.progress)
    agreed = None if check.status == "not_run" else check.status == "agrees"
    data = {"code": script.text, "dry_run": {"agreed": agreed, **check._asdict()}}
    call.answer(data, [f"Wrote {path}."] if path else script.text.splitlines())
    if agreed is False:
        call.warn(check.message)
    elif not call.arguments.no_dry_run:
        call.tell(check.message)
    return 0
