"""The parts that draw, and pictures of the main screens."""

import random
from types import SimpleNamespace

import pytest
from rich.cells import cell_len

from compiler.graph.lowered import LoweredModel, Reason, Stage, Verdict
from compiler.graph.origin import Origin
from compiler.graph.snapshot import Node, Ref, Snapshot, output_node
from compiler.graph.values import Value
from compiler.partition.split import partition
from compiler.settings.options import Settings
from tests.tui.driving import User
from tests.tui.tui_models import split_session
from trtviz.tui.app import TrtvizApp
from trtviz.tui.kit.lines import Styled, clip, plain, wrap
from trtviz.tui.model.lanes import REACH, Lanes
from trtviz.tui.panes.strip import pieces_of


def random_sources(count, seed):
    chance = random.Random(seed)
    return [
        {row - chance.randint(1, min(row, 6)) for _ in range(chance.randint(0, 3) if row else 0)}
        for row in range(count)
    ]


def edges_drawn(lanes, row):
    """Read the picture as a person would: follow each joining lane up to the node that began it."""
    glyphs, column = [cell.glyph for cell in lanes[row].cells[::2]], lanes[row].column
    joining = [lane for lane, glyph in enumerate(glyphs) if glyph in "├┤┼╰╯┴"]
    above = lanes[row - 1].cells[::2] if row else ()
    if column < len(above) and above[column].glyph in "●│├┤┼":
        joining.append(column)
    return {next(r for r in reversed(range(row)) if lanes[r].column == lane) for lane in joining}


@pytest.mark.parametrize("seed", range(5))
def test_the_gutter_draws_exactly_the_real_edges(seed):
    sources = random_sources(300, seed)
    lanes = Lanes(300, sources.__getitem__, 9)
    assert [edges_drawn(lanes, row) for row in range(300)] == sources


def test_edges_without_a_lane_are_marked():
    sources = random_sources(300, 0)
    sources[REACH + 50].add(0)
    lanes = Lanes(300, sources.__getitem__, 3)
    for row in range(300):
        owners = {cell.owner for cell in lanes[row - 1].cells[::2]} if row else set()
        assert lanes[row].has_hidden_input or sources[row] <= owners
    assert lanes[REACH + 50].has_hidden_input and lanes.width == 3


def test_lanes_read_only_the_rows_near_the_screen():
    read = []
    lanes = Lanes(100_000, lambda row: read.append(row) or {row - 1} - {-1}, 8)
    lanes.prepare(99_900, 99_950)
    assert len(read) < 1000


@pytest.mark.parametrize("text", ["a b", "x" * 70, "宽字符 " * 12, "f(a_b.c, \x1b[0m)" * 6])
@pytest.mark.parametrize("width", [10, 23])
def test_text_fits_its_width_and_wrapping_loses_nothing(text, width):
    line = [Styled("op  "), Styled(text)]
    assert cell_len(plain(clip(line, width))) == width
    rows = [plain(row) for row in wrap(line, width)]
    assert max(map(cell_len, rows)) <= width
    assert "".join(rows).replace(" ", "") == plain(line).replace(" ", "")


def drawn_lowering(layers=3):
    """Made by hand, so that no release of torch, pass or path changes the pictures."""
    value, last = Value("tensor", "float32", (1, 16, 64)), "x"
    nodes = [Node("x", "input", "input", value=value)]
    for layer in range(layers):
        names = [last]
        for line, op in enumerate(
            ("linear", "gelu", "clone", "lgamma" if layer == 1 else "tanh", "add")
        ):
            read = (names[0], names[-1]) if op == "add" else (names[-1],)
            stack = f'File "model.py", line {line + 10}, in forward\n    y = {op}(y)'
            names.append(last := f"{op}_{layer}")
            origin = Origin((last,), (), ((f"layers.{layer}", "Layer"),), stack)
            nodes.append(
                Node(
                    last, "op", f"aten.{op}.default", tuple(map(Ref, read)), (), read, value, origin
                )
            )
    exported = Snapshot("exported", (*nodes, output_node([Ref(last)])))
    lowered = Snapshot(
        "clean_up", tuple(_bypassed(n) for n in exported.nodes if n.short_op != "clone")
    )
    stages = (
        Stage("exported", exported),
        Stage("decompose", exported, False),
        Stage("clean_up", lowered, True, 0.004),
    )
    reason = Reason("no_converter", "Nothing converts it.", "Write a converter.")
    verdicts = {n.name: Verdict(reason if n.short_op == "lgamma" else None) for n in lowered.ops}
    return LoweredModel(stages, verdicts, "TensorRT")


def _bypassed(node):
    read = tuple(name.replace("clone", "gelu") for name in node.inputs)
    return node._replace(inputs=read, args=tuple(map(Ref, read)))


@pytest.mark.parametrize("width", [2, 3, 40, 500])
def test_the_strip_never_hides_a_fallback(width):
    blocks = partition(drawn_lowering(40), Settings())
    pieces = pieces_of(blocks, [name for block in blocks.blocks for name in block.nodes], width)
    assert len(pieces) == width
    assert {piece.target for piece in pieces if piece.share < 1} == {"lgamma_1"}


@pytest.mark.parametrize(
    ("size", "keys"),
    [((80, 24), "n"), ((150, 24), "Tn{D"), ((80, 24), "o")],
    ids=["fallback", "light_diff", "ops"],
)
def test_picture(snap_compare, tmp_path, monkeypatch, size, keys):
    async def act(pilot):
        await User(pilot).rest()
        await User(pilot).press(*keys)

    for module in ("trtviz.tui.main_screen", "trtviz.session.session"):
        monkeypatch.setattr(f"{module}.gpu_name", lambda: None)
    for variable in ("NO_COLOR", "COLORFGBG"):
        monkeypatch.delenv(variable, raising=False)
    session, lowering = split_session(tmp_path), drawn_lowering()
    session.exported = SimpleNamespace(snapshot=lowering.stages[0].snapshot, symbols=())
    monkeypatch.setattr(session, "_lower", lambda *_: lowering)
    assert snap_compare(TrtvizApp(session), terminal_size=size, run_before=act)
