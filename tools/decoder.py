"""A decoder with a static key-value cache. By default it has 1.5 billion parameters."""

import torch
from torch import nn
from torch.nn import functional


def rotated(x, angles):
    first, second = x.float().chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


class Layer(nn.Module):
    def __init__(self, width, heads, groups, batch, length):
        super().__init__()
        self.split, size = [heads, groups, groups], width // heads
        self.first_norm, self.second_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.project = nn.Linear(width, sum(self.split) * size, bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, 8 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)
        self.register_buffer("keys", torch.zeros(batch, groups, length, size))
        self.register_buffer("values", torch.zeros(batch, groups, length, size))

    def forward(self, x, positions, angles, mask):
        parts = self.project(self.first_norm(x)).unflatten(-1, (sum(self.split), -1))
        query, key, value = parts.transpose(1, 2).split(self.split, 1)
        self.keys.index_copy_(2, positions, rotated(key, angles))
        self.values.index_copy_(2, positions, value)
        read = functional.scaled_dot_product_attention(
            rotated(query, angles), self.keys, self.values, mask, enable_gqa=True
        )
        x = x + self.out(read.transpose(1, 2).flatten(2))
        gate, up = self.up(self.second_norm(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up)


class Decoder(nn.Module):
    def __init__(self, batch, length, layers=16, width=2048, heads=32, groups=8, words=128256):
        super().__init__()
        self.length, self.pairs = length, width // heads // 2
        self.embed, self.head = nn.Embedding(words, width), nn.Linear(width, words, bias=False)
        sizes = width, heads, groups, batch, length
        self.layers = nn.ModuleList(Layer(*sizes) for _ in range(layers))
        self.norm = nn.RMSNorm(width, 1e-5)

    def forward(self, tokens, positions):
        steps = torch.arange(self.pairs, device=tokens.device).float()
        angles = positions.float()[:, None] * 10000.0 ** (-steps / self.pairs)
        mask = torch.arange(self.length, device=tokens.device) <= positions[:, None]
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x, positions, angles, mask)
        return self.head(self.norm(x))
