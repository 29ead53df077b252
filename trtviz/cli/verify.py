"""``trtviz verify``."""

from collections.abc import Iterator
from typing import Any

from compiler.protocol.results import Comparison, Verification
from trtviz.cli.call import Call, Parser
from trtviz.session.built_folder import is_built_folder, verify_folder

HEADINGS = {
    "gpu": "Engines run on the GPU, against {}",
    "emulator": "Emulated on the CPU (no engine was run), against {}",
}
LISTED_CASES = 8


def add_arguments(parser: Parser) -> None:
    parser.add_model()


def run(call: Call) -> int:
    result = _of_folder(call) if is_built_folder(call.arguments.model) else _of_model(call)
    call.answer(verification_data(result), _lines(result, call.settings.reference))
    return int(not result.passed)


def _of_folder(call: Call) -> Verification:
    result = verify_folder(call.arguments.model, call.settings, call.progress)
    call.warn(*result.warnings)
    return result


def _of_model(call: Call) -> Verification:
    partition = call.session.partition(progress=call.progress)
    result = call.session.verify(progress=call.progress)
    call.warn(*dict.fromkeys((*partition.warnings, *result.warnings)))
    if not partition.engines:
        call.warn("There is no engine, so only the lowering was checked. See `trtviz report`.")
    return result


def verification_data(result: Verification) -> dict[str, Any]:
    blocks = [
        {
            "block": block.block,
            "passed": block.passed,
            "values": [v._asdict() for v in block.values],
        }
        for block in result.blocks
    ]
    return {
        "runner": result.runner,
        "passed": result.passed,
        "outputs": [
            output._asdict() | {"spread": output.spread and output.spread._asdict()}
            for output in result.outputs
        ],
        "blocks": blocks,
        "cases": [case._asdict() for case in result.cases],
    }


def _lines(result: Verification, reference: str) -> Iterator[str]:
    yield HEADINGS[result.runner].format(reference or "eager PyTorch")
    yield from ("", "Outputs")
    for output in result.outputs:
        yield _line(output.label, output)
        if output.over_the_set:
            yield f"        {output.over_the_set}"
    if len(result.cases) > 1:
        yield from ("", result.batches_title(LISTED_CASES))
        yield from (f"  {_sign(c.passed)}  {c}" for c in result.worst_cases(LISTED_CASES))
    if len(result.blocks) > 1:
        yield from (
            "",
            "Blocks (the worst value that leaves each, with the error that it inherited)",
        )
        yield from (_line(f"{b.block}: {b.worst.name}", b.worst) for b in result.blocks if b.worst)
    yield ""
    yield from (f"{cause}: {remedy}" for cause, remedy in result.remedies.items())
    yield "Passed." if result.passed else "FAILED."


def _line(label: str, comparison: Comparison) -> str:
    limits = f"  (atol {comparison.atol:.2g}, rtol {comparison.rtol:g})" if comparison.rtol else ""
    cause = f"  [{comparison.cause}]" if comparison.cause else ""
    return f"  {_sign(comparison.passed)}  {label}  {comparison}{limits}{cause}"


def _sign(passed: bool) -> str:
    return "ok  " if passed else "FAIL"
