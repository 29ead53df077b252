"""The result of verifying, for each output and each block."""

from collections.abc import Iterator

from textual.binding import Binding

from compiler.partition.result import without_prefix
from compiler.protocol.results import Comparison, Verification
from trtviz.tui.kit.lines import Line, Styled
from trtviz.tui.kit.reader import Reader
from trtviz.tui.panes.inspection import heading

RUNNERS = {
    "gpu": "Engines run on the GPU, against eager PyTorch.",
    "emulator": "Emulated on the CPU, against eager PyTorch. No engine was run.",
}
LISTED_CASES = 20


class VerificationScreen(Reader):
    BINDINGS = [Binding("B", "pass_on('B')", "Bisect")]

    def __init__(self, result: Verification) -> None:
        super().__init__(verdict(result), _lines(result))
        if not result.passed:
            self.HINTS = (("B", "find the node at fault"), *self.HINTS)


def verdict(result: Verification) -> str:
    where = "in the emulator" if result.runner == "emulator" else "on the GPU"
    return f"Verification {'passed' if result.passed else 'failed'} {where}"


def _lines(result: Verification) -> Iterator[Line]:
    yield [Styled(RUNNERS[result.runner], "muted")]
    yield from ([Styled(f"! {warning}", "warn")] for warning in result.warnings)
    yield from heading("Outputs")
    for output in result.outputs:
        yield _line(output.label or output.name, output)
        if output.over_the_set:
            yield [Styled(f"        {output.over_the_set}", "muted")]
    if result.remedies:
        yield from heading("Causes")
    for cause, remedy in result.remedies.items():
        yield [Styled(f"{cause}: ", "bold"), Styled(remedy)]
    if len(result.cases) > 1:
        yield from heading(result.batches_title(LISTED_CASES))
        yield from ([_sign(c.passed), Styled(str(c))] for c in result.worst_cases(LISTED_CASES))
    if result.blocks:
        yield from heading(
            "Blocks: the worst value that leaves each, with the error that it inherited"
        )
    for block in result.blocks:
        if block.worst:
            yield _line(f"{without_prefix(block.block)} {block.worst.name}", block.worst)


def _line(label: str, comparison: Comparison) -> Line:
    title = f"{label} [{comparison.cause}]" if comparison.cause else label
    limits = f" (atol {comparison.atol:.2g}, rtol {comparison.rtol:g})" if comparison.rtol else ""
    words = [Styled(f"{title:<18} ", "bold"), Styled(str(comparison)), Styled(limits, "muted")]
    return [_sign(comparison.passed), *words]


def _sign(passed: bool) -> Styled:
    return Styled("✓ ok    ", "good") if passed else Styled("✗ FAIL  ", "bold bad")
