"""The first line of advice is the move that helps."""

import pytest
import torch

from compiler.partition.advice import advise, rank_moves
from compiler.partition.split import partition
from compiler.settings.options import Settings
from tests.maps.map_support import Written, analysis_of, chain
from tests.support import session_of
from tests.tui.driving import in_loop, opened
from trtviz.cli.main import main
from trtviz.session import session as sessions

RUN = ("sin", "cos", "tanh")
UNSUPPORTED = ["lgamma", "zeta", "erfc", "digamma", "erfinv"]
SETTINGS = Settings(min_block_size=3)
TOGETHER = chain(*RUN, "lgamma", "exp", "zeta", *RUN, "zeta", "lgamma", *RUN)


@pytest.mark.parametrize(
    ("snapshot", "ops", "engines"),
    [
        (TOGETHER, "lgamma zeta", 1),
        (chain(*RUN, "lgamma", "zeta", "erfc", *RUN, "digamma", "digamma"), "lgamma zeta erfc", 1),
        (
            chain(*RUN, "lgamma", "zeta", "erfc", *RUN, "digamma", "erfinv", *RUN),
            "digamma erfinv",
            2,
        ),
        (chain(*RUN, "lgamma", "zeta", *RUN, "erfc", *RUN), "erfc", 2),
        (chain("zeta", *RUN, "lgamma", "lgamma"), "lgamma", 1),
        (chain("lgamma", "sin", "zeta"), "lgamma zeta", 1),
    ],
)
def test_the_first_move(snapshot, ops, engines):
    lowering = analysis_of(snapshot, unsupported=UNSUPPORTED)
    first = advise(lowering, SETTINGS).first
    assert first == rank_moves(lowering, SETTINGS)[0]
    assert {op.split(".")[1] for op in first.ops} == set(ops.split())
    mended = analysis_of(snapshot, unsupported=set(UNSUPPORTED) - set(ops.split()))
    assert first.after.engines == partition(mended, SETTINGS).summary.engines == engines


def test_advise_opens_with_it(monkeypatch, capsys):
    monkeypatch.setattr(sessions, "Session", lambda *_, **__: Written(TOGETHER, min_block_size=3))
    assert main(["advise", "model.pt2", "--min-block-size", "3"]) == 0
    text = capsys.readouterr().out
    assert text.startswith("First: lgamma and zeta. Without them, 3 engines become 1")
    assert text.index("together") < text.index("Blockers")


@in_loop
async def test_the_main_screen_says_it():
    def function(x):
        return torch.special.zeta(x.sin().exp().lgamma(), 2).cos()

    with session_of(function, torch.rand(3), min_block_size=1) as session:
        async with opened(session, size=(140, 40)) as user:
            await user.until(lambda: "Without" in user.text)
            assert "(only together). Without them, 2 engines become 1." in user.text


def test_nodes_go_with_the_op_that_gives_their_size():
    def function(x):
        return x.sin().nonzero().float().exp().sum().cos()

    with session_of(function, torch.rand(3), min_block_size=1) as session:
        [blocker] = advise(session.lowering(), session.settings).blockers
    assert (blocker.op, blocker.after.engines) == ("aten.nonzero.default", 1)
    assert {"nonzero", "exp", "sum_1"} <= set(blocker.nodes)
