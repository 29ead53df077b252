"""Tiny models around ops that TensorRT lacks, or whose sizes seem to depend on data.

Usage: python -m tools.op_cases OUTDIR [NAME ...]

Each is one engine unless its docstring says otherwise. Inputs of other sizes are saved as
``NAME.in1.pt`` and so on, for ``--inputs``. Some cases need transformers or torchvision.
"""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional


class Case(NamedTuple):
    module: nn.Module
    inputs: tuple
    dynamic: Sequence | None = None
    """The dynamic axes of each input."""
    others: Sequence[tuple] = ()


class Model(nn.Module):
    """Calls ``function(self, *inputs)``, with ``parts`` as its submodules and buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            register = self.add_module if isinstance(part, nn.Module) else self.register_buffer
            register(name, part)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


CASES: dict[str, Callable[[], Case]] = {}
NEED_TORCHVISION = ("region_pooling", "deformable_convolution")


def _case(build):
    CASES[build.__name__] = build
    return build


def experts(family="mixtral", dtype=torch.bfloat16, dynamic=False, layers=1, **options):
    """A transformers decoder, which exports another op for its experts in bf16 than in fp32."""
    import transformers

    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "head_dim": 8}
    sizes |= {"num_hidden_layers": layers, "num_attention_heads": 4, "num_key_value_heads": 2}
    sizes |= options or {"num_local_experts": 4}
    config = transformers.AutoConfig.for_model(family, num_experts_per_tok=2, **sizes)
    decoder = transformers.AutoModelForCausalLM.from_config(config).to(dtype)
    model = Model(lambda m, ids: m.decoder(ids, use_cache=False).logits, decoder=decoder)
    if not dynamic:
        return Case(model, (torch.randint(64, (1, 6)),))
    others = [(torch.randint(64, shape),) for shape in [(3, 17), (2, 2)]]
    return Case(model, (torch.randint(64, (2, 6)),), [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}], others)


@_case
def mixture_of_experts():
    return experts()


@_case
def dynamic_mixture_of_experts():
    return experts(dtype=torch.float32, dynamic=True)


@_case
def prompted_mask_decoder():
    def run(m, image, points, labels):
        tokens = m.embed(points)
        tokens[labels == -1] = 0.0
        tokens[labels == 1] += m.positive
        image = image.repeat_interleave(tokens.shape[0], 0)
        return (tokens.mean(1, keepdim=True) @ m.up(image).flatten(2)).unflatten(-1, (8, 8))

    def sample(*shape):
        return torch.randn(1, 8, 4, 4), torch.rand(*shape, 2), torch.randint(-1, 2, shape)

    axes = {0: Dim("prompts", max=8), 1: Dim("points", max=10)}
    parts = {"embed": nn.Linear(2, 8), "up": nn.ConvTranspose2d(8, 8, 2, 2)}
    model = Model(run, positive=torch.randn(1, 8), **parts)
    return Case(model, sample(2, 3), [None, axes, axes], [sample(1, 1), sample(8, 10)])


@_case
def repeats_as_tensor():
    def run(m, q, kv):
        kv = kv.repeat_interleave(torch.tensor(q.shape[3]) // torch.tensor(kv.shape[3]), dim=3)
        torch._check(kv.shape[3] == q.shape[3])
        return functional.scaled_dot_product_attention(q, kv, kv)

    return Case(Model(run), (torch.randn(1, 2, 6, 8), torch.randn(1, 2, 6, 4)))


def _attend_to_levels(m, values, grid, sizes):
    levels, total = sizes.tolist(), 0
    for (height, width), level in zip(
        levels, m.project(values).split([h * w for h, w in levels], 1)
    ):
        torch._check(height > 1)
        torch._check(width > 1)
        image = level.mT.reshape(1, 8, height, width)
        total = total + functional.grid_sample(image, grid, align_corners=False)
    return m.out(total.mean(-1).mT)


@_case
def deformable_attention():
    """The levels' sizes are an input, so the nodes that depend on them stay in PyTorch."""
    model = Model(_attend_to_levels, project=nn.Linear(8, 8), out=nn.Linear(8, 8))
    grid = torch.rand(1, 5, 4, 2) * 2 - 1
    return Case(model, (torch.randn(1, 30, 8), grid, torch.tensor([[4, 6], [2, 3]])))


@_case
def deformable_attention_of_fixed_levels():
    model, (*inputs, sizes), *_ = deformable_attention()
    model.register_buffer("sizes", sizes)
    model.function = lambda m, values, grid: _attend_to_levels(m, values, grid, m.sizes)
    return Case(model, tuple(inputs))


@_case
def message_passing():
    def run(m, nodes, edges):
        messages = m.message(nodes)[edges[0]].relu()
        return m.update(torch.zeros_like(nodes).index_add(0, edges[1], messages))

    def sample(nodes, edges):
        return torch.randn(nodes, 8), torch.randint(nodes, (2, edges))

    model = Model(run, message=nn.Linear(8, 8), update=nn.Linear(8, 8))
    dynamic = [{0: Dim("nodes", max=128)}, {1: Dim("edges", max=128)}]
    return Case(model, sample(12, 40), dynamic, [sample(100, 128)])


@_case
def ragged_bags():
    parts = {"bags": nn.EmbeddingBag(50, 8), "head": nn.Linear(8, 1)}
    model = Model(lambda m, ids, starts: m.head(m.bags(ids, starts)).sigmoid(), **parts)
    dynamic = [{0: Dim("ids", max=200)}, {0: Dim("bags", max=40)}]
    other = torch.randint(50, (30,)), torch.tensor([0, 0, 4, 4, 19, 30])
    return Case(model, (torch.randint(50, (10,)), torch.tensor([0, 3, 7])), dynamic, [other])


@_case
def sorted_tokens():
    def run(m, x):
        order = m.clusters(x).argmax(-1).argsort(stable=True)
        return m.last(x.gather(1, order[..., None].expand_as(x)))

    model = Model(run, clusters=nn.Linear(4, 6), last=nn.Linear(4, 4))
    return Case(model, (torch.randn(1, 4096, 4),))


@_case
def inverse_warp():
    def run(m, image, matrix):
        back = torch.linalg.inv(matrix + 0.01 * m.refine(image.mean((2, 3))).view(-1, 3, 3))
        grid = functional.affine_grid(back[:, :2], image.shape, align_corners=False)
        return functional.grid_sample(image, grid, align_corners=False)

    inputs = torch.randn(2, 3, 8, 8), torch.eye(3) + 0.1 * torch.randn(2, 3, 3)
    return Case(Model(run, refine=nn.Linear(3, 9)), inputs)


@_case
def expanded_weight(batch=2000):
    def run(m, x):
        return torch.bmm(x, m.weight.expand(x.shape[0], -1, -1)).relu()

    return Case(Model(run, weight=torch.randn(128, 128) / 10), (torch.randn(batch, 1, 128),))


@_case
def batch_sized_constant(batch=64):
    def run(m, x):
        return m.linear(x + m.positions(torch.arange(128).expand(x.shape[0], -1)))

    model = Model(run, positions=nn.Embedding(128, 128), linear=nn.Linear(128, 8))
    return Case(model, (torch.randn(batch, 128, 128),))


@_case
def growing_cache():
    def run(m, x, past):
        q, kv = m.project(x).unflatten(-1, (2, 2, 8)).permute(2, 0, 3, 1, 4)
        kv = torch.cat([past, kv], 2)
        seen = torch.arange(kv.shape[2]) <= torch.arange(x.shape[1])[:, None] + past.shape[2]
        attended = functional.scaled_dot_product_attention(q, kv, kv, seen)
        return attended.transpose(1, 2).reshape(*x.shape[:2], -1), kv

    def sample(new, old):
        return torch.randn(2, new, 16), torch.randn(2, 2, old, 8)

    dynamic = [{1: Dim("new", min=1, max=16)}, {2: Dim("old", min=0, max=32)}]
    model = Model(run, project=nn.Linear(16, 32))
    return Case(model, sample(4, 3), dynamic, [sample(1, 20), sample(9, 0)])


@_case
def query_selection():
    def run(m, memory, size):
        boxes = (m.boxes(memory) + m.anchors).sigmoid() * size.repeat(1, 2)[:, None]
        scores, flat = m.classes(memory).sigmoid().flatten(1).topk(20)
        return scores, flat % 80, boxes.gather(1, (flat // 80)[..., None].expand(-1, -1, 4))

    anchors = torch.rand(1, 300, 4).logit()
    anchors[:, ::7] = math.inf
    model = Model(run, classes=nn.Linear(16, 80), boxes=nn.Linear(16, 4), anchors=anchors)
    return Case(model, (torch.randn(1, 300, 16) * 3, torch.tensor([[1920, 1080]])))


@_case
def bytes_in_and_out():
    def run(m, image):
        x = m.conv(image.permute(0, 3, 1, 2).flip(1).float() / 255)
        return x.clamp_(0, 1).mul_(255).to(torch.uint8).permute(0, 2, 3, 1)

    image = torch.randint(256, (1, 48, 48, 3), dtype=torch.uint8)
    return Case(Model(run, conv=nn.Conv2d(3, 3, 3, padding=1)), (image,))


@_case
def region_pooling():
    from torchvision.ops import roi_align

    def run(m, image, boxes):
        pooled = roi_align(m.stem(image).relu(), [boxes], 3, 0.5, 2, aligned=True)
        return m.head(pooled.flatten(1))

    corners = torch.rand(5, 2) * 11
    boxes = torch.cat([corners, corners + 1 + torch.rand(5, 2) * 11], 1)
    model = Model(run, stem=nn.Conv2d(3, 4, 3, 2, 1), head=nn.Linear(36, 5))
    return Case(model, (torch.randn(1, 3, 24, 24), boxes))


@_case
def deformable_convolution():
    from torchvision.ops import DeformConv2d

    model = Model(
        lambda m, x: m.deform(x, m.offset(x), m.gate(x).sigmoid()).relu(),
        deform=DeformConv2d(4, 6, 3, padding=1),
        offset=nn.Conv2d(4, 18, 3, padding=1),
        gate=nn.Conv2d(4, 9, 3, padding=1),
    )
    return Case(model, (torch.randn(1, 4, 8, 8),))


def export(case: Case) -> torch.export.ExportedProgram:
    shapes = case.dynamic and (tuple(case.dynamic),)
    return torch.export.export(case.module, case.inputs, dynamic_shapes=shapes)


def main():
    parser = argparse.ArgumentParser("python -m tools.op_cases", description=__doc__.split("\n")[0])
    parser.add_argument("outdir", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help="default: every case")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in CASES]:
        parser.error(f"unknown case: {', '.join(unknown)}")
    options.outdir.mkdir(parents=True, exist_ok=True)
    for name in options.names or CASES:
        torch.manual_seed(0)
        try:
            case = CASES[name]()
        except ModuleNotFoundError as error:
            print(f"Skipped {name}: it needs {error.name}.")
            continue
        torch.export.save(export(case), path := options.outdir / f"{name}.pt2")
        for number, inputs in enumerate(case.others, 1):
            torch.save(inputs, options.outdir / f"{name}.in{number}.pt")
        print(path)


if __name__ == "__main__":
    main()
