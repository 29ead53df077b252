"""Each rewrite that a remedy quotes is run: it gives the same numbers, in one engine."""

import re
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import trtviz
from compiler.partition import remedies
from compiler.settings.options import Settings
from tests.page.browsing import data_in
from tests.support import check_converts, compiled, export, session_of
from tests.tui.driving import in_loop, opened
from trtviz.cli.main import main
from trtviz.session import session as sessions

EXAMPLES = Path(__file__).parents[2] / "examples"
LINALG = runpy.run_path(str(EXAMPLES / "small_linalg.py"))
padded_nms = runpy.run_path(str(EXAMPLES / "padded_nms.py"))["padded_nms"]
FIXED = {**LINALG, "torch": torch, "f": lambda x: x.cumsum(-1), "n": 5, "k": 2, "total": 8}
EVERY = (*remedies.DATA_SIZES, *remedies.OTHERS, remedies.FLOAT64, remedies.SHORT_INTEGERS)
REWRITES = [(remedy, rewrite) for remedy in EVERY for rewrite in remedy.rewrites]


def drawn(draw):
    """What the random op itself draws first, since each test seeds it alike."""
    torch.manual_seed(1)
    return draw(torch.empty(5, 4))


def tensors():
    a = torch.randn(5, 5) + 3 * torch.eye(5).roll(1, 0)
    return {
        "x": torch.logspace(-2, 1.5, 20).view(5, 4),
        "y": torch.randn(5, 4),
        "p": torch.rand(5, 4),
        "a": a @ a.T + torch.eye(5),
        "tall": a[:, :3],
        "mask": torch.rand(5, 4) > 0.5,
        "rows": torch.tensor([False, True, False, True, True]),
        "ids": torch.tensor([3, 3, 0, 1, 3, 1]),
        "counts": torch.tensor([2, 0, 1, 4, 1]),
        "length": torch.tensor(3),
        "noise": drawn(torch.randn_like),
        "uniform": drawn(torch.rand_like),
        "waits": drawn(torch.Tensor.exponential_),
    }


def as_model(code, given):
    """A function of the tensors that the code names, and those tensors."""
    statements = code if re.search(r"^y\[|\by = ", code) else f"y = {code}"
    names = [name for name in given if re.search(rf"\b{name}\b", code)]

    def model(*values):
        scope = {**FIXED, **{name: value.clone() for name, value in zip(names, values)}}
        exec(statements, scope)
        return scope["y"]

    return model, *(given[name] for name in names)


def reasons_of(model, *inputs, **settings):
    with session_of(model, *inputs, min_block_size=1, **settings) as session:
        return session.partition().reasons


@pytest.mark.parametrize(("remedy", "rewrite"), REWRITES, ids=[r.before for _, r in REWRITES])
def test_a_rewrite_gives_the_same_numbers_in_one_engine(remedy, rewrite):
    given = tensors()
    (before, *old), (after, *new) = (as_model(code, given) for code in rewrite)
    reasons = reasons_of(before, *old).values()
    assert remedy.text in [reason.remedy for reason in reasons]
    assert not [reason for reason in reasons if "Nothing converts" in reason.message]
    settings = Settings(require_full_compilation=True, runner="emulator")
    partition, module = compiled(export(after, *new), settings)
    assert len(partition.engines) == 1
    torch.manual_seed(1)
    torch.testing.assert_close(module(*new), before(*old), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("rewrite", [rewrite for _, rewrite in REWRITES], ids=lambda r: r.before)
def test_a_rewrite_builds(rewrite):
    check_converts(*as_model(rewrite.after, tensors()))


def test_every_family_in_the_table_is_an_op():
    names = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")}
    nodes = (trtviz.Node("", "op", name.replace("::", ".")) for name in names)
    known = {*map(remedies._family, nodes), "torchvision.nms"}
    assert [op for remedy in EVERY for op in remedy.ops.split() if op not in known] == []


@pytest.mark.parametrize(
    ("function", "why", "remedy"),
    [
        (lambda x: F.dropout(x, 0.5), "training mode", "training=self.training"),
        (lambda x: F.gumbel_softmax(x), "draws random numbers", "pass them in as an input"),
        (lambda x: x.masked_select(x > 0.5), "the mask selects", "torch.where"),
        (lambda x: torch.where(x > 0.5), "indices", "fixed number"),
        (lambda x: x.split(x[0, :2].long().tolist())[0], "tolist()", "Python ints"),
        (lambda x: torch.linalg.svdvals(x), "factorises", "make it a buffer"),
        (lambda x: x.view(torch.int32), "bits", "arithmetic"),
    ],
)
def test_other_forms_get_their_true_reason(function, why, remedy):
    first, *rest = reasons_of(function, torch.full((6, 6), 3.0)).values()
    assert why in first.message and remedy in first.remedy
    assert not [reason for reason in rest if "Nothing converts" in reason.message]


def test_the_advice_without_code_holds():
    class Mended(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm1d(6)
            self.register_buffer("matrix", torch.rand(6, 6))

        def forward(self, x):
            x = F.dropout(self.norm(x), 0.5, training=self.training)
            return x * torch.linalg.svdvals(self.matrix)

    in_training = reasons_of(Mended(), torch.rand(3, 6)).values()
    assert in_training and all("eval()" in reason.remedy for reason in in_training)
    check_converts(Mended().eval(), torch.rand(3, 6))


def test_narrowing_is_suggested_only_while_it_is_off():
    def function(x):
        return x.double().cumsum(0).sin().float()

    x = torch.rand(3)
    assert all("--narrow-float64" in reason.remedy for reason in reasons_of(function, x).values())
    assert not reasons_of(function, x, narrow_float64=True)
    [left] = reasons_of(function, x.double(), narrow_float64=True).values()
    assert "--" not in left.remedy and "inputs" in left.remedy


def test_elimination_on_batches_and_singular_matrices():
    a, b = torch.randn(3, 4, 4, dtype=torch.float64), torch.randn(3, 4, 2, dtype=torch.float64)
    torch.testing.assert_close(LINALG["solve"](a, b), torch.linalg.solve(a, b))
    torch.testing.assert_close(LINALG["cholesky"](a @ a.mT), torch.linalg.cholesky(a @ a.mT))
    a[0, :, 1] = 0
    torch.testing.assert_close(LINALG["determinant"](a), torch.linalg.det(a))
    assert not LINALG["solve"](a, b)[0].isfinite().all()


def plain_nms(boxes, scores, threshold, classes):
    def overlap(a, b):
        shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(
            min(a[3], b[3]) - max(a[1], b[1]), 0
        )
        union = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)) - shared
        return shared / union if union else 0

    boxes, keep = boxes.tolist(), []
    for index in sorted(range(len(boxes)), key=lambda index: -scores[index]):
        rivals = (other for other in keep if classes[other] == classes[index])
        if all(overlap(boxes[index], boxes[other]) <= threshold for other in rivals):
            keep.append(index)
    return keep


def detections(count, spread, kinds):
    corners = torch.rand(count, 2) * spread
    boxes = torch.cat([corners, corners + 8 + 4 * torch.rand(count, 2)], 1)
    return boxes, torch.rand(count).round(decimals=1), torch.randint(kinds, (count,))


def test_padded_suppression_keeps_the_same_boxes_in_one_engine():
    def detect(boxes, scores, classes):
        return padded_nms(boxes, scores, 0.4, 6, classes)

    dynamic = [{0: torch.export.Dim("boxes", max=200)}] * 3
    path, settings = export(detect, *detections(30, 9, 2), dynamic=dynamic), Settings()
    with trtviz.Session(path, in_process=True) as session:
        assert not session.partition().reasons
        assert [result.message for result in session.build()] == [""]
    _, module = compiled(path, settings)
    kept = []
    for boxes, scores, classes in map(detections, (30, 200, 50, 3), (9, 30, 2, 50), (2, 1, 1, 1)):
        keep, is_real = module(boxes, scores, classes)
        assert keep[is_real].tolist() == plain_nms(boxes, scores, 0.4, classes)[:6]
        kept.append(int(is_real.sum()))
    assert min(kept) < max(kept) == 6


def test_suppression_names_its_true_reason():
    node = trtviz.Node("nms", "op", "torchvision.nms.default")
    remedy = remedies.for_data_size(node)
    assert "depends on tensor data" in remedy.why and "examples/padded_nms.py" in remedy.text


def test_an_op_of_any_library_whose_size_depends_on_data():
    @torch.library.custom_op("remedies::positives", mutates_args=())
    def positives(x: torch.Tensor) -> torch.Tensor:
        return x[x > 0]

    positives.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))
    reasons = reasons_of(lambda x: positives(x).sum(), torch.rand(4))
    assert reasons["positives"].code == "shape" and "tensor data" in reasons["positives"].message
    assert "from positives" in reasons["sum_1"].message


@in_loop
async def test_the_rewrite_shows_wherever_the_blocker_does(monkeypatch, capsys, tmp_path):
    rewrite = "ids.diff(prepend=ids[:1])"
    with session_of(lambda ids: ids.unique_consecutive() * 2, torch.arange(4)) as session:
        async with opened(session, size=(200, 50)) as user:
            await user.press("n")
            assert "Mark where each run" in user.text
        trtviz.export(session, tmp_path / "map.html")
        [blocker] = data_in(tmp_path / "map.html")["page"]["blockers"]
        assert rewrite in blocker["reason"]["remedy"]
        path = session.path
    opening = sessions.Session
    monkeypatch.setattr(sessions, "Session", lambda *args: opening(*args, in_process=True))
    for command in ("advise", "report"):
        assert main([command, str(path)]) == 0 and rewrite in capsys.readouterr().out
