"""A real converter and a real pass can be written with the public names alone."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import trtviz

EXAMPLES = Path(__file__).parents[2] / "examples"
EXTENSIONS = sorted([*EXAMPLES.glob("*_converter.py"), *EXAMPLES.glob("*_pass.py")])
# In a process of its own, since a registration cannot be undone.
CHECK = """
import sys, torch, trtviz
sys.path.append(sys.argv[1])
import fold_scale_pass, roll_converter

assert trtviz.converter_for("aten.roll.default") is roll_converter.roll

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.biased, self.plain = torch.nn.Linear(5, 5), torch.nn.Linear(5, 5, bias=False)

    def forward(self, x):
        rolled = x.roll((2, -7), (0, 1)), x.roll(3), x.roll(5, 1), x.roll(x.shape[0] - 1, 1)
        computed = torch.nn.functional.linear(x, x)
        return *rolled, self.biased(x) * 3.0, self.plain(x) * -2, computed * 2

torch.manual_seed(0)
model, rows = Model().eval(), torch.export.Dim("rows", min=2, max=9)
program = torch.export.export(model, (torch.randn(4, 5),), dynamic_shapes=[{0: rows}])
settings = trtviz.Settings(min_block_size=1, runner="emulator")
with trtviz.open(program, settings) as session:
    assert not session.partition().reasons, session.partition().reasons
    ops = [node.op for node in session.snapshot("lowered").ops]
    assert (ops.count("aten.roll.default"), ops.count("aten.mul.Tensor")) == (4, 1), ops
module = trtviz.compile(program, settings)
for count in (2, 4, 9):
    x = torch.randn(count, 5)
    torch.testing.assert_close(module(x), model(x))
"""


def imported_modules(tree):
    for statement in ast.walk(tree):
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)


@pytest.mark.parametrize("path", EXTENSIONS, ids=lambda path: path.name)
def test_the_examples_import_only_public_names(path):
    for name in imported_modules(ast.parse(path.read_text())):
        package, _, rest = name.partition(".")
        assert package in ("trtviz", "torch", *sys.stdlib_module_names)
        assert package != "trtviz" or rest in ("", *trtviz.__all__)


def test_the_roll_converter_and_the_folding_pass_agree_with_eager():
    subprocess.run([sys.executable, "-c", CHECK, EXAMPLES], check=True)
