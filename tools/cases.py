"""Tiny models that put a PyTorch -> TensorRT compiler in awkward situations.

Usage: python -m tools.cases OUTDIR [NAME ...]

Each ``case_<name>()`` returns a fresh, seeded, CPU, eval-mode ``Case``. Some
cases mutate their inputs or buffers, so build a new one for every comparison.

``torch.lgamma`` (through ``_torch_only``) plays the part of an operator that
TensorRT cannot run. The custom operator and the custom output type are
registered only when their case is built, never on import.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram


@dataclasses.dataclass
class Case:
    module: nn.Module
    args: tuple
    kwargs: dict
    dynamic_shapes: object | None
    note: str


CASES: dict[str, Callable[[], Case]] = {}


def _case(build: Callable[[], Case]) -> Callable[[], Case]:
    """Add ``build`` to CASES and seed it without disturbing the caller's RNG."""

    @functools.wraps(build)
    def seeded() -> Case:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            case = build()
        case.module.eval()
        return case

    CASES[build.__name__.removeprefix("case_")] = seeded
    return seeded


def _torch_only(x: Tensor) -> Tensor:
    return torch.lgamma(x)


# Partitioning


@_case
def case_below_min_block() -> Case:
    class Model(nn.Module):
        def forward(self, x):
            return torch.tanh(x) * 3.0

    return Case(
        Model(),
        (torch.randn(3, 5),),
        {},
        None,
        "Both nodes are supported, so either build one engine or name min_block_size as the "
        "reason there is none.",
    )


@_case
def case_one_unsupported_op() -> Case:
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.before = nn.Linear(6, 6)
            self.after = nn.Linear(6, 2)

        def forward(self, x):
            positive = torch.sigmoid(self.before(x)) + 0.5
            return torch.tanh(self.after(_torch_only(positive)))

    return Case(
        Model(),
        (torch.randn(3, 6),),
        {},
        None,
        "Requiring full compilation must fail and name the lgamma node, under every partitioner "
        "and block size.",
    )


@_case
def case_excluded_op_spellings() -> Case:
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(6, 6) / 3)

        def forward(self, x):
            flat = torch.matmul(x[0], self.weight)
            batched = torch.matmul(x, x.transpose(1, 2))
            return torch.relu(flat).sum(-1) + batched.mean(-1)

    return Case(
        Model(),
        (torch.randn(2, 4, 6),),
        {},
        None,
        "Excluding matmul by string, packet or overload acts the same way, and warns if "
        "lowering left nothing that matches.",
    )


@_case
def case_getitem_boundary() -> Case:
    class Model(nn.Module):
        def forward(self, x):
            left, right = torch.split(x * 2.0, [3, 5], dim=1)
            running, where = torch.cummax(right, dim=1)
            gate = _torch_only(torch.sigmoid(left) + 1.0)
            return running[:, :3] * gate, where + 1

    return Case(
        Model(),
        (torch.randn(4, 8),),
        {},
        None,
        "Each getitem stays on its producer's side, so no tuple crosses a partition boundary "
        "even if split is excluded.",
    )


@_case
def case_bare_tensor_output() -> Case:
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv1d(2, 3, 3, padding=1)

        def forward(self, x):
            return F.avg_pool1d(torch.relu(self.conv(x)), 2).flatten(1) - 0.25

    return Case(
        Model(),
        (torch.randn(2, 2, 8),),
        {},
        None,
        "Every partitioner returns a bare tensor, not a one-element tuple, and keeps the "
        "weights out of the engine's inputs.",
    )


@_case
def case_symint_boundary() -> Case:
    class Model(nn.Module):
        def forward(self, x):
            rows = x.shape[0] * 2
            doubled = torch.cat([torch.sigmoid(x), torch.cos(x) + 2.0])
            flat = _torch_only(doubled).reshape(rows * 3)
            return flat + torch.arange(rows * 3, dtype=x.dtype)

    return Case(
        Model(),
        (torch.randn(4, 3),),
        {},
        {"x": {0: Dim("rows", min=2, max=12)}},
        "A derived size that crosses a boundary reaches its consumer as an integer and is right "
        "for every row count from 2 to 12.",
    )


@_case
def case_fragmented() -> Case:
    class Model(nn.Module):
        def forward(self, x):
            for run_length in (1, 2, 4, 7):
                for _ in range(run_length - 1):
                    x = torch.sin(x)
                x = _torch_only(torch.exp(x))
            return x

    return Case(
        Model(),
        (torch.rand(4, 4),),
        {},
        None,
        "Supported runs of 1, 2, 4 and 7 nodes give 4, 3, 2, 1 and 0 engines at min_block_size "
        "1, 2, 3, 5 and 8.",
    )


# Unusual graphs and outputs


@_case
def case_empty_graph() -> Case:
    class Model(nn.Module):
        def forward(self, x):
            return x

    return Case(
        Model(),
        (torch.randn(2, 3),),
        {},
        None,
        "A graph with no operators is reported as having nothing to compile, with no division "
        "by zero in the coverage figure.",
    )


@_case
def case_noop_only() -> Case:
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.drop = nn.Dropout(0.3)

        def forward(self, x):
            return self.drop(x.squeeze(0)).detach()

    return Case(
        Model(),
        (torch.randn(5, 2),),
        {},
        None,
        "Operators that change nothing must not lead to an engine whose output is its own input.",
    )


@_case
def case_input_as_output() -> Case:
    class Model(nn.Module):
        def forward(self, kept, scaled, ignored):
            return torch.sigmoid(scaled) * kept, kept

    return Case(
        Model(),
        (torch.randn(2, 4), torch.randn(2, 4), torch.randn(7)),
        {},
        None,
        "The passed-through input comes back unchanged and the unused input is still accepted.",
    )


@_case
def case_constant_outputs() -> Case:
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("anchors", torch.linspace(0.0, 1.0, 5))

        def forward(self, x):
            return self.anchors * 4.0, self.anchors

    return Case(
        Model(),
        (torch.randn(2, 2),),
        {},
        None,
        "Outputs that ignore the input survive constant folding, which leaves nothing for an "
        "engine to do.",
    )


@_case
def case_none_and_nested_outputs() -> Case:
    class Model(nn.Module):
        def forward(self, x, *, bias, extra, power):
            y = torch.relu(x + bias) ** power
            return {"main": y, "aux": extra, "stats": [y.amax(-1), (y.mean(), 7)]}

    kwargs = {"bias": torch.randn(4), "extra": None, "power": 2}
    return Case(
        Model(),
        (torch.randn(3, 4),),
        kwargs,
        None,
        "Keyword inputs work and the result keeps its nesting, its None and its Python integer.",
    )


# Dynamic and data-dependent shapes


@_case
def case_unbounded_dynamic_dim() -> Case:
    class Model(nn.Module):
        def forward(self, x):
            return torch.tanh(x).cumsum(0) * 0.5

    return Case(
        Model(),
        (torch.randn(5, 3),),
        {},
        {"x": {0: Dim("rows")}},
        "A dimension with no upper bound gets a finite profile that is shown to the user and "
        "can be overridden.",
    )


@_case
def case_item_sized_output() -> Case:
    class Model(nn.Module):
        def forward(self, x, count):
            n = count.sum().item()
            torch._check(n >= 0)
            return torch.ones(n, 1) * torch.tanh(x).mean(0)

    return Case(
        Model(),
        (torch.randn(3, 4), torch.tensor([2, 3])),
        {},
        None,
        "A size read from tensor data has no example value or upper bound, so it is shown "
        "symbolically and never forced to an int.",
    )


# Data types and degenerate tensors


@_case
def case_float64_island() -> Case:
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(4, 2, dtype=torch.float64)

        def forward(self, stamps):
            elapsed = stamps - stamps[:, :1]
            return self.head(_torch_only(elapsed + 1.0))

    stamps = 1e9 + torch.rand(3, 4, dtype=torch.float64).cumsum(1)
    return Case(
        Model(),
        (stamps,),
        {},
        None,
        "Float64 nodes stay in PyTorch, or truncation is announced, the dtype restored and the "
        "lost differences flagged.",
    )


@_case
def case_zero_dim_values() -> Case:
    class Model(nn.Module):
        def forward(self, x, gain):
            energy = (x * gain).square().mean()
            return energy, energy > 1.0, x.shape[0]

    shapes = {"x": {0: Dim("rows", min=2, max=9)}, "gain": None}
    return Case(
        Model(),
        (torch.randn(4, 3), torch.tensor(1.5)),
        {},
        shapes,
        "Rank-0 tensors stay rank 0 and the size stays an int, so shape (1,) counts as a "
        "mismatch despite broadcasting.",
    )


# Mutation


@_case
def case_mutated_input() -> Case:
    class Model(nn.Module):
        def forward(self, x):
            before = x.sum(1)
            x[:, 1:3].mul_(-2.0)
            return before, x.sum(1)

    return Case(
        Model(),
        (torch.randn(3, 4),),
        {},
        None,
        "Reads stay on their own side of the write and the caller's tensor is updated, so every "
        "run needs its own copy.",
    )


@_case
def case_masked_assignment() -> Case:
    class Model(nn.Module):
        def forward(self, x, valid):
            y = torch.tanh(x)
            y[valid.logical_not()] = -3.0
            return y + 1.0

    valid = torch.tensor([[True, True, False], [True, False, False]])
    return Case(
        Model(),
        (torch.randn(2, 3, 4), valid),
        {},
        None,
        "Assigning through a boolean mask changes only the masked rows, or the node falls back "
        "with a reason.",
    )


# Reduced precision


@_case
def case_fp16_norm_overflow() -> Case:
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(16, 4)

        def forward(self, x):
            centred = x - x.mean(-1, keepdim=True)
            variance = centred.pow(2).mean(-1, keepdim=True)
            return self.head(centred * torch.rsqrt(variance + 1e-5))

    return Case(
        Model(),
        (torch.randn(3, 16) * 400.0,),
        {},
        None,
        "In fp16 the square overflows yet the output stays finite and wrong, so the search must "
        "point at pow.",
    )


@_case
def case_bf16_scalar_math() -> Case:
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.proj = nn.Linear(8, 8, dtype=torch.bfloat16)

        def forward(self, x):
            return (1.0 - torch.sigmoid(self.proj(x))) * 0.3 + 2

    return Case(
        Model(),
        (torch.randn(4, 8, dtype=torch.bfloat16),),
        {},
        None,
        "Bfloat16 weights and Python scalars convert, the output stays bfloat16 and the "
        "tolerance suits that type.",
    )


# Lowering passes, converters and the builder


@_case
def case_batchnorm_fold() -> Case:
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(2, 3, 1, bias=False)
            self.norm = nn.BatchNorm2d(3, eps=1e-2)
            self.norm.running_mean.copy_(torch.tensor([0.4, -0.2, 1.0]))
            self.norm.running_var.copy_(torch.tensor([0.0, 1e-6, 3.0]))

        def forward(self, x):
            return torch.relu(self.norm(self.conv(x)))

    return Case(
        Model(),
        (torch.randn(2, 2, 3, 3),),
        {},
        None,
        "Folding honours eps on a zero-variance channel, and an error brought in by a pass is "
        "blamed on that pass.",
    )


@_case
def case_wrapped_regions() -> Case:
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.proj = nn.Linear(8, 8)

        def forward(self, x):
            with torch.no_grad():
                angle = torch.cos(x * 0.5)
            with torch.autocast("cpu", dtype=torch.bfloat16):
                mixed = self.proj(x + angle)
            return torch.relu(mixed.float()) * angle

    return Case(
        Model(),
        (torch.randn(3, 8),),
        {},
        None,
        "The no_grad and autocast regions join the graph and one engine takes it all, with the "
        "linear still in bfloat16.",
    )


@_case
def case_dilated_deconv() -> Case:
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.before = nn.Sequential(*(nn.Conv2d(4, 4, 3, padding=1) for _ in range(6)))
            self.up = nn.ConvTranspose2d(4, 4, 3, stride=2, dilation=2)
            self.after = nn.Sequential(*(nn.Conv2d(4, 4, 3, padding=1) for _ in range(6)))

        def forward(self, x):
            return self.after(torch.relu(self.up(torch.relu(self.before(x)))))

    return Case(
        Model(),
        (torch.randn(1, 4, 8, 8),),
        {},
        None,
        "TensorRT-RTX accepts this deconvolution layer and then fails to build it, so it is "
        "converted another way.",
    )


# Loading


@functools.cache
def _soft_clip_op() -> Callable[[Tensor, float], Tensor]:
    @torch.library.custom_op("trtviz_cases::soft_clip", mutates_args=())
    def soft_clip(x: Tensor, limit: float) -> Tensor:
        return torch.tanh(x / limit) * limit

    soft_clip.register_fake(lambda x, limit: torch.empty_like(x))
    return soft_clip


@dataclasses.dataclass
class Prediction:
    logits: Tensor
    features: Tensor


@functools.cache
def _register_prediction() -> None:
    torch.export.register_dataclass(Prediction, serialized_type_name="trtviz_cases.Prediction")


@_case
def case_custom_op() -> Case:
    soft_clip = _soft_clip_op()

    class Model(nn.Module):
        def forward(self, x):
            return torch.relu(soft_clip(x * 3.0, 2.0)) + 1.0

    return Case(
        Model(),
        (torch.randn(3, 4),),
        {},
        None,
        "Loading without the operator registered names it and says how to import it, and once "
        "registered it runs in PyTorch.",
    )


@_case
def case_custom_output_type() -> Case:
    _register_prediction()

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(4, 2)

        def forward(self, x):
            features = torch.tanh(x)
            return Prediction(logits=self.head(features), features=features)

    return Case(
        Model(),
        (torch.randn(3, 4),),
        {},
        None,
        "Loading without the output class registered either treats the outputs as flat or names "
        "the missing type.",
    )


@_case
def case_baked_in_device() -> Case:
    class Model(nn.Module):
        def forward(self, x):
            positions = torch.arange(x.shape[1], device=x.device)
            return torch.cos(positions.to(x.dtype)) * x + torch.ones(1, device=x.device)

    return Case(
        Model(),
        (torch.randn(2, 6),),
        {},
        None,
        "Moving the program to another device also rewrites the device arguments stored in its "
        "nodes.",
    )


@_case
def case_no_example_inputs() -> Case:
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(7, 4)

        def forward(self, tokens, weights):
            return (self.table(tokens) * weights[..., None]).sum(1)

    return Case(
        Model(),
        (torch.randint(0, 7, (2, 5)), torch.rand(2, 5)),
        {},
        None,
        "With no saved inputs, made-up ones are labelled as such and keep the token ids inside "
        "the table.",
    )


SAVED_WITHOUT_INPUTS = frozenset({"no_example_inputs"})


def export_case(name: str) -> ExportedProgram:
    case = CASES[name]()
    program = torch.export.export(
        case.module, case.args, case.kwargs, dynamic_shapes=case.dynamic_shapes
    )
    if name in SAVED_WITHOUT_INPUTS:
        program.example_inputs = None
    return program


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m tools.cases", description="Export the cases as OUTDIR/<name>.pt2."
    )
    parser.add_argument("outdir", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help="default: every case")
    options = parser.parse_args(argv)
    if unknown := [name for name in options.names if name not in CASES]:
        parser.error(f"unknown case: {', '.join(unknown)}")
    options.outdir.mkdir(parents=True, exist_ok=True)
    for name in options.names or CASES:
        path = options.outdir / f"{name}.pt2"
        torch.export.save(export_case(name), path)
        print(path)


if __name__ == "__main__":
    main()
