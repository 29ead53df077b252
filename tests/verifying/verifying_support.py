import math

import torch

from compiler.settings.options import Settings
from trtviz.session.session import Session

FP16 = {"precision": "fp16"}
OVERFLOWING = FP16 | {"max_output_threshold": math.inf}


def normalize(x):
    """Its squares overflow fp16 from 256 on."""
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-4)


def opened(path, **settings):
    chosen = Settings(min_block_size=1, runner="emulator").replace(**settings)
    return Session(path, chosen, in_process=True)


def verified(path, **settings):
    with opened(path, **settings) as session:
        return session.verify()
