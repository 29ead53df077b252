"""Models that use complex numbers: what is one engine, what stays out and why, and the tools."""

import pytest
import torch
from torch import fft, nn
from torch.export import Dim

import trtviz
from compiler.lowering.passes.pair_complex import rules
from compiler.settings.options import Settings
from tests.end_to_end.test_op_cases import assert_one_engine
from tests.lowering.lowering_support import lowered
from tests.support import assert_matches, check_converts, compiled, export, session_of
from tools.op_cases import Case, Model

TOKENS = [{1: Dim.DYNAMIC(max=16)}]


def turns(length):
    angles = torch.outer(torch.arange(length).float(), 100.0 ** -torch.arange(0, 1, 0.25))
    return torch.polar(torch.ones_like(angles), angles)


def rotary(table):
    def run(m, x):
        q, k, v = m.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        pairs = (torch.view_as_complex(t.float().unflatten(-1, (4, 2))) for t in (q, k))
        q, k = (torch.view_as_real(z * table(m, x.shape[1])).flatten(-2) for z in pairs)
        return (q @ k.mT).softmax(-1) @ v

    model = Model(run, qkv=nn.Linear(16, 48), turns=turns(16))
    return Case(model, (torch.randn(2, 6, 16),), TOKENS, [(torch.randn(2, 11, 16),)])


def log_mel():
    def run(m, audio):
        power = torch.stft(audio, 64, 16, window=m.window, return_complex=True).abs() ** 2
        return m.conv((m.filters @ power).clamp(min=1e-10).log10()).relu()

    parts = {"window": torch.hann_window(64), "filters": torch.rand(8, 33)}
    model, samples = Model(run, conv=nn.Conv1d(8, 8, 3), **parts), Dim.DYNAMIC(min=128, max=2000)
    return Case(model, (torch.randn(2, 400),), [{1: samples}], [(torch.randn(2, 1111),)])


def neural_operator():
    def run(m, x):
        spectrum = fft.rfft2(m.lift(x))
        kept = torch.zeros(x.shape[0], 2, 8, 5, dtype=torch.cfloat)
        kept[:, :, :3, :3] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :3, :3], m.mixing)
        return fft.irfft2(kept, s=x.shape[-2:]).relu()

    model = Model(run, lift=nn.Conv2d(1, 4, 1), mixing=torch.randn(4, 2, 3, 3, dtype=torch.cfloat))
    return Case(model, (torch.randn(2, 1, 8, 8),), [{0: Dim.DYNAMIC(max=4)}])


def token_mixing():
    model = Model(lambda m, x: m.norm(x + fft.fftn(x, dim=(1, 2)).real), norm=nn.LayerNorm(8))
    return Case(model, (torch.randn(2, 6, 8),), TOKENS, [(torch.randn(2, 16, 8),)])


MODELS = {
    "sliced table": lambda: rotary(lambda m, length: m.turns[:length]),
    "log mel": log_mel,
    "indexed table": lambda: rotary(lambda m, length: m.turns[torch.arange(length)].conj()),
    "polar": lambda: rotary(lambda m, length: turns(length)),
    "neural operator": neural_operator,
    "token mixing": token_mixing,
}
QUICK = ("sliced table", "log mel")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in MODELS]
)
def test_it_is_one_engine(name, tmp_path):
    assert_one_engine(MODELS[name](), tmp_path, ["fp16"] if name in QUICK else ["fp32", "fp16"])


def test_quiet_audio_keeps_its_log_mel_in_fp16():
    model, inputs, *_ = log_mel()
    partition, module = compiled(export(model, *inputs), Settings(precision="fp16"))
    assert partition.snapshot["conv1d"].value.dtype == "float16"
    assert_matches(module, partition, model, inputs[0] * 2e-5)


def blockers(model, *inputs, **settings):
    """Why each node stays in PyTorch, once the split model has matched eager."""
    partition, module = compiled(export(model, *inputs), Settings(min_block_size=1, **settings))
    assert_matches(module, partition, model, *inputs)
    return {name: reason.message for name, reason in partition.reasons.items()}


def test_complex_inputs_and_results_are_taken_apart_and_joined_in_pytorch():
    def function(z):
        return (z * z).exp()

    z = torch.randn(3, dtype=torch.cfloat).conj()
    *entry, (last, leaving) = blockers(function, z).items()
    assert len(entry) == 2 and all("that the model is given" in why for _, why in entry)
    assert last == "exp" and "the model returns" in leaving


def test_an_op_with_no_rule_stays_between_engines():
    reasons = blockers(lambda x: (fft.fft(x).cumprod(0) * 2).abs(), torch.randn(4))
    assert "Nothing rewrites aten.cumprod" in reasons["cumprod"]
    assert "for cumprod" in reasons["fft_fft"] and "mul" not in reasons and "abs_1" not in reasons


def test_a_transform_that_is_returned_stays_one_node():
    assert list(blockers(lambda x: fft.rfft(x.sin()), torch.randn(4))) == ["fft_rfft"]


def test_writes_to_a_complex_input():
    def function(z, x):
        z[1:] *= torch.polar(x, x)
        return z.abs()

    assert "abs_1" not in blockers(function, torch.randn(4, dtype=torch.cfloat), torch.rand(3))


def test_complex128_is_narrowed_only_on_request():
    def function(x):
        return fft.rfft(x.double()).abs().float()

    assert "complex128" in blockers(function, torch.randn(6))["fft_rfft"]
    check_converts(function, torch.randn(6), narrow_float64=True)


def test_the_reason_names_a_skipped_pass_or_an_exclusion():
    def function(x):
        return fft.rfft(x).abs()

    x = torch.randn(6)
    assert "skipped" in blockers(function, x, skip_passes=("pair_complex",))["fft_rfft"]
    assert "abs_1" not in (excluded := blockers(function, x, exclude_ops=("fft_rfft",)))
    assert excluded and all("is excluded" in why for why in excluded.values())


def test_complex_numbers_within_a_branch():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: fft.ifft(fft.fft(x) * 1j).abs(), torch.sin, (x,))

    check_converts(function, torch.rand(6), also=[(-torch.rand(6),)])


def test_a_batch_of_zeros_is_not_stored():
    def function(x):
        padded = torch.zeros(64, 100, dtype=torch.cfloat)
        padded[:, :2] = torch.view_as_complex(x)
        return padded.abs()

    graph = lowered(function, torch.randn(64, 2, 2)).graph
    assert all(node.value.shape[:1] != (64,) for node in graph.nodes if node.kind == "weight")


def test_bisect_names_a_wrong_rule(monkeypatch):
    with session_of(lambda x: (fft.fft(x) * x).angle().sin(), torch.randn(6)) as session:
        monkeypatch.setitem(rules.RULES, "angle", rules.RULES["abs"])
        assert not session.verify().passed
        found = trtviz.bisect(session)
    assert (found.pass_name, [node.name for node in found.culprits]) == ("pair_complex", ["angle"])
