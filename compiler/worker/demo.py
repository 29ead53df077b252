"""The model behind ``trtviz demo``: a small image classifier with three typical problems."""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH, HEADS = 64, 4


class EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.project = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.dropout = nn.Dropout(0.1)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, HEADS, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind()
        attended = functional.scaled_dot_product_attention(query, key, value)
        x = x + self.dropout(self.project(attended.transpose(1, 2).flatten(2)))
        return x + self.mlp(self.mlp_norm(x))


class GammaGate(nn.Module):
    """TensorRT has no lgamma, and the three nodes between the two are too few for an engine."""

    def __init__(self) -> None:
        super().__init__()
        self.score = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        shape = torch.lgamma(functional.softplus(self.score(x)) + 1.0)
        rate = torch.sigmoid(shape) * 2.0 + 0.5
        return x * torch.lgamma(rate).cos()


class HandmadeNorm(nn.Module):
    """Its square passes 65,504, so in fp16 the result is finite and wrong."""

    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.full((WIDTH,), 400.0))

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.gain
        variance = x.pow(2).mean(-1, keepdim=True)
        return x * torch.rsqrt(variance + 1e-5)


class Demo(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, WIDTH, 4, 4), nn.BatchNorm2d(WIDTH), nn.ReLU(inplace=True)
        )
        self.encoder = nn.Sequential(EncoderLayer(), EncoderLayer(), EncoderLayer())
        self.gate, self.norm = GammaGate(), HandmadeNorm()
        self.head = nn.Parameter(torch.randn(WIDTH, 10) / 8)
        self.bias = nn.Parameter(torch.zeros(10))

    def forward(self, image: Tensor) -> Tensor:
        tokens = self.encoder(self.stem(image).flatten(2).transpose(1, 2))
        pooled = self.norm(self.gate(tokens)).mean(1)
        return pooled @ self.head + self.bias


def main() -> None:
    torch.manual_seed(0)
    program = torch.export.export(Demo().eval(), (torch.randn(1, 3, 32, 32),))
    with Path(sys.argv[1]).open("wb") as stream:
        torch.export.save(program, stream)
