"""Kernels that TensorRT gets wrong are found in the built engine, and the engine is built again.

Finding them needs no GPU. With one, the numbers are checked too.
"""

import pytest
import torch
from torch import nn

from compiler.device.kernels import kernels_in
from compiler.engine import builder
from compiler.engine.builder import BuildFailed, build_engine
from compiler.engine.mending import mender
from compiler.engine.mending.faults import FAULTS
from tests.support import check_converts, sole_source
from tools.chains.generator import Chain
from tools.chains.judge import fault_of

BIAS, JOIN, SQUARE = "a dropped bias", "a misread concatenation", "a product taken for a square"
UNSTORED, OUT_OF_TURN = "a result that is never stored", "a transposition out of turn"
GAPS = "a result that is stored without its gaps"
TOKENS, IMAGES, SMALL = (2, 24, 128), (2, 228, 28, 28), (2, 32, 20, 20)
JOINED = "conv(torch.cat([conv(x, 16, 3, 0), conv(y, 16, 3, 1)], {}), 16, 3, 2)"
WRONG = {
    "relu squared": (BIAS, TOKENS, "linear(x, 256, 0).relu().square()"),
    "relu times its input": (BIAS, TOKENS, "(v := linear(x, 256, 0)).relu() * v"),
    "gelu gate": (BIAS, TOKENS, "F.gelu(linear(x, 256, 0)) * linear(y, 256, 1)"),
    "bias added apart": (BIAS, TOKENS, "(x @ weight(x, 128, 64) + weight(x, 64)).relu().square()"),
    "sorted": (BIAS, (4, 12), "((v := F.gelu(linear(x, 64, 0))).sort(0)[0] * v).mean(1)"),
    "rotary norm": (JOIN, TOKENS, "F.rms_norm(rotated(heads(x, 4)), [32])"),
    "shift by padding": (JOIN, TOKENS, "F.layer_norm(x + F.pad(x, (0, 0, 1, -1)), [128])"),
    "shift by joining": (JOIN, TOKENS, "(x * torch.cat([y[:, :1], x[:, :-1]], 1)).sum(2)"),
    "clamped gate": (SQUARE, IMAGES, "F.relu6(x * squeezed(x, 15).sigmoid())"),
    "gate and tanh": (SQUARE, IMAGES, "(x * squeezed(x, 15)).tanh()"),
    "scaled gate": (SQUARE, IMAGES, "(x * squeezed(x, 15) * 2 + 1).abs()"),
    "gated convolution": (SQUARE, IMAGES, "(x * conv(y, 228, 1, 0)).relu()"),
    "padded": (GAPS, SMALL, "conv(F.pad(conv(x, 16, 3, 0).relu(), (0, 1, 0, 1)), 16, 3, 1)"),
    "joined rows": (GAPS, SMALL, JOINED.format(2)),
}
RIGHT = {
    "feed-forward": (TOKENS, "linear(F.gelu(linear(x, 256, 0)), 128, 1) + x"),
    "class token": (TOKENS, "F.layer_norm(torch.cat([y[:, :1], linear(x, 128, 0)], 1), [128])"),
    "rotary": (TOKENS, "rotated(heads(x, 4))"),
    "stored square": ((1, 96, 28, 28), "(v := conv(x, 96, 1, 0)) * v"),
    "gate and residual": (IMAGES, "x * squeezed(x, 15) + y"),
    "joined channels": (SMALL, JOINED.format(1)),
}


def chain_of(shape, expression, dtype=torch.float32, is_dynamic=False):
    return Chain(0, shape, dtype, is_dynamic, (f"result = {expression}",))


def built(chain):
    dynamic = [{0: torch.export.Dim.AUTO}] * 2 if chain.is_dynamic else None
    return build_engine(sole_source(chain, *chain.inputs(), dynamic=dynamic), keep=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_kernel_is_built_around(name, dtype):
    problem, shape, expression = WRONG[name]
    chain = chain_of(shape, expression, dtype)
    engine = built(chain)
    assert any(problem in line for line in engine.log)
    certain = [fault for fault in FAULTS if fault.must_go]
    assert not [k for k in kernels_in(engine.plan) for fault in certain if fault.is_suspect(k)]
    assert fault_of(chain) == ""


@pytest.mark.parametrize("name", ["relu squared", "relu times its input", "joined rows"])
def test_the_same_with_dynamic_sizes(name):
    problem, shape, expression = WRONG[name]
    chain = chain_of(shape, expression, is_dynamic=True)
    assert any(problem in line for line in built(chain).log)
    assert fault_of(chain) == ""


@pytest.mark.parametrize("dynamic", [None, [{0: torch.export.Dim("batch", max=8)}]])
def test_a_routers_scores_are_stored(dynamic):
    class Router(nn.Module):
        def __init__(self):
            super().__init__()
            self.route, self.shared = (nn.Linear(128, n, bias=False) for n in (4, 256))

        def forward(self, x):
            scores = self.route(x.view(-1, 128)).sigmoid()
            return scores, (scores + 1).view(-1, 1, 4).topk(2)[0], self.shared(x)

    model, x = Router(), torch.randn(TOKENS)
    assert any(
        UNSTORED in line for line in build_engine(sole_source(model, x, dynamic=dynamic)).log
    )
    check_converts(model, x, dynamic=dynamic)


def test_a_tensor_that_is_resized_twice_is_stored_whole():
    image = "x[:, 1:].mT.reshape(2, 152, 28, 28)"
    half, quarter = (
        f"F.interpolate({image}, scale_factor={scale}, mode='bilinear').flatten(2).mT"
        for scale in (0.5, 0.25)
    )
    norms = [f"F.layer_norm(torch.cat([y[:, :1], {part}], 1), [152])" for part in (half, quarter)]
    chain = chain_of(
        (2, 785, 152), f"linear({norms[0]}, 16, 0)[:, :50] + linear({norms[1]}, 16, 1)"
    )
    assert any("stored in part" in line for line in built(chain).log)
    assert fault_of(chain) == ""


def test_tokens_become_an_image_after_fused_attention():
    mixed = "merged(F.scaled_dot_product_attention(heads(x, 2), *[heads(y[:, :49], 2)] * 2))"
    step = f"linear(F.layer_norm(linear({mixed}, 64, 0) + y, [64]), 512, 1).mT"
    chain = chain_of((2, 784, 64), step, torch.float16)
    engine = built(chain)
    assert any(OUT_OF_TURN in line for line in engine.log)
    assert not [kernel for kernel in kernels_in(engine.plan) if "MoveReshTran" in kernel.name]
    assert fault_of(chain) == ""


@pytest.mark.parametrize("name", RIGHT)
def test_other_engines_are_built_once(name):
    assert built(chain_of(*RIGHT[name])).log == ()


def test_a_plan_names_its_kernels_and_their_nodes():
    kernels = list(kernels_in(built(chain_of(TOKENS, "linear(x, 64, 0).softmax(2)")).plan))
    assert [k.nodes for k in kernels if k.kind == "fully_connected"] == [{"linear"}]
    [softmax] = [kernel for kernel in kernels if kernel.reduces]
    assert "softmax" in softmax.nodes
    assert "reduce" in softmax.source


def test_a_kernel_that_outlasts_its_barriers_fails_the_build(monkeypatch):
    useless = [fault._replace(barriers=(lambda x: x,)) for fault in FAULTS]
    monkeypatch.setattr(mender, "FAULTS", useless)
    with pytest.raises(BuildFailed, match=r"a dropped bias in linear, relu.*--exclude-node"):
        built(chain_of(*WRONG["relu squared"][1:]))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["relu squared", "rotary norm", "clamped gate", "padded"])
def test_tensorrt_still_gets_them_wrong(name, monkeypatch, tmp_path):
    """When one of these fails on every supported release, its entry in ``FAULTS`` can go."""
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(builder.Mender, "mend", lambda mender, plan: [])
    assert fault_of(chain_of(*WRONG[name][1:])).startswith("off by")


def test_attention_over_one_token_builds():
    step = "F.leaky_relu(attention(linear(x, 384, 0), 4, False))"
    assert fault_of(chain_of((3, 1, 128), step, torch.float16)) == ""
