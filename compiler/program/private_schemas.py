"""An op's schema as text, which torch gives only through a private attribute."""

from typing import Any


def schema_text(op: Any) -> str:
    """Such as ``aten::lgamma(Tensor self) -> Tensor``. Without the attribute, the op's name."""
    return str(getattr(op, "_schema", op))
