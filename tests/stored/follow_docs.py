"""Does what the first release's docs show, in a folder that holds a copy of them.

It is a program of its own, since the examples register a converter and a pass for good.
"""

import runpy
import shlex
import shutil
from functools import partialmethod
from pathlib import Path
from unittest import mock

import torch

import trtviz
from compiler.device.gpus import gpu_problem
from trtviz.cli.call import Call
from trtviz.cli.main import main

OVERFLOW = "--max-output-threshold inf"
"""The docs use it to make the demo fail."""


class Model(torch.nn.Module):
    """It has the names that the commands use: input_ids, lgamma_1, softmax and the block acc_2."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.full([4], 0.5))

    def forward(self, input_ids):
        x = input_ids * (self.scale + 1)
        for _ in range(5):
            x = x.sin() + 2
        x = x.lgamma().lgamma()
        for _ in range(5):
            x = x.cos() ** 2
        return x.softmax(-1)


class Overflowing(torch.nn.Module):
    """A small stand-in for the demo, with the same fault in fp16."""

    def forward(self, x):
        x = x * 400
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)


def write_inputs():
    x = torch.linspace(-2, 2, 8).reshape(2, 4)
    sizes = [{0: torch.export.Dim("batch", max=32)}]
    torch.export.save(torch.export.export(Model(), (x,), dynamic_shapes=sizes), "model.pt2")
    torch.export.save(torch.export.export(Overflowing(), (x,)), "demo.pt2")
    shutil.copy("model.pt2", "stranger.pt2")
    shutil.copy("model.toml", "shipped.toml")
    shutil.copy("same_class.py.txt", "same_class.py")
    Path("trial.toml").write_text("min_block_size = 1\n")
    return x


def is_only_parsed(line):
    """Whether the command needs a GPU, Torch-TensorRT or a fault that has been mended since.

    The demo is exported by other tests; a small model stands in for it here.
    """
    measures = line.startswith("trtviz profile") and "--load" not in line
    return measures or any(word in line for word in ("torch-tensorrt", "deconv", "trtviz demo"))


def follow(line):
    words = shlex.split(line)[1:]
    if is_only_parsed(line):
        command = "open" if words[0].endswith(".pt2") else words[0]
        with (
            mock.patch(f"trtviz.cli.{command}.run", return_value=0),
            mock.patch.object(Call, "check_outputs"),
        ):
            assert main(words) == 0, line
    else:
        assert main(words) == (1 if OVERFLOW in line else 0), line


def follow_all():
    x = write_inputs()
    runpy.run_path("python.py.txt")
    # A worker for each command would take minutes.
    trtviz.Session.__init__ = partialmethod(_in_process, trtviz.Session.__init__)
    lines = Path("commands.txt").read_text().splitlines()
    for line in sorted(lines, key=lambda line: "--import" in line):
        follow(line)
    if gpu_problem():  # then only a folder without engines loads
        follow("trtviz build model.pt2 --min-block-size 99 -o built")
    logits = runpy.run_path("shipping.py.txt", {"trtviz": trtviz, "images": x})["logits"]
    torch.testing.assert_close(logits.cpu(), Model()(x), atol=0.02, rtol=0.02)
    use_the_examples(x)


def use_the_examples(x):
    class Clipped(torch.nn.Module):
        def forward(self, x):
            return torch.ops.example.soft_clip(x, 2.0) ** 2

    program = torch.export.export(Clipped(), (x,))
    with trtviz.open(program, trtviz.Settings(require_full_compilation=True)) as session:
        assert session.partition().snapshot["pow_1"].op == "aten.mul.Tensor"
        assert session.verify().passed


def _in_process(session, initialise, *args, in_process=True):
    initialise(session, *args, in_process=True)


if __name__ == "__main__":
    follow_all()
