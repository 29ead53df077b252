"""A graph break in a few words, from dynamo's page of them."""

import re
import traceback

from compiler.dynamo.naming import function_name
from compiler.graph.origin import Origin
from compiler.program.private_dynamo import BreakEvent
from compiler.pt2.graph_folder import GraphBreak

PART = re.compile(r"^\s*(Explanation|Hint): (.*)", re.MULTILINE)
NO_HELP = ("Please report an issue", "This graph break is fundamental", "This is likely to be")
"""Hints that dynamo adds to whole classes of breaks."""


def described(event: BreakEvent) -> GraphBreak:
    frames = [(f.filename, f.lineno or 0, function_name(f.name), f.line) for f in event.stack]
    stack = "".join(traceback.StackSummary.from_list(frames).format())
    source = Origin(stack=stack).source
    parts = PART.findall(event.message)
    title = next(iter(event.message.strip().splitlines()), "Unknown").rstrip(".")
    explanation = next((text for kind, text in parts if kind == "Explanation"), "")
    hints = [text for kind, text in parts if kind == "Hint" and not text.startswith(NO_HELP)]
    reason = f"{title}. {explanation}" if explanation else title
    hint = min(hints, key=len, default="")
    return GraphBreak(_sentence(reason), str(source or ""), hint and _sentence(hint), stack)


def _sentence(text: str) -> str:
    return f"{text.strip().rstrip('.')}."
