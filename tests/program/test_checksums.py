"""A checksum changes whenever the tensors' elements do."""

import pytest
import torch

from compiler.program import checksums
from compiler.program.checksums import ROW_WORDS, Checksum


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr(checksums, "TABLE_BYTES", 20_000)
    return request.param


def test_each_end_of_each_kind_of_tensor_counts(device):
    def ones(*shape, dtype=torch.float32):
        return torch.ones(shape, device=device).to(dtype)

    tensors = [
        ones(),
        ones(3, dtype=torch.bool),
        ones(9001),
        ones(9001)[1:],
        ones(2001, dtype=torch.bfloat16),
        ones(5, dtype=torch.float8_e4m3fn),
        ones(70, 50).T,
        ones(5, 4)[:1, 2],
        ones(4, dtype=torch.complex64).conj(),
        ones(0, 3),
    ]
    for tensor in tensors[:-1]:
        for end in (0, -1):
            before = Checksum(tensors)
            assert Checksum(tensors) == before
            element = tensor[(end,) * tensor.dim()]
            element.copy_(element.cpu().to(torch.complex64) == 0)
            assert Checksum(tensors) != before


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.flip(0),
        lambda x: x.flip(1),
        lambda x: x.roll(2),
        lambda x: -x,
    ],
)
def test_changes_that_keep_a_sum_count(device, change):
    x = torch.randn(4, ROW_WORDS, dtype=torch.float64, device=device)
    assert Checksum([change(x)]) != Checksum([x])
