"""A pass says why it left a node alone, and the trace shows it."""

import json

import pytest
import torch
from torch import nn

from compiler.graph.codec import decode_lowering, encode_lowering
from compiler.lowering import pipeline
from tests.lowering.lowering_support import ROWS, Lowering
from tests.support import export
from tests.tui.driving import in_loop, opened
from trtviz.cli.main import main
from trtviz.session.executors import InProcess
from trtviz.session.session import Session


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.b = nn.Parameter(torch.rand(4, 4)), nn.Parameter(torch.rand(4))

    def forward(self, x, y, counts):
        shared = x @ self.w
        swapped = y.mT
        return (
            shared + self.b,
            shared,
            x @ y + self.b,
            torch.add(self.b, y @ self.w, alpha=2),
            x.relu() @ self.w + self.b,
            x.tanh() @ self.w + y,
            x.permute(1, 0, 2) @ self.w,
            counts.t() @ counts,
            x @ swapped,
            swapped.exp(),
            x.half().float(),
            x.clone(),
        )


@pytest.fixture(scope="module")
def path():
    return export(Model(), torch.rand(4, 4, 4), torch.rand(4, 4, 4), torch.ones(2, 2).long())


@pytest.fixture(scope="module")
def stages(path):
    return Lowering(path).stages


@pytest.mark.parametrize(
    ("stage", "node", "why"),
    [
        ("fuse_matmul_bias", "add", "Other nodes read matmul without the bias"),
        ("fuse_matmul_bias", "matmul", "Other nodes read matmul without the bias"),
        ("fuse_matmul_bias", "add_1", "right operand of matmul_1 is not a constant"),
        ("fuse_matmul_bias", "add_2", "alpha scales the product"),
        ("fuse_permute_matmul", "permute", "has the order [1, 0, 2]"),
        ("fuse_permute_matmul", "t", "floating-point"),
        ("fuse_permute_matmul", "m_t", "others read this"),
        ("remove_casts", "to", "changes float32 to float16"),
        ("remove_casts", "to_1", "It undoes to,"),
        ("clean_up", "clone", "would share its memory"),
    ],
)
def test_our_passes_give_their_reasons(stages, stage, node, why):
    assert why in stages[stage].left_alone[node]


def test_a_fused_sum_and_a_residual_need_no_reason(stages):
    assert not {"add_3", "add_4"} & set(stages["fuse_matmul_bias"].left_alone)


class Folds(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.back = nn.Conv2d(2, 2, 1), nn.ConvTranspose2d(2, 2, 1)
        self.norm, self.far, self.steep = (nn.BatchNorm2d(2) for _ in range(3))
        self.far.running_mean += 100
        self.steep.weight.data *= 5000
        self.register_buffer("count", torch.zeros(1))

    def forward(self, x):
        shared = self.conv(x)
        self.count += 1
        norms = [self.norm(y) for y in (self.conv(x), x, shared, self.back(x))]
        norms += [self.far(self.conv(x)), self.steep(self.conv(x))]
        large, repeated = torch.arange(2**21), self.norm.bias.expand(2**18, 2)
        return *norms, shared, torch.rand(2), large, repeated, torch.ones(x.shape[0]), torch.eye(2)


def test_batch_norms_and_constants_that_are_not_folded_have_reasons():
    path = export(Folds().eval(), torch.rand(5, 2, 3, 3), dynamic=[{0: ROWS}])
    stages = Lowering(path, precision="fp16", skip_passes="autocast").stages
    reasons = stages["fold_batch_norm"].left_alone | stages["fold_constants"].left_alone
    expected = {
        "batch_norm_1": "no convolution",
        "batch_norm_2": "Other nodes read conv2d",
        "batch_norm_3": "only a plain convolution",
        "batch_norm_4": "32 deviations",
        "batch_norm_5": "more than 1,024",
        "add_": "reads b_count, which the model writes",
        "rand": "random",
        "arange": "over 1,048,576 elements",
        "expand": "repeats a smaller constant",
        "ones": "known only when the model runs",
    }
    assert reasons.keys() == expected.keys()
    assert [name for name, why in expected.items() if why not in reasons[name]] == []
    in_fp32 = Lowering(path).stages["fold_batch_norm"].left_alone
    assert in_fp32["batch_norm"] == "In fp32, TensorRT folds it by itself."


def test_a_reason_within_a_branch_is_given_on_the_cond():
    def model(x):
        return torch.cond(x.sum() > 0, lambda y: y.int().float(), lambda y: y.cos(), (x,))

    reasons = Lowering(export(model, torch.rand(2))).stages["remove_casts"].left_alone
    assert reasons["cond"].startswith("Inside it, ") and "float32 to int32" in reasons["cond"]


@in_loop
async def test_a_users_reason_reaches_the_cache_the_commands_and_the_tui(path, monkeypatch, capsys):
    def mine(program):
        program.rewrite(lambda program, node: program.leave(node, "Too [b]small."), "aten.exp")

    def run(*words):
        assert main([words[0], str(path), *words[1:]]) == 0
        return capsys.readouterr().out

    monkeypatch.setattr("trtviz.session.session.Worker", InProcess)
    monkeypatch.setattr("compiler.lowering.driver.PASSES", [*pipeline.PASSES, pipeline.Pass(mine)])
    said, session = "Left exp alone: Too [b]small.", Session(path, in_process=True)
    stored = json.loads(json.dumps(encode_lowering(session.lowering())))
    last = decode_lowering(stored).stages[-1]
    assert (last.left_alone, last.changed) == ({"exp": "Too [b]small."}, False)
    assert f"mine\n  {said}\n\npartitioned\n  exp: _run_on_" in run("show", "--trace", "exp")
    assert said in run("show", "--stage", "mine", "--diff")
    steps = json.loads(run("show", "--trace", "exp", "--json"))["trace"]
    assert steps[-1] == {"stage": "mine", "nodes": None, "left_alone": last.left_alone}
    assert "1 node left alone" in run("report")
    assert main(["show", str(path), "--trace", "expp"]) == 2
    assert "Did you mean exp" in capsys.readouterr().err
    async with opened(session) as user:
        await user.select("exp")
        await user.press("t")
        assert said in user.text
