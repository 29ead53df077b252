import pytest
import torch

from tests.support import export
from tests.tui.driving import in_loop, opened
from trtviz.session.session import Session


class Block(torch.nn.Module):
    """Like a transformer's, its norm is in fp32 whatever its weights are."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x):
        wide = x.float()
        return self.linear((wide * wide.pow(2).mean(-1, True).add(1).rsqrt()).to(x.dtype))


class UnderAutocast(Block):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return self.linear(x)


def exported(kind, dtype):
    return export(kind().to(dtype), torch.rand(2, 4).to(dtype))


@pytest.mark.parametrize(
    ("kind", "dtype", "asked_for", "named"),
    [
        (Block, torch.bfloat16, "fp32", "bf16"),
        (Block, torch.bfloat16, "fp16", "bf16"),
        (Block, torch.float16, "fp32", "fp16"),
        (Block, torch.float32, "fp16", "fp16"),
        (UnderAutocast, torch.float32, "fp32", "bf16"),
    ],
)
def test_the_report_and_the_map_name_it(trtviz, kind, dtype, asked_for, named, tmp_path):
    path, flags = exported(kind, dtype), ("--precision", asked_for)
    text = trtviz("report", path, *flags)[1]
    assert f"   {named}   " in text.splitlines()[0]
    assert max(("bf16", "fp16"), key=lambda name: f"% in {name}" in text) == named
    trtviz("export", path, *flags, "-o", tmp_path / "map.dot")
    assert f"min_block_size 5 · {named} ·" in (tmp_path / "map.dot").read_text()


@in_loop
async def test_the_header_names_it():
    with Session(exported(Block, torch.bfloat16), in_process=True) as session:
        async with opened(session) as user:
            header = user.text.splitlines()[0]
            assert "bf16" in header and "fp32" not in header
