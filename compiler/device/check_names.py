"""The names of an engine's check outputs, each a bool that is false where eager would have raised.

The message is spelled in the name, so that a stored engine needs nothing beside it. It names no
node, because equal blocks share one engine.
"""

PREFIX = "check_"
MAX_MESSAGE_BYTES = 200


def name_for(message: str) -> str:
    """In hexadecimal, since TensorRT puts names into the code that it generates."""
    return PREFIX + message.encode(errors="replace")[:MAX_MESSAGE_BYTES].hex()


def message_of(name: str) -> str | None:
    """The message of an engine's output, if that is a check."""
    if not name.startswith(PREFIX):
        return None
    return bytes.fromhex(name.removeprefix(PREFIX)).decode(errors="ignore")
