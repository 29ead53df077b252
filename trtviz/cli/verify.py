"""``trtviz verify``."""

from collections.abc import Iterator
from typing import Any

from compiler.protocol.results import Comparison, Verification
from trtviz.cli.call import Call, Parser

HEADINGS = {
    "gpu": "Engines run on the GPU, against eager PyTorch",
    "emulator": "Emulated on the CPU (no engine was built or run), against eager PyTorch",
}


def add_arguments(parser: Parser) -> None:
    parser.add_model()


def run(call: Call) -> int:
    partition = call.session.partition(progress=call.progress)
    result = call.session.verify(progress=call.progress)
    call.warn(*dict.fromkeys((*partition.warnings, *result.warnings)))
    if not partition.engines:
        call.warn("There is no engine, so only the lowering was checked. See `trtviz report`.")
    call.answer(verification_data(result), _lines(result))
    return int(not result.passed)


def verification_data(result: Verification) -> dict[str, Any]:
    blocks = [
        {
            "block": block.block,
            "passed": block.passed,
            "values": [v._asdict() for v in block.values],
        }
        for block in result.blocks
    ]
    outputs = [output._asdict() for output in result.outputs]
    return {"runner": result.runner, "passed": result.passed, "outputs": outputs, "blocks": blocks}


def _lines(result: Verification) -> Iterator[str]:
    yield HEADINGS[result.runner]
    yield from ("", "Outputs")
    yield from (_line(output.name, output) for output in result.outputs)
    if len(result.blocks) > 1:
        yield from (
            "",
            "Blocks (the worst value that leaves each, with the error that it inherited)",
        )
        yield from (_line(f"{b.block}: {b.worst.name}", b.worst) for b in result.blocks if b.worst)
    yield ""
    yield (
        "Passed."
        if result.passed
        else "FAILED. `trtviz bisect`, with the same flags, finds the node."
    )


def _line(label: str, comparison: Comparison) -> str:
    limits = f"  (atol {comparison.atol:.2g}, rtol {comparison.rtol:g})" if comparison.rtol else ""
    return f"  {'ok  ' if comparison.passed else 'FAIL'}  {label}  {comparison}{limits}"
