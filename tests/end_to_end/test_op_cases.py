"""The models of ``tools.op_cases``. Their ops have quicker tests of their own, so most are slow."""

import pytest
import torch

from compiler.settings.options import Settings
from tests.support import build_messages, save
from tools import op_cases
from trtviz.session.session import Session

QUICK = ("dynamic_mixture_of_experts", "repeats_as_tensor")
NAMES = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
    for name in op_cases.CASES
    if name != "deformable_attention"
]


def assert_one_engine(case, folder, precisions=("fp32", "fp16")):
    for number, inputs in enumerate((case.inputs, *case.others)):
        torch.save(inputs, folder / f"inputs{number}.pt")
    with Session(save(op_cases.export(case)), Settings(), in_process=True) as session:
        for precision in precisions:
            settings = Settings(precision=precision, min_block_size=1, inputs=str(folder))
            partition = session.partition(settings)
            assert (len(partition.engines), dict(partition.reasons)) == (1, {})
            assert build_messages(session, settings) == [""]
            assert session.verify(settings).passed


@pytest.mark.parametrize("name", NAMES)
def test_it_is_one_engine(name, tmp_path):
    if name in op_cases.NEED_TORCHVISION:
        pytest.importorskip("torchvision")
    precisions = ["fp16"] if name in QUICK else ["fp32", "fp16"]
    assert_one_engine(op_cases.CASES[name](), tmp_path, precisions)


FAMILIES = {
    "qwen3_moe": {"num_experts": 16, "moe_intermediate_size": 16},
    "olmoe": {"num_experts": 8},
    "gpt_oss": {"num_local_experts": 4},
    "granitemoe": {"num_local_experts": 4},
}


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.bfloat16, True), (torch.float32, False)])
def test_other_mixtures_of_experts(family, dtype, dynamic, tmp_path):
    assert_one_engine(op_cases.experts(family, dtype, dynamic, **FAMILIES[family]), tmp_path)


def test_sizes_from_an_input_keep_only_their_own_nodes_in_pytorch():
    path = save(op_cases.export(op_cases.deformable_attention()))
    with Session(path, Settings(min_block_size=1), in_process=True) as session:
        partition = session.partition()
        converted = {name for block in partition.engines for name in block.nodes}
        assert converted >= {"linear", "add", "add_1", "mean", "linear_1"}
        assert partition.reasons["grid_sampler"].code == "shape"
        assert session.verify().passed
