import json
import os
import re
import subprocess
import sys

import pytest
import torch

from compiler.base.errors import CheckFailed, InputError
from tests.maps.map_support import (
    Picture,
    Written,
    any_model,
    chain,
    graph,
    made_up_profile,
    op,
    source,
    stack_of,
    tensor,
)
from tests.support import needs_dot, session_of
from trtviz.cli.main import main
from trtviz.maps import export_map
from trtviz.profiling import write_profile
from trtviz.session.session import Session

pytestmark = needs_dot
SPLIT = chain("sin", "cos", "lgamma", "exp", "zeta", "tanh", "relu")
TWO_SCREENS = (1600, 1700)


@pytest.fixture
def draw(tmp_path):
    def drawn(session, **options):
        result = export_map(session, tmp_path / "map.svg", **options)
        picture = Picture(result.path)
        picture.result = result
        return picture

    return drawn


def test_the_partition_has_engines_reasons_tensors_a_legend_and_the_settings(draw):
    picture = draw(Written(SPLIT, min_block_size=2, exclude_ops="erf"))
    assert picture.clusters == ["acc_0\nTensorRT", "gpu_1\nPyTorch", "acc_2\nTensorRT"]
    assert "no converter\nNothing converts aten.lgamma.default." in picture.box("lgamma_2")
    assert "small block" in picture.box("exp_3")
    assert [edge for edge in picture.edges if edge] == ["cos_1 f32[2,4]", "zeta_4 f32[2,4]"]
    for words in ("2 engines · 4 of 7 nodes", "min_block_size 2", "--exclude-op erf", "Legend"):
        assert words in picture.text
    for words in ("model.py:7: y = f(x)", "Remedy: Rewrite lgamma.", "Reads: cos_1 f32[2,4]"):
        assert words in picture.tooltips
    assert "matches nothing" in picture.result.warnings[0]


def test_158_pairs_of_blocks_fold_into_one(draw):
    picture = draw(Written(stack_of(159), min_block_size=2))
    assert (picture.result.detail, picture.result.boxes) == ("blocks", 5)
    assert any(text.startswith("×158 in a row") for text in picture.clusters)
    assert "160 engines" in picture.text


@pytest.mark.parametrize("detail", [None, "blocks", "modules", "nodes"])
@pytest.mark.parametrize("middle", ["lgamma", "relu"])
def test_a_deep_model_fits_on_two_screens(draw, detail, middle):
    picture = draw(Written(stack_of(100, middle), min_block_size=2), detail=detail)
    assert all(size <= most for size, most in zip(picture.size, TWO_SCREENS))


def test_a_fold_names_its_modules_and_keeps_the_edges_in_and_out(draw):
    picture = draw(Written(stack_of(12, "relu")), stage="exported")
    assert picture.clusters == ["×12 in a row\nlayers.0–11"]
    # x, mask, exp to mul and to add, four inside the layer, then tanh and the output
    assert len(picture.edges) == 10


def test_a_fold_never_hides_a_different_placement(draw):
    picture = draw(Written(stack_of(12, "relu"), exclude_nodes="sin_7"), detail="nodes")
    assert "excluded" in picture.box("sin_7")


def test_repeats_of_other_shapes_fold_only_when_they_must_and_say_so(draw):
    def widening(layers):
        return draw(Written(stack_of(layers, "relu", lambda at: at + 1)), detail="nodes")

    assert "in a row" not in widening(6).text
    assert "×30 in a row\nlayers.0–29\nshapes vary" in widening(30).text


def test_unfolded_a_long_map_wraps_and_a_shared_value_has_one_edge(draw):
    picture = draw(Written(stack_of(20, "relu")), stage="exported", detail="nodes", fold=False)
    assert picture.result.boxes == 102
    assert sum("reads mask" in box for box in picture.boxes) == 19
    assert picture.boxes.count("A") == 2
    assert picture.size[1] < 102 * 40


def test_a_model_without_modules_or_repeats_is_cut_into_pieces(draw):
    nodes = [op(f"sin_{at + 1}", f"sin_{at}", value=tensor(at + 1)) for at in range(300)]
    picture = draw(Written(graph(source("sin_0", 1), *nodes)), stage="exported")
    assert 10 <= picture.result.boxes <= 28


@pytest.mark.parametrize("options", [{"block": "gpu_1"}, {"stage": "_run_on_gpu_1"}])
def test_one_block_with_where_its_values_come_from_and_go(draw, options):
    picture = draw(Written(SPLIT, min_block_size=2), **options)
    titles = {box.splitlines()[0] for box in picture.boxes}
    assert titles == {"from acc_0", "lgamma_2", "exp_3", "zeta_4", "to acc_2"}


def test_a_neighbourhood_reaches_as_far_as_its_radius(draw):
    picture = draw(Written(SPLIT), node="exp_3", radius=1)
    titles = {box.splitlines()[0] for box in picture.boxes if "elsewhere" not in box}
    assert titles == {"lgamma_2", "exp_3", "zeta_4"}


def test_a_diff_marks_each_change_with_a_sign(draw):
    start = [
        source("x", 2, 4),
        *(op(f"sin_{at}", f"sin_{at - 1}" if at else "x") for at in range(5)),
    ]
    before = graph(*start, op("clone", "sin_4"), op("cos", "clone"))
    after = graph(*start, op("relu", "sin_4"), op("cos", "relu"), name="tidy")
    picture = draw(Written(before, after), stage="tidy", diff="previous")
    titles = {box.splitlines()[0] for box in picture.boxes}
    assert titles == {"input", "4 nodes", "sin_4", "− clone", "+ relu", "~ cos", "output"}
    assert "was (clone)" in picture.box("~ cos")
    assert "exported → tidy" in picture.text


def test_the_precision_overlay_gives_the_type_and_the_rule(draw):
    kept = op("exp", "sin")._replace(note="values over 512")
    snapshot = graph(source("x", 2), op("sin", "x", value=tensor(2, dtype="float16")), kept)
    picture = draw(Written(snapshot), overlay="precision")
    assert picture.box("sin").endswith("\nf16")
    assert picture.box("exp").endswith("\nf32\nvalues over 512")


def test_the_time_overlay_adds_up_the_repeats_and_notices_another_partition(draw, tmp_path):
    session = Written(stack_of(12, "relu"))
    write_profile(made_up_profile(session, sin_0=1.0, sin_9=2.0, tanh=1.0), tmp_path / "p.json")
    picture = draw(session, profile=tmp_path / "p.json")
    assert "3.000 ms in all repeats · 75.0%" in picture.box("sin_0")
    assert "ms" not in picture.box("cos_0")
    assert "Test GPU" in picture.text and not picture.result.warnings
    session.settings = session.settings.replace(exclude_ops="sin")
    (warning,) = draw(session, profile=tmp_path / "p.json").result.warnings
    assert "another model or partition" in warning


def test_the_error_overlay_finds_an_overflow_and_says_how_it_was_measured(draw):
    fp16 = {"precision": "fp16", "max_output_threshold": "inf", "min_block_size": 1}
    session = session_of(lambda x: (x * x).log(), torch.full([4], 400.0), runner="emulator", **fp16)
    picture = draw(session, overlay="error")
    assert "goes wrong here" in picture.box("mul")
    assert "goes wrong here" not in picture.box("log")
    assert "emulated" in picture.text


@pytest.mark.parametrize(
    "text",
    ['"q" <b>&amp;</b>', "[red]]", "a\\N\\G\\l\\n\\", "\\\\x", "&#10;&x", "\x1b[2J\0", "模é\ud800"],
)
def test_text_stays_text(draw, text):
    node = op("sin", "x", module=text, code=text)._replace(name=text)
    picture = draw(Written(graph(source("x", 2), node)))
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    assert picture.box(shown).count(shown) == 2
    assert f"model.py:7: {shown}\n" in picture.tooltips + "\n"


def test_the_same_input_gives_the_same_dot_whatever_the_hash_seed(tmp_path):
    model = session_of(lambda x, y: (x.sin() * y, y.cos() + x, x - y), torch.ones(2), torch.ones(2))
    script = (
        "import sys; from trtviz.cli.main import main; main(); assert 'torch' not in sys.modules"
    )
    for seed in "12":
        words = [
            "export",
            model.path,
            "--view-only",
            "--node",
            "mul",
            "-o",
            tmp_path / f"{seed}.dot",
        ]
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, *words], env=environment, check=True)
    assert (tmp_path / "1.dot").read_bytes() == (tmp_path / "2.dot").read_bytes()


@pytest.mark.parametrize(("name", "start"), [("m.PNG", b"\x89PNG"), ("m.pdf", b"%PDF")])
def test_the_extension_picks_the_format(tmp_path, name, start):
    assert export_map(Written(SPLIT), tmp_path / name).path.read_bytes().startswith(start)


def test_a_model_that_cannot_be_lowered_gets_its_exported_graph(draw, monkeypatch):
    def refuse(*_):
        raise CheckFailed("No such op.")

    monkeypatch.setattr(Written, "_lower", refuse)
    picture = draw(Written(SPLIT), detail="blocks")
    assert picture.result.stage == "exported" and "No such op." in picture.result.warnings[0]
    with pytest.raises(CheckFailed):
        draw(Written(SPLIT), stage="partitioned")


@pytest.mark.parametrize("flags", ["--view-only", "--stage exported"])
def test_the_exported_graph_needs_no_worker(tmp_path, monkeypatch, capsys, flags):
    monkeypatch.delattr(Session, "run")
    words = ["export", str(any_model()), "-o", str(tmp_path / "m.svg"), "--json", *flags.split()]
    assert main(words) == 0
    assert json.loads(capsys.readouterr().out)["stage"] == "exported"
    assert "sin" in Picture(tmp_path / "m.svg").text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "m.jpg"}, "must end in .svg"),
        ({"stage": "exprted"}, "Did you mean exported"),
        ({"detail": "node"}, "Did you mean nodes"),
        ({"stage": "exported", "detail": "blocks"}, "Only the partitioned stage has blocks"),
        ({"stage": "exported", "block": "acc_0"}, "Only the partitioned stage has blocks"),
        ({"stage": "exported", "overlay": "time"}, "is for the partition"),
        ({"stage": "exported", "diff": "previous"}, "No stage comes before"),
        ({"block": "acc_9"}, "no block 'acc_9'"),
        ({"node": "exp_4"}, "Did you mean exp_3"),
        ({"node": "exp_3", "block": "gpu_0"}, "does not go with"),
        ({"profile": "absent.json"}, "Cannot read the profile"),
        ({"profile": "p.json", "overlay": "error"}, "is for the time overlay"),
        ({"path": "m.html", "depth": 2}, "--depth is not for a .html file"),
        ({"path": "m.graphml", "overlay": "precision"}, "--overlay is not for a .graphml file"),
        ({"source": False}, "Drop it, or use .html"),
        ({"time_limit": 0}, "more than 0 seconds"),
    ],
)
def test_bad_requests_name_their_cause_and_write_nothing(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=re.escape(message)):
        export_map(Written(SPLIT), **{"path": "m.svg", **options})
    assert not list(tmp_path.iterdir())
