"""What an ``nn.Module`` can be asked to change, answered for a model that is built and cannot."""

from collections.abc import Iterable
from typing import Any, NoReturn, Self

import torch
from torch import fx

from compiler.base.errors import InputError, first_line
from compiler.program.ops import arguments, draws_numbers
from compiler.program.private_module import Conversion, WatchedModule
from compiler.program.program import Body, Program, origin_of

AGAIN = "then export and compile it again"
TRAINING_ARGUMENTS = ("train", "training", "dropout_p")


class FrozenModule(WatchedModule):
    """A module that refuses every request that would change it, and says what to do instead."""

    def __init__(self, device: torch.device, dtypes: Iterable[torch.dtype], training: bool) -> None:
        """``dtypes`` are those that a cast of the original model would have met."""
        super().__init__()
        self.device, self.training = device, training
        self._dtypes = sorted(set(dtypes), key=str) or [torch.int64]

    def check_conversion(self, convert: Conversion) -> None:
        stays = (
            f"A compiled module stays on {self.device}, where it was compiled; it moves its inputs "
            "there itself. To run it elsewhere, compile it with that GPU as the current device, "
            'or with runner="emulator" for the CPU.'
        )
        for dtype in self._dtypes:
            try:
                converted = convert(torch.empty(0, dtype=dtype, device=self.device))
            except (AssertionError, RuntimeError) as error:  # torch cannot reach that device
                raise InputError(f"{stays} ({first_line(error)})") from error
            if converted.device != self.device:
                raise InputError(stays)
            if converted.dtype != dtype:
                raise InputError(
                    f"A compiled module cannot be cast from {dtype} to {converted.dtype}: its "
                    f"dtypes are built in. Use the precision setting, or cast the model, {AGAIN}."
                )

    def train(self, mode: bool = True) -> Self:
        if mode != self.training:
            built, call = ("training", "eval") if self.training else ("evaluation", "train")
            raise InputError(
                f"This compiled module has {built} mode built in. Call {call}() on the model, "
                f"{AGAIN}. Within a module of your own, call {call}() on the other parts."
            )
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if requires_grad:
            raise InputError(f"A compiled module has no gradients. Train the model, {AGAIN}.")
        return self

    def __getstate__(self) -> NoReturn:
        raise InputError(
            "A compiled module cannot be pickled: its engines are TensorRT's own objects. Write it "
            "with `trtviz build -o DIR` or Session.save, and read it with trtviz.load. "
            "copy.deepcopy makes a copy."
        )


def is_in_training(program: Program) -> bool:
    """Whether it drops out or gathers batch statistics, which ``eval`` would have ended."""
    updates = program.output.kwargs.values()
    ops = (op for node in updates if isinstance(node, fx.Node) for op in origin_of(node).ops)
    return any("batch_norm" in op for op in ops) or any(map(_drops_out, program.ops))


def _drops_out(node: fx.Node) -> bool:
    args: Any = node.args
    bodies = (argument.program for argument in args if isinstance(argument, Body))
    if any(map(is_in_training, bodies)):
        return True
    return draws_numbers(node) and any(name in arguments(node) for name in TRAINING_ARGUMENTS)
