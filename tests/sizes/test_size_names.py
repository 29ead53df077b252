"""Sizes go by input and axis wherever people read them."""

import json
import re

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import trtviz as api
from compiler.base.errors import InputError
from compiler.graph.expressions import evaluate, readable
from compiler.graph.ranges import Range, resolve_ranges
from compiler.graph.size_names import SizeNames, brief
from compiler.graph.snapshot import Node, Snapshot
from compiler.graph.symbols import input_symbols
from compiler.graph.values import Value
from compiler.lowering import driver, pipeline
from compiler.pt2.partners import with_partners
from compiler.settings.options import Settings
from tests.support import export
from tests.tui.driving import in_loop, opened
from trtviz.session.session import Session
from trtviz.tui.panes.row_lines import columns_for, natural_widths, node_cells

TORCH_SYMBOL = re.compile(r"\b[su]\d+\b")


class Masked(torch.nn.Module):
    def forward(self, image, mask):
        return image * mask[:, None]


class Detector(torch.nn.Module):
    def forward(self, image, mask):
        small = F.avg_pool2d(image * mask[:, None], 3, 2, 1).sin().cos().exp().tanh()
        return small, small[small > 0].sum()


@pytest.fixture(scope="module")
def detector():
    batch, height = Dim("batch", min=1, max=8), Dim.DYNAMIC(min=8, max=64)
    dynamic = [{0: batch, 2: height}, {0: batch, 1: height}]
    return export(Detector(), torch.rand(2, 3, 16, 6), torch.rand(2, 16, 6), dynamic=dynamic)


def symbols_of(**shapes):
    nodes = (
        Node(n, "input", "input", value=Value("tensor", "float32", s)) for n, s in shapes.items()
    )
    return [s._replace(example=4) for s in input_symbols(Snapshot("", tuple(nodes)))]


@pytest.mark.parametrize(
    ("expression", "formula", "short"),
    [
        ("s1", "x.0", "x.0"),
        ("s1 + s11", "x.0 + (z.0 - 1)", "x.0 + (z.0 - 1)"),
        ("32*s2", "y.1", "y.1"),
        ("32*s2 - 2", "y.1 - 2", "y.1 - 2"),
        ("64*s2", "2*y.1", "2*y.1"),
        ("s1//(16*s2)", "x.0//(y.1//2)", "x.0//(y.1//2)"),
        ("2*s11 + 2", "2*z.0", "2*z.0"),
        ("PythonMod(s1, 8)", "x.0 % 8", "x.0 % 8"),
        ("(((s1 - 1)//2)) + 1", "(x.0 - 1)//2 + 1", "~2"),
    ],
)
def test_formulas(expression, formula, short):
    sizes = SizeNames(symbols_of(x=("s1",), y=(3, "32*s2"), z=("s11 + 1",)))
    named = sizes.value(Value("tensor", "float32", (expression, 3)))
    assert (str(named), brief(named)) == (f"f32[{formula},3]", f"f32[{short},3]")


@pytest.mark.parametrize(
    ("term", "text", "at_five"),
    [
        ("Mul(Integer(-2), Symbol('s1'))", "s0 - 2*s1", -5),
        ("Mul(Integer(-1), FloorDiv(Symbol('s1'), Integer(4)))", "s0 - s1//4", 4),
        ("FloorDiv(Mul(Integer(-1), Symbol('s1')), Integer(4))", "s0 + -1*s1//4", 3),
    ],
)
def test_tidying_a_formula_keeps_its_value(term, text, at_five):
    assert readable(f"Add(Symbol('s0'), {term})") == text
    assert evaluate(text, {"s0": 5, "s1": 5}) == at_five


def test_a_narrow_place_shows_the_example():
    named = SizeNames(symbols_of(input_ids=("s1",))).value(Value("tensor", "int64", ("s1", 3)))
    assert [brief(named, width) for width in (18, 17)] == ["i64[input_ids.0,3]", "i64[~4,3]"]


def test_only_symbols_are_renamed_in_a_sentence():
    sizes = SizeNames(symbols_of(x=("s1",), y=("8*s2",)))
    said = sizes.text("f32[s1,8*s2,s2] of net.s1 in s1.py is int64, not s7.")
    assert said == "f32[x.0,y.0,(y.0//8)] of net.s1 in s1.py is int64, not s7."


@pytest.mark.parametrize(
    "words",
    [
        ["show"],
        ["show", "--json"],
        ["show", "--view-only"],
        ["show", "--stage", "acc_0.network"],
        ["report"],
        ["report", "--json"],
        ["export", "-o", "map.dot", "--detail", "nodes"],
        ["export", "-o", "map.graphml"],
    ],
    ids=" ".join,
)
def test_no_command_prints_a_symbol_of_torch(trtviz, detector, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, text = trtviz(words[0], detector, *words[1:], "--size-name", "batch=mask.0")
    text += "".join(path.read_text() for path in tmp_path.iterdir())
    assert status == 0 and not TORCH_SYMBOL.findall(text)
    assert "batch" in text and "image.2" in text


def test_show_explains_each_example_size(trtviz, detector):
    _, text = trtviz("show", detector, "--view-only")
    assert "avg_pool2d: f32[image.0,3,~8,3]" in text and "~8 = (image.2 - 1)//2 + 1" in text
    assert "index: f32[index.0]" in text


@in_loop
async def test_the_row_has_the_example_and_the_inspector_the_formula(detector):
    with Session(detector, in_process=True) as session:
        async with opened(session, size=(180, 50)) as user:
            await user.press("slash", *"avg_pool2d", "enter")
            assert "f32[image.0,3,~8,3]" in user.text and "~8 = (image.2 - 1)//2 + 1" in user.text
            for key in "tEs":
                await user.tap(key)
                assert "image.0" in user.text and not TORCH_SYMBOL.findall(user.text)
                await user.tap("escape")


def test_any_name_of_a_size_sets_its_range(detector):
    with Session(detector, Settings(size_names="batch=image.0")) as session:
        old_name = session.symbols[0].name
        for name in ("image.0", "mask.0", "batch", "*.0", old_name):
            ranges = session.ranges(session.settings.replace(shape_ranges=f"{name}=2:3:4"))
            assert list(ranges.values()) == [Range(2, 3, 4), Range(8, 16, 64)]


@pytest.mark.parametrize("strict", [False, True])
def test_a_model_in_memory_keeps_the_names_of_its_dims(strict):
    batch, rows = Dim("batch", min=1, max=8), 4 * Dim("rows", min=2, max=9)
    dynamic = [{0: batch, 2: rows, 3: Dim.DYNAMIC}, {0: batch, 1: rows, 2: Dim.DYNAMIC}]
    inputs = torch.rand(2, 3, 16, 6), torch.rand(2, 16, 6)
    program = torch.export.export(Masked(), inputs, dynamic_shapes=dynamic, strict=strict)
    settings = Settings(shape_ranges="batch=1:3", size_names="width=image.3", runner="emulator")
    with api.open(program, settings, in_process=True) as session:
        value = session.sizes().value(session.exported.snapshot["image"].value)
        assert str(value) == "f32[batch,3,4*rows,width]"
    with pytest.raises(InputError, match=r"image.0 \(batch\) is 4.*--shape-range image.0=1:2:4"):
        api.compile(program, settings)(torch.rand(4, 3, 16, 6), torch.rand(4, 16, 6))


def test_a_row_of_a_narrow_pane_keeps_the_whole_example():
    sizes = SizeNames(symbols_of(pixel_values=("s1",)))
    value = sizes.value(Value("tensor", "float16", (1, 256, "(64*s1 - 1)//2 + 1", "40*s1")))
    node = Node("max_pool2d_1", "op", "aten.max_pool2d.default", value=value)
    row = "".join(
        span.text for span in node_cells(node, columns_for(natural_widths([node]), 48), "")
    )
    assert row.split() == ["max_pool2d_1", "f16[1,256,~128,~160]"]


def test_one_name_ties_axes_together():
    symbols = symbols_of(image=("s1",), mask=("s2",), other=("s3",))
    ranges = resolve_ranges(symbols, ["rows=2:3:9"], ["rows=image.0", "rows=mask.0"])
    assert list(ranges.values()) == [Range(2, 3, 9), Range(2, 3, 9), Range(1, 4, 64)]


@pytest.mark.parametrize(
    ("naming", "said"),
    [
        ("x.0=batch", "Write NAME=INPUT.AXIS"),
        ("batch=x.7", "no dynamic size 'x.7'. It has x.0, y.0."),
        ("total=z.0", "z.0 follows from x.0, y.0"),
        ("s2=x.0", "called s2 already"),
    ],
)
def test_a_bad_name(naming, said):
    with pytest.raises(InputError, match=said):
        SizeNames(symbols_of(x=("s1",), y=("s2",), z=("s1 + s2",)), [naming])


def test_the_keys_and_values_of_a_cache_take_one_range(trtviz):
    def attend(new, keys, values):
        joined = (torch.cat([past, new], 2) for past in (keys, values))
        return F.scaled_dot_product_attention(new, *joined)

    inputs = (torch.rand(1, 2, length, 8) for length in (3, 5, 5))
    path = export(attend, *inputs, dynamic=[{2: Dim.DYNAMIC}] * 3)
    _, text = trtviz("report", path, "--json", "--shape-range", "args_2.2=2:9:300")
    sizes = json.loads(text.splitlines()[0])["dynamic_sizes"]
    longest = {axis: size["max"] for size in sizes for axis in size["axes"]}
    assert longest == {"args_0.2": 64, "args_1.2": 300, "args_2.2": 300}
    assert trtviz("verify", path, "--min-block-size", 1, "--inputs", "@random args_1.2=9")[0] == 0


@pytest.mark.parametrize(
    ("guard", "are_partners"),
    [
        ("s1 == s2", True),
        ("Eq(s1 + s3, s3 + s2)", True),
        ("s1 <= s2", False),
        ("s1 + 1 == s2", False),
        ("s1 // 8 == s2 // 8", False),
        ("s1 % 2 == s2 % 2", False),
    ],
)
def test_which_guards_make_partners(guard, are_partners):
    symbols = symbols_of(x=("s1",), y=("s2",), z=("s3",))
    first, *_ = with_partners(symbols, Snapshot("", ()), [guard])
    assert first.partners == (("s2",) if are_partners else ())


def test_networkx_graphs_and_ports_name_their_sizes(detector):
    with Session(detector, in_process=True) as session:
        shape = session.graph("exported").nodes["image"]["shape"]
        ports = [port for built in session.build() for port in (*built.inputs, *built.outputs)]
    assert shape == ("image.0", 3, "image.2", 6)
    assert "f32[image.0,3,image.2,6]" in [port.value for port in ports]
    assert not TORCH_SYMBOL.search(str(ports))


def test_the_error_of_a_failed_pass_names_its_sizes(detector, monkeypatch):
    def quoting(program):
        program.rewrite(lambda _, node: int(str(api.fake_of(node).shape)), "aten.mul")

    monkeypatch.setattr(driver, "PASSES", [pipeline.Pass(quoting)])
    with Session(detector, Settings(size_names="batch=image.0"), in_process=True) as session:
        with pytest.raises(api.PassFailed, match=r"\[batch, 3, image.2, 6\]"):
            session.lowering()
        assert "[batch, 3," in session.lowering_so_far().lowered["mul"].note
