"""The models that are timed, on the GPU, with their inputs."""

import torch

from tools import zoo
from tools.decoder import Decoder

DTYPES = {"fp32": torch.float32, "fp16": torch.float16}
DECODERS = {"decoder": {}, "tiny_decoder": {"layers": 2, "width": 256, "heads": 4, "groups": 2}}
"""The tiny one is for trying the benchmark itself."""


def model_and_inputs(name, precision, batch):
    torch.manual_seed(0)
    dtype = DTYPES[precision]
    if name in DECODERS:
        length = 2048 if batch == 1 else 4096
        with torch.device("cuda"):
            inputs = torch.randint(1000, (batch, 1)), torch.tensor([length - 1])
            return Decoder(batch, length, **DECODERS[name]).to(dtype).eval(), inputs
    case = zoo.MODELS[name]()
    inputs = [x.repeat(batch, *[1] * (x.dim() - 1)).cuda() for x in case.inputs]
    inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)
    return case.module.eval().to("cuda", dtype), inputs
