"""Which modules a map opens and folds, and that nothing in it is drawn over anything else."""

import json
import subprocess
from itertools import pairwise

import pytest
import torch

from compiler.base.errors import InputError
from compiler.graph.origin import AUTOCAST
from compiler.graph.values import Value
from tests.maps.map_support import Picture, Written, graph, op, source, stack_of, tensor
from tests.support import export, needs_dot
from trtviz.cli.main import main
from trtviz.maps import export_map
from trtviz.maps.levels import choose_groups
from trtviz.maps.subject import stage_subject

pytestmark = needs_dot
LAYER = ("mul", "sin", "cos", "exp", "abs", "neg", "add", "relu")


def model_of(modules):
    """A chain through these modules, each a path and its ops. An op may come with its fields."""
    nodes = [source("x", 2, 4)]
    for path, ops in modules:
        for entry in ops:
            kind, fields = (entry, {}) if isinstance(entry, str) else entry
            node = op(f"{kind}_{len(nodes)}", nodes[-1].name, module=path)
            # A list of modules is never called, so torch leaves it out.
            called = tuple(m for m in node.origin.modules if not m[0].endswith("layers"))
            origin = node.origin._replace(modules=called, made_by=fields.get("made_by", ""))
            value, note = fields.get("value", node.value), fields.get("note", "")
            nodes.append(node._replace(origin=origin, value=value, note=note))
    return graph(*nodes)


def detector(first_decoder=LAYER[3:]):
    """Nearly all of it is in one module. The backbone's stages have nothing in common."""
    stages = [
        (f"model.backbone.stage{stage}", [(k, {"value": tensor(stage, at)}) for at, k in ops])
        for stage in range(4)
        for ops in [enumerate(LAYER * 3)]
    ]
    encoder = [(f"model.encoder.layers.{at}", LAYER) for at in range(6)]
    decoder = [(f"model.decoder.layers.{at}", LAYER if at else first_decoder) for at in range(6)]
    return model_of([*stages, *encoder, *decoder, ("head", ["lgamma", "tanh"])])


def groups_of(session, stage="partitioned"):
    return choose_groups(stage_subject(session, stage, print), None, None, fold=True)[1]


def titles(picture):
    return [box.splitlines()[0] for box in picture.boxes]


@pytest.fixture
def draw(tmp_path):
    return lambda session, **options: Picture(
        export_map(session, tmp_path / "map.svg", **options).path
    )


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"exclude_nodes": "sin_2"},
        {"exclude_nodes": ["mul_97", "mul_105", "mul_113", "mul_121"]},
    ],
)
def test_no_box_holds_over_a_third_and_each_node_is_in_one_box(settings):
    snapshot = detector()
    groups = groups_of(Written(snapshot, min_block_size=1, **settings))
    assert all(3 * len(group.nodes) <= len(snapshot.ops) for group in groups)
    drawn = sorted(node.name for group in groups for node in group.members)
    assert drawn == sorted(node.name for node in snapshot.ops)


def test_an_opened_engine_keeps_its_name(draw):
    excluded = [f"mul_{97 + 8 * layer}" for layer in range(4)]
    picture = draw(Written(detector(), min_block_size=1, exclude_nodes=excluded))
    assert "acc_0\nTensorRT" in picture.clusters and "stage2" in titles(picture)


def test_layers_fold_though_the_first_lacks_ops_and_the_frame_says_so(draw):
    picture = draw(Written(detector()))
    assert "×6 in a row\nlayers.0–5" in picture.clusters
    assert "×6 in a row\nlayers.0–5\n5 to 8 ops each" in picture.clusters
    assert "model.backbone\nLayer" in picture.clusters


@pytest.mark.parametrize("odd", ["erf", ("relu", {"value": tensor(2, 4, dtype="float16")})])
def test_a_layer_with_another_op_or_dtype_stays_out_of_the_fold(draw, odd):
    picture = draw(Written(detector([*LAYER[:-1], odd])))
    assert "×5 in a row\nlayers.1–5" in picture.clusters


def test_casts_and_sizes_join_the_box_that_they_serve_and_break_no_fold():
    cast, size = ("_to_copy", {"made_by": AUTOCAST}), ("sym_size", {"value": Value("int")})
    layers = [(f"layers.{at}", [*[cast] * (at % 3 == 0), *LAYER]) for at in range(12)]
    snapshot = model_of([("", [size, cast]), *layers, ("head", ["tanh"]), ("", [cast])])
    groups = groups_of(Written(snapshot), "exported")
    assert all({n.short_op for n in group.nodes} - {"_to_copy", "sym_size"} for group in groups)
    assert groups[0].frames[0].title == ("×12 in a row", "layers.0–11")
    assert [node.short_op for node in groups[-1].nodes] == ["tanh", "_to_copy"]


def test_a_fold_that_starts_inside_a_layer_names_every_layer_that_it_touches(draw):
    picture = draw(Written(stack_of(30), min_block_size=2))
    assert "×29 in a row\nwithin layers.0–29" in picture.clusters


@pytest.mark.parametrize(
    ("depth", "expected"),
    [
        (1, ["model", "head"]),
        (2, ["model.backbone", "model.encoder", "model.decoder", "head"]),
    ],
)
def test_depth_opens_every_module_to_that_level(draw, depth, expected):
    picture = draw(Written(detector()), stage="exported", depth=depth)
    assert sorted(titles(picture)) == sorted(["input", *expected, "output"])


@pytest.mark.parametrize("name", ["model.encoder.layers.2", "encoder.layers.2"])
def test_expand_takes_a_module_out_of_its_fold_and_opens_it(draw, name):
    picture = draw(Written(detector()), depth=1, expand=name)
    assert {"mul_113", "relu_120", "model.backbone"} <= set(titles(picture))
    assert {"×2 in a row\nlayers.0–1", "×3 in a row\nlayers.3–5"} <= set(picture.clusters)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expand": ["model.encodr"]}, "Did you mean model.encoder"),
        ({"expand": [""]}, "There is no module"),
        ({"depth": 0}, "1 or more"),
        ({"depth": 2, "detail": "nodes"}, "does not go with --detail nodes"),
    ],
)
def test_bad_depths_and_modules_are_refused(draw, options, message):
    with pytest.raises(InputError, match=message):
        draw(Written(detector()), **options)


def test_the_command_takes_both_flags_and_outputs_go_by_their_names(tmp_path):
    class Heads(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = (
                torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Tanh()) for _ in "lr"
            )

        def forward(self, pixels):
            return {"boxes": self.left(pixels), "scores": self.right(pixels)}

    flags = ["--view-only", "--depth", "1", "--expand", "left", "-o", str(tmp_path / "m.svg")]
    assert main(["export", str(export(Heads(), torch.ones(2))), *flags]) == 0
    picture = Picture(tmp_path / "m.svg")
    assert {"left.0", "left.1", "right"} <= set(titles(picture))
    assert {"input\npixels f32[2]", "output\nboxes f32[2]", "output\nscores f32[2]"} <= set(
        picture.boxes
    )


def test_a_long_precision_rule_is_shown_whole(draw):
    note = "fp32: output reaches 3.66e+07, over max_output_threshold 512"
    picture = draw(Written(model_of([("", [("exp", {"note": note})])])), overlay="precision")
    assert note in picture.box("exp_1").replace("\n", " ")


def laid_out(session, folder, **options):
    path = export_map(session, folder / "map.dot", **options).path
    return json.loads(subprocess.run(["dot", "-Tjson", path], capture_output=True).stdout)


def test_a_name_and_its_class_never_share_a_line(tmp_path):
    for box in laid_out(Written(detector()), tmp_path)["objects"]:
        heights = [step["pt"][1] for step in box.get("_ldraw_", ()) if step["op"] == "T"]
        assert len(set(heights)) == len(heights)


def points_along(curve):
    for at in range(0, len(curve) - 1, 3):
        for step in range(21):
            points = [complex(*point) for point in curve[at : at + 4]]
            while len(points) > 1:
                points = [a + (b - a) * step / 20 for a, b in pairwise(points)]
            yield points[0]


@pytest.mark.parametrize("snapshot", [detector(), stack_of(30), stack_of(12, "relu")])
def test_no_edge_crosses_a_title(tmp_path, snapshot):
    layout = laid_out(Written(snapshot, min_block_size=2), tmp_path)
    curves = [s["points"] for e in layout["edges"] for s in e.get("_draw_", ()) if s["op"] == "b"]
    points = [point for curve in curves for point in points_along(curve)]
    found = [item for item in layout["objects"] if item.get("class") == "title"]
    assert found and points
    for text in (step for title in found for step in title["_ldraw_"] if step["op"] == "T"):
        (left, base), width = text["pt"], text["width"]
        assert not any(left < p.real < left + width and base < p.imag < base + 7 for p in points)
