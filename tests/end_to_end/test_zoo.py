"""Whole architectures: each must become one engine, which builds and matches eager PyTorch."""

import pytest
import transformers
from torch import randn

from compiler.settings.options import Settings
from tests.support import build_messages, export, save
from tools import zoo
from trtviz.session.session import Session

PRECISIONS = ["fp32", "fp16"]
LAYERS = {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 48}
ENCODER = {"num_hidden_layers": 1, **LAYERS}
TEXT = {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, **ENCODER}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
WAVES = {"conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3]}


def padded_tokens():
    tokens, mask = zoo.tokens(64, 2, 8)
    mask[1, :3] = 0
    return tokens, mask


TASKS = {
    "image": (zoo.ImageModel, "AutoModelForImageClassification", lambda: [randn(2, 3, 32, 32)]),
    "encoder": (zoo.TextEncoder, "AutoModel", padded_tokens),
    "decoder": (zoo.CausalLM, "AutoModelForCausalLM", padded_tokens),
    "speech": (zoo.WaveformModel, "AutoModelForCTC", lambda: [randn(1, 400)]),
}
SMALL = {
    "resnet": ("image", {"embedding_size": 8, **STAGES}),
    "bert": ("encoder", TEXT),
    "llama": ("decoder", {"num_key_value_heads": 2, **TEXT}),
    "wav2vec2": ("speech", {"num_conv_pos_embeddings": 4, **WAVES, **TEXT}),
    # These are not in the zoo.
    "convnextv2": ("image", {"num_stages": 2, **STAGES}),
    "poolformer": ("image", {"num_encoder_blocks": 2, **STAGES}),
    "dinov2": ("image", {"image_size": 48, "patch_size": 8, **ENCODER}),
    "gpt_neox": ("decoder", TEXT),
}


def check_model(path, precision):
    """Gives the largest error in an output."""
    settings = Settings(precision=precision)
    with Session(path, settings, in_process=True) as session:
        assert not session.partition().reasons
        assert build_messages(session) == [""]
        verification = session.verify()
    assert all(output.passed for output in verification.outputs), verification.outputs
    return max(output.max_abs_error for output in verification.outputs), verification.runner


def small_model(name):
    task, settings = SMALL[name]
    wrapper, factory, inputs = TASKS[task]
    model = getattr(transformers, factory).from_config(
        transformers.AutoConfig.for_model(name, **settings)
    )
    return wrapper(model).eval(), *inputs()


@pytest.mark.parametrize("name", SMALL)
def test_a_small_model(name):
    path = export(*small_model(name))
    for precision in PRECISIONS:
        check_model(path, precision)


@pytest.mark.slow
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", zoo.MODELS)
def test_a_full_model(name, precision):
    path = save(zoo.export(name))
    try:
        error, runner = check_model(path, precision)
    finally:
        path.unlink()
    print(f"\n{name} in {precision} ({runner}): largest error {error:.2g}")
