"""What a built engine does with a product whose operands are quantized."""

from typing import NamedTuple


class QuantizedProduct(NamedTuple):
    node: str
    reads: tuple[str, ...]
    """``int8``, ``int4`` or ``fp8`` for each operand that its kernel reads in that form."""

    def __str__(self) -> str:
        if not self.reads:
            return "no quantized kernel; the operands are widened to floats on every call"
        if len(self.reads) == 1:
            return f"reads one operand in {self.reads[0]}, and computes in floats"
        return f"multiplies {self.reads[0]} by {self.reads[1]}"
