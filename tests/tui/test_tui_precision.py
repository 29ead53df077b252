"""The terminal UI says what precision bought."""

import torch
from torch import nn

from tests.support import session_of
from tests.tui.driving import in_loop, opened


@in_loop
async def test_the_share_is_on_screen_and_leads_to_the_rules():
    model = nn.Sequential(nn.Linear(8, 30, bias=False), nn.Linear(30, 24, bias=False)).eval()
    with session_of(model, torch.ones(2, 8), max_depth_of_reduction=10) as session:
        async with opened(session, size=(80, 24)) as user:
            assert "% fp16" not in user.text
            await user.press("F")
            await user.click_on("25.0% fp16")
            assert "75.0%  max_depth_of_reduction (1 node)" in user.text
            await user.press("escape", "%")
            assert "75.0% in fp32, 25.0% in fp16" in user.text
