"""What differs when the reference runs on a GPU, or in the process of someone who uses one."""

import subprocess
import sys

import pytest
import torch
from torch.nn import functional

import trtviz
from tests.support import export
from tests.verifying.verifying_support import verified

SWITCHES = """
import sys, torch
from compiler.worker.verifying.runs import exact_eager
backends = torch.backends
ops = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
exec(sys.argv[1])
before = [op.fp32_precision for op in ops]
with exact_eager():
    assert {op.fp32_precision for op in ops} == {"ieee"}
    assert not backends.cuda.matmul.allow_tf32 and not backends.cudnn.allow_tf32
assert [op.fp32_precision for op in ops] == before
assert eval(sys.argv[2])
"""


@pytest.mark.parametrize(
    ("setting", "kept"),
    [
        (
            "torch.set_float32_matmul_precision('medium')",
            "torch.get_float32_matmul_precision() == 'medium' and backends.cudnn.allow_tf32",
        ),
        (
            "backends.cuda.matmul.fp32_precision = 'tf32'; ops[1].fp32_precision = 'ieee'",
            "backends.cudnn.rnn.fp32_precision == 'tf32'",
        ),
    ],
)
def test_the_callers_precision_is_set_aside_and_put_back(setting, kept):
    subprocess.run([sys.executable, "-c", SWITCHES, setting, kept], check=True)


def test_the_seed_of_every_gpu_is_left_alone(monkeypatch):
    path, seeds = export(torch.sin, torch.randn(4)), []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    assert verified(path).passed
    assert not seeds


@pytest.mark.gpu
def test_a_bad_index_is_named_and_leaves_the_gpu_usable(tmp_path):
    table = torch.randn(4, 8)
    path = export(lambda x, i: functional.embedding(i, x), table, torch.tensor([1]))
    torch.save((table, torch.tensor([4])), tmp_path / "bad.pt")
    with pytest.raises(trtviz.InputError, match=r"bad.pt cannot be used.*embedding.*out of range"):
        verified(path, runner="gpu", inputs=[str(tmp_path / "bad.pt")])
    assert verified(path, runner="gpu").passed


@pytest.mark.gpu
def test_a_made_up_batch_that_fails_an_assert_is_left_out():
    def only_zeros(x):
        torch._assert_async((x == 0).all(), "zeros only")
        return x + 1

    result = verified(export(only_zeros, torch.zeros(4)), runner="gpu")
    assert result.passed
    assert any("was left out" in warning for warning in result.warnings)


@pytest.mark.gpu
@pytest.mark.parametrize("excluded", [(), ("matmul",)])
def test_an_op_with_no_kernel_for_the_gpu_runs(excluded):
    path = export(lambda x: (x @ x).float().sin(), torch.randint(3, (4, 4)))
    assert verified(path, runner="gpu", exclude_ops=excluded).passed


@pytest.mark.gpu
def test_sizes_that_an_op_reads_on_the_host_get_there():
    path = export(lambda x, n: x.tensor_split(n)[0].sin(), torch.randn(6), torch.tensor([2, 5]))
    assert verified(path, runner="gpu", inputs=["@example"]).passed
