"""The guide to generating text, on a small decoder with random weights."""

import torch
import transformers
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import trtviz
from examples.generate import export_step, generate
from trtviz.cli.report_data import report_data


def small_llama():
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
    return transformers.LlamaForCausalLM(config).eval()


def test_a_compiled_decoder_gives_transformers_tokens():
    model = small_llama()
    prompts = torch.tensor([[5, 9, 33, 7, 21]]), torch.tensor([[40, 3]])
    expected = [model.generate(prompt, max_new_tokens=6, do_sample=False) for prompt in prompts]
    program = export_step(model, cache_length=16)
    step = trtviz.compile(program, trtviz.Settings(require_full_compilation=True))
    for prompt, wanted in zip(prompts, expected):
        assert generate(step, prompt, 6).tolist() == wanted.tolist()
    with trtviz.open(program, in_process=True) as session:
        caches = [state for state in report_data(session)["copies"]["state"] if state["bytes"] > 8]
    assert [state["in_place"] for state in caches] == [True] * 4


def test_a_step_for_one_token_takes_over_the_cache_and_leaves_attention_to_pytorch():
    model, prompt = small_llama().half(), torch.tensor([[5, 9, 33, 7, 21]])
    whole = trtviz.compile(export_step(model, cache_length=1024))
    token = {"input_ids": torch.tensor([[3]]), "cache_position": torch.tensor([5])}
    program = torch.export.export(TorchExportableModuleWithStaticCache(model), (), token)
    step = trtviz.compile(program)
    assert (len(whole.engines), len(step.engines)) == (1, 3)
    whole(input_ids=prompt, cache_position=torch.arange(5))
    step.load_state_dict(whole.state_dict())
    torch.testing.assert_close(step(**token), whole(**token), atol=0.05, rtol=0)
    with trtviz.open(program, in_process=True) as session:
        copies = report_data(session)["copies"]["state"]
        crossing = session.partition().boundary(session.partition().blocks[1]).inputs
        ops = [session.partition().snapshot[name].short_op for name in crossing]
    assert ops.count("update_cache") == 2
    assert max(state["copied_bytes"] for state in copies) < 100
