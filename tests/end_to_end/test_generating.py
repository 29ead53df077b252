"""The guide to generating text, on a small decoder with random weights."""

import torch
import transformers

import trtviz
from examples.generate import export_step, generate
from trtviz.cli.report_data import report_data


def test_a_compiled_decoder_gives_transformers_tokens():
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.3,
        eos_token_id=None,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    prompts = torch.tensor([[5, 9, 33, 7, 21]]), torch.tensor([[40, 3]])
    expected = [model.generate(prompt, max_new_tokens=6, do_sample=False) for prompt in prompts]
    program = export_step(model, cache_length=16)
    step = trtviz.compile(program, trtviz.Settings(require_full_compilation=True))
    for prompt, wanted in zip(prompts, expected):
        assert generate(step, prompt, 6).tolist() == wanted.tolist()
    with trtviz.open(program, in_process=True) as session:
        caches = [state for state in report_data(session)["copies"]["state"] if state["bytes"] > 8]
    assert [state["in_place"] for state in caches] == [True] * 4
