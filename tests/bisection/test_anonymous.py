"""An anonymous reproducer holds no real value, and a reproducer replaces only an earlier one."""

import math

import pytest
import torch
from torch import nn

from compiler.base.errors import InputError
from compiler.worker.jobs.bisect.stand_ins import stand_in
from tests.support import session_of
from trtviz.bisection import bisect, write_reproducer


def made(tensor):
    return stand_in(tensor, torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "real",
    [
        lambda: torch.randn(500) * 400,
        lambda: torch.rand(500) + 0.3,
        lambda: torch.tensor(0.7312),
        lambda: torch.full((9,), -3.3),
        lambda: torch.tensor([0.7312, -math.inf, 5.5, math.nan]),
        lambda: torch.randn(50, dtype=torch.complex64),
    ],
)
def test_a_stand_in_shares_no_element_and_does_not_follow_the_real_values(real):
    tensor = real()
    other = made(tensor)
    assert (other.dtype, other.shape) == (tensor.dtype, tensor.shape)
    assert not set(tensor[tensor.isfinite()].tolist()) & set(other.flatten().tolist())
    # So the real values cannot be had back by undoing the arithmetic.
    torch.testing.assert_close(made(tensor * 1.0001), other, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_stand_in_keeps_what_faults_and_ops_depend_on(dtype):
    assert (made(torch.rand(500).to(dtype) + 0.01) > 0).all()
    assert (made(torch.ones(9, dtype=dtype)) > 0).all()
    assert made(torch.cat([torch.randn(5000), torch.tensor([300.0])]).to(dtype)).max() > 300
    limits = torch.finfo(dtype)
    assert made(torch.tensor([limits.min, 0, limits.max], dtype=dtype)).isfinite().all()
    assert made(torch.tensor([0, -math.inf], dtype=dtype)).isinf().sum() == 1


def test_integers_and_masks_are_made_up_and_stay_valid():
    tokens, mask = torch.randint(5, 1000, (200,)), torch.rand(200) < 0.5
    assert (made(tokens) == tokens).sum() < 5 and 0 < made(tokens).min() < made(tokens).max() < 1000
    assert 60 < (made(mask) != mask).sum() < 140
    assert made(torch.tensor(777)) == made(torch.tensor(778))
    offsets = made(torch.tensor([0, 3, 40, 90])).tolist()
    assert offsets == sorted(offsets) and offsets[0] == 0


class Overflowing(nn.Module):
    def __init__(self):
        super().__init__()
        self.confidential_query = nn.Parameter(torch.randn(4, 16) * 400)

    def forward(self, x):
        y = torch.cat([self.confidential_query, x])
        return (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True))).sin()


def test_an_anonymous_reproducer_fails_without_the_real_values(tmp_path):
    model, x = Overflowing(), torch.randn(2, 16)
    settings = {"precision": "fp16", "max_output_threshold": math.inf, "min_block_size": 1}
    session = session_of(model, x, **settings)
    result = bisect(session, repeats=1)
    numbers = [*model.confidential_query.detach().flatten(), *x.flatten()]
    secrets = [b"confidential", b"test_anonymous", *(n.numpy().tobytes() for n in numbers)]

    def leaked():
        content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        return [secret for secret in secrets if secret in content]

    assert write_reproducer(session, result, tmp_path).reproduces and leaked()
    assert write_reproducer(session, result, tmp_path, anonymous=True).reproduces
    assert not leaked()

    (tmp_path / "model.pt2").write_text("the user's own, by now")
    with pytest.raises(InputError, match=r"model\.pt2 is not as trtviz wrote it"):
        write_reproducer(session, result, tmp_path)
    assert write_reproducer(session, result, tmp_path, force=True).reproduces
