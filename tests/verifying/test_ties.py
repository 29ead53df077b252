"""Eager PyTorch follows the engines through a tie, and through nothing else."""

import pytest
import torch
import torch.nn.functional as F

from compiler.program.choices import Positions
from compiler.program.compare import TOLERANCES, compare
from compiler.program.interpret import CPU, Interpreter
from compiler.program.ties import TieFollower, choices_in
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.tie_breaker import TieBreaker
from tests.support import export

FP16 = TOLERANCES["float16"]
tensor = torch.tensor


class Choosing(torch.nn.Module):
    def __init__(self, choose):
        super().__init__()
        self.choose = choose

    def forward(self, scores, boxes):
        return self.choose(scores * 1.1, boxes)


def without_grad(scores, boxes):
    with torch.no_grad():
        return boxes.gather(1, scores.topk(5).indices)


CHOICES = {
    "gathered by topk": lambda scores, boxes: boxes.gather(1, scores.topk(5).indices),
    "under no_grad": without_grad,
    "sort": lambda scores, _: tuple(scores.sort(0)),
    "argmax of all": lambda scores, _: scores.argmax(),
    "min with indices": lambda scores, _: tuple(scores.min(1)),
    "one after another": lambda s, boxes: boxes.gather(1, s.argsort()[:, :9]).mul(3).argmax(1),
    "pooling": lambda scores, _: F.max_pool2d(scores[None, None], 2, return_indices=True),
    "threshold": lambda scores, boxes: torch.where(scores > 1.1005, boxes, 0),
    "floor division": lambda scores, _: scores // 0.5502,
    "cast": lambda scores, _: (scores * 9.087).long(),
    "floor in place": lambda scores, _: (scores * 9.087).floor_(),
}


def agree(expected, actual):
    return all(compare("", *pair, FP16).passed for pair in zip(expected.results, actual.results))


@pytest.mark.parametrize("name", CHOICES)
def test_what_follows_from_a_near_tie_matches(name):
    torch.manual_seed(0)
    inputs = [1 + torch.rand(16, 32) / 1000, torch.randn(16, 32)]
    settings = Settings(precision="fp16", min_block_size=1)
    model = LoadedModel(export(Choosing(CHOICES[name]), *inputs), settings)
    module = assemble(model, model.partition(settings), "emulator")
    actual = Interpreter().run(module.program, inputs)
    assert not agree(Interpreter().run(model.exported_program(settings), inputs), actual)
    follower = TieBreaker(model, settings, "emulator").follower(inputs, FP16)
    assert agree(follower.run(model.exported_program(settings), inputs), actual)


def is_followed(choose, given, operand, chosen):
    """Whether eager follows a compiled model that had ``operand`` and chose ``chosen``."""
    inputs, settings = [tensor(given) / 1.1, tensor(0.0)], Settings()
    model = LoadedModel(export(Choosing(choose), *inputs), settings)
    lowered = model.lowered(settings).lowering.lowered
    choices = choices_in(lowered)
    (choice,) = choices.values()
    seen = {choice.operands[0].name: tensor(operand), choice.result: tensor(chosen)}
    follower = TieFollower(CPU, choices, seen, FP16)
    follower.run(model.exported_program(settings), inputs)
    return bool(follower.followed)


@pytest.mark.parametrize(
    ("choose", "given", "operand", "chosen", "is_fair"),
    [
        (lambda x, _: x.argmax(), [1.0, 1.001], [1.001, 1.0], 0, True),
        (lambda x, _: x.argmax(), [1.0, 1.001], [1.0, 1.001], 0, False),
        (lambda x, _: x.argmax(), [1.0, 1.2], [1.3, 1.2], 0, False),
        (lambda x, _: x.argmax(), [1.0, 1.2], [1.0, 0.9], 0, False),
        (lambda x, _: x > 0, [0.0, 1.0], [1e-4, 1.0], [True, True], True),
        (lambda x, _: x > 0, [0.0, 1.0], [0.0, 1.0], [True, True], False),
        (lambda x, _: x > 0, [-0.5, 1.0], [0.5, 1.0], [True, True], False),
        (lambda x, _: x.long(), [3000.5], [3002.0], [3002], False),
    ],
)
def test_only_a_fair_choice_is_followed(choose, given, operand, chosen, is_fair):
    assert is_followed(choose, given, operand, chosen) == is_fair


@pytest.mark.parametrize(
    ("arguments", "given", "is_right"),
    [
        ({}, [0, 2, 1], True),
        ({}, [0, 1, 1], False),
        ({}, [0, 1, 3], False),
        ({}, [0, 1, 4], False),
        ({}, [0, 1, -2], False),
        ({}, [1, 0, 2], False),
        ({"sorted": False}, [1, 0, 2], True),
        ({"stable": True}, [0, 2, 1], False),
    ],
)
def test_only_the_order_among_equal_scores_is_free(arguments, given, is_right):
    positions, scores = Positions("topk", {"dim": -1, **arguments}), tensor([5.0, 2, 2, 1])
    assert positions.are_right(scores, tensor(given), tensor([0, 1, 2])) == is_right
