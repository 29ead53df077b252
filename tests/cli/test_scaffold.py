"""``trtviz scaffold``: its test fails until the converter is written, and only if that is right."""

import ast
import json
import runpy
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from torch.export import Dim

import trtviz as package
from compiler.convert import families, registry  # noqa: F401  (ours must be in the copy)
from compiler.program.private_schemas import schema_text
from tests.pt2.archives import GRAPH, graph_of, members, zipped
from tests.support import export
from trtviz.session import session
from trtviz.session.executors import InProcess

UNWRITTEN = 'raise Decline("its converter is not written yet")'
PAYLOAD = "\"'\n\r\x0c'''\"\"\"\nopen('injected', 'w')  # \\"
OPS = """
import torch

torch.library.define(
    "scaffolded::mix",
    "(Tensor[] xs, Tensor lambda, Tensor? bias, SymInt net, str mode, *, float gain=1.0) "
    "-> (Tensor, Tensor)",
)


@torch.library.impl("scaffolded::mix", "cpu")
def mix(xs, scale, bias, n, mode, *, gain=1.0):
    return xs[0] * 2, (xs[0] - xs[1]) * scale * gain + n


@torch.library.register_fake("scaffolded::mix")
def _(xs, scale, bias, n, mode, *, gain=1.0):
    return torch.empty_like(xs[0]), torch.empty_like(xs[0])
"""


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.rand(4))

    def forward(self, x):
        mix, rows = torch.ops.scaffolded.mix, x.shape[0]
        y = mix([x, x.cos()], self.scale, None, rows, PAYLOAD, gain=0.5)[1]
        return mix([y, x], self.scale, None, 2 * rows, "")[1]


@cache
def blocked():
    def model(x):
        gammas = torch.lgamma(x + 2), torch.lgamma(x + 3), torch.lgamma(x[0].half() + 2)
        return *gammas, torch.lgamma(x.double()), torch.rand_like(x), torch.dropout(x, 0.5, False)

    return export(model, torch.rand(3, 5))


@pytest.fixture(autouse=True)
def _contained(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(session, "Worker", InProcess)
    monkeypatch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


def outcomes(written, body=UNWRITTEN):
    """Run the tests that were written, with this body in the converter. Gives each one's error."""
    converter, skeleton = Path(written["converter"]), Path(written["converter"]).read_text()
    converter.write_text(skeleton.replace(UNWRITTEN, body))
    try:
        tests = [f for name, f in runpy.run_path(written["test"]).items() if name[:5] == "test_"]
        return [error_of(test) for test in tests]
    finally:
        converter.write_text(skeleton)
        del sys.modules[converter.stem]


def error_of(test):
    try:
        test()
    except AssertionError as error:
        return str(error)
    return None


STIRLING = """from trtviz.numerics import log, widened
    x = widened(x)
    y = x + 3
    series = 1 / (y * 12) - 1 / (y * y * y * 360) + 0.9189385332
    return (y - 0.5) * log(y) - y + series - log(x * (x + 1) * (x + 2))"""


def test_the_test_fails_until_the_converter_is_written_and_right(trtviz):
    written = trtviz("scaffold", blocked(), "aten::lgamma", "--json").data
    assert written["nodes"] == ["lgamma", "lgamma_2"]  # one is alike, and one is float64
    skeleton, test = (Path(written[key]).read_text() for key in ("converter", "test"))
    assert "aten::lgamma(Tensor self) -> Tensor" in skeleton
    assert "torch.float32, (3, 5))" in test and "torch.float16, (5,))" in test
    imports = [node for node in ast.parse(skeleton).body if isinstance(node, ast.ImportFrom)]
    assert [node.module for node in imports] == ["trtviz"]
    assert {alias.name for alias in imports[0].names} <= set(package.__all__)
    assert all("not written yet" in error for error in outcomes(written))
    assert all("out of tolerance" in error for error in outcomes(written, "return x - 2"))
    assert outcomes(written, STIRLING) == [None, None]


def test_an_op_within_a_branch_is_scaffolded_and_traced(trtviz):
    def model(x):
        return torch.cond(x.sum() < 0, lambda t: torch.lgamma(t + 2), torch.sin, (x,))

    path = export(model, torch.rand(3, 5))
    ran = trtviz("scaffold", path, "lgamma", "--json")
    assert ran.data["nodes"] == ["lgamma"] and not ran.err
    assert all("out of tolerance" in error for error in outcomes(ran.data, "return x - 2"))
    assert outcomes(ran.data, STIRLING) == [None]
    traced = trtviz("show", path, "--trace", "lgamma", "--json")
    assert traced.data["node"]["name"] == "cond" and "lgamma is within cond" in traced.err


def hostile_copy(path):
    """With the payload in a node's name and in every source line."""
    contents = members(path)
    document, line = json.loads(contents[GRAPH]), PAYLOAD.replace("\n", "\r")
    for node in graph_of(document)["nodes"]:
        node["metadata"]["stack_trace"] = f'File "{line}.py", line 1, in f\n {line}'
    text = json.dumps(document).replace('"name": "mix"', f'"name": {json.dumps("mix" + PAYLOAD)}')
    return zipped("hostile.pt2", contents | {GRAPH: text})


def test_a_custom_op_with_dynamic_sizes_and_hostile_text(trtviz, tmp_path):
    Path("scaffolded_ops.py").write_text(OPS)
    sys.path.append(str(tmp_path))
    __import__("scaffolded_ops")
    model = hostile_copy(export(Mixed(), torch.randn(3, 4), dynamic=({0: Dim("rows", max=8)},)))
    flags = ("--import", "scaffolded_ops.py", "-o", "new/folder", "--json")
    written = trtviz("scaffold", model, "scaffolded::mix", *flags).data
    assert PAYLOAD in written["nodes"][0]
    [function] = [
        n for n in ast.parse(Path(written["converter"]).read_text()).body if hasattr(n, "args")
    ]
    assert ast.unparse(function.args) == (
        "net: Network, xs: Sequence[Tensor], lambda_: Tensor, bias: Tensor | None, net_: Size, "
        "mode: str, *, gain: float"
    )
    body = "assert xs[0].is_dynamic and lambda_.weight and isinstance(net_, Tensor)\n    "
    body += "return None, (xs[0] - xs[1]) * lambda_ * gain + net_"
    assert all("not written yet" in error for error in outcomes(written))
    assert outcomes(written, body) == [None, None]
    assert not list(tmp_path.rglob("injected"))


@pytest.mark.parametrize(
    ("op", "complaint"),
    [
        ("lgama", "Did you mean lgamma?"),
        ("lgamma_3", "float64, which TensorRT lacks"),
        ("rand_like", "draws random numbers"),
        ("dropout", "Lowering removes every dropout"),
    ],
)
def test_what_no_converter_would_help_is_refused(trtviz, op, complaint):
    ran = trtviz("scaffold", blocked(), op)
    assert ran.status == 2 and complaint in ran.err and not list(Path().iterdir())


def test_an_op_that_lowering_breaks_up_is_scaffolded_whole(trtviz):
    model = export(lambda x: torch.addr(x, x[:, 0], x[0]), torch.rand(2, 3))
    ran = trtviz("scaffold", model, "addr", "--json")
    assert ran.data["ops"] == ["aten.addr.default"] and "needs no converter" in ran.err
    assert "not written yet" in outcomes(ran.data)[0]


def test_a_written_converter_is_not_replaced(trtviz):
    assert [trtviz("scaffold", blocked(), "lgamma").status for _ in range(2)] == [0, 0]
    Path("lgamma_converter.py").write_text("# my work")
    Path("test_lgamma_converter.py").unlink()
    assert "--force" in trtviz("scaffold", blocked(), "lgamma").err
    assert Path("lgamma_converter.py").read_text() == "# my work"
    assert not Path("test_lgamma_converter.py").exists()


def test_torch_still_gives_a_schema_as_text():
    assert schema_text(torch.ops.aten.relu.default) == "aten::relu(Tensor self) -> Tensor"


@pytest.mark.slow
def test_pytest_itself_runs_what_was_written(trtviz):
    written = trtviz("scaffold", blocked(), "lgamma", "--json").data
    converter, command = Path(written["converter"]), [sys.executable, "-B", "-m", "pytest"]
    assert subprocess.run([*command, written["test"]], capture_output=True).returncode == 1
    converter.write_text(converter.read_text().replace(UNWRITTEN, STIRLING))
    assert subprocess.run([*command, written["test"]], capture_output=True).returncode == 0
