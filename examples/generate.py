"""Generates text with a compiled decoder: python examples/generate.py "Once upon a time"."""

import sys

import torch
import transformers
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import trtviz

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def export_step(model, cache_length):
    """One step: it takes new tokens with their positions, and keeps its cache in buffers."""
    model.generation_config.update(
        use_cache=True,
        cache_implementation="static",
        cache_config={"batch_size": 1, "max_cache_len": cache_length},
    )
    example = {"input_ids": torch.tensor([[1, 2, 3]]), "cache_position": torch.arange(3)}
    length = torch.export.Dim("length", min=1, max=cache_length - 1)
    sizes = {"input_ids": {1: length}, "cache_position": {0: length}}
    step = TorchExportableModuleWithStaticCache(model)
    return torch.export.export(step, (), example, dynamic_shapes=sizes)


def generate(step, prompt, count):
    """The likeliest ``count`` tokens after the prompt, one at a time."""
    step.reset_state()
    tokens, new = prompt, prompt
    for _ in range(count):
        positions = torch.arange(tokens.shape[1] - new.shape[1], tokens.shape[1])
        logits = step(input_ids=new, cache_position=positions)
        new = logits[:, -1:].argmax(-1).cpu()
        tokens = torch.cat([tokens, new], 1)
    return tokens


def main(text, count=12):
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
    prompt = tokenizer(text, return_tensors="pt").input_ids
    expected = model.generate(prompt, max_new_tokens=count, do_sample=False)
    settings = trtviz.Settings(shape_profiles="input_ids.1=1:1")
    step = trtviz.compile(export_step(model, cache_length=128), settings)
    tokens = generate(step, prompt, expected.shape[1] - prompt.shape[1])
    print(f"trtviz ({step.runner}):", tokenizer.decode(tokens[0]))
    print("transformers:", tokenizer.decode(expected[0]))


if __name__ == "__main__":
    main(sys.argv[1])
