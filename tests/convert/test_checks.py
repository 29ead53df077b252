"""What fails in eager PyTorch fails in an engine: bad indices, zero divisors, and asserts."""

import pytest
import torch
from torch.export import Dim
from torch.nn import functional

from compiler.base.errors import CheckFailed
from compiler.device.check_names import message_of
from compiler.engine.builder import build_engine
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.loaded_model import LoadedModel
from tests.support import assert_matches, export, sole_source, unless_torch_is_old

TABLE = torch.arange(16.0).reshape(4, 4)
ROWS = Dim("rows", max=8)


def emulated(function, *inputs, dynamic=None, whole=True, **settings):
    """Emulated even where there is a GPU, which a process cannot use after a failed check."""
    chosen = Settings(require_full_compilation=whole, **settings)
    loaded = LoadedModel(export(function, *inputs, dynamic=dynamic), chosen)
    partition = loaded.partition(chosen)
    for block in partition.engines:
        build_engine(loaded.engine_spec(chosen, block.nodes, block.name))
    assert not whole or len(partition.blocks) == len(partition.engines) == 1
    return partition, assemble(loaded, partition, "emulator")


def assert_fails_as_eager(function, calls, **options):
    """The first call is the example. Some must fail."""
    partition, module = emulated(function, *calls[0], **options)
    failures = 0
    for inputs in calls:
        try:
            function(*inputs)
        except (IndexError, RuntimeError):
            failures += 1
            with pytest.raises(CheckFailed, match=r"as it does in PyTorch|PyTorch could not run"):
                module(*inputs)
        else:
            assert_matches(module, partition, function, *inputs)
    assert failures


LOOKUPS = {
    "embedding": lambda x, i: functional.embedding(i, x),
    "embedding of int32": lambda x, i: functional.embedding(i.int(), x),
    "embedding_bag": lambda x, i: functional.embedding_bag(i[None], x),
    "index": lambda x, i: x[i],
    "index of an inner axis, which stays within the tensor": lambda x, i: x[i * 0, i],
    "index_select": lambda x, i: x.index_select(0, i),
    "gather": lambda x, i: x.gather(0, i[None]),
    "take": lambda x, i: x.take(i * 4),
    "take_along_dim": lambda x, i: x.take_along_dim(i * 4),
    "put": lambda x, i: x.put(i * 4, x[0, :2]),
    "scatter": lambda x, i: x.scatter(0, i[None], 7.0),
    "scatter_add": lambda x, i: x.scatter_add(0, i[None], x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(0, i[None], x, "amax"),
    "index_put": lambda x, i: x.index_put((i,), x[0]),
    "index_put that adds": lambda x, i: x.index_put((i,), x[0], accumulate=True),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
    "index_copy": lambda x, i: x.index_copy(1, i, x[:, :2]),
    "index_fill": lambda x, i: x.index_fill(0, i, 7),
    "one_hot": lambda x, i: functional.one_hot(i, x.shape[0]),
    "nll_loss": lambda x, i: functional.nll_loss(x[:2], i, ignore_index=-4),
    "cross_entropy": lambda x, i: functional.cross_entropy(x[:2], i),
    "multi_margin_loss": lambda x, i: functional.multi_margin_loss(x[:2], i),
    "multilabel_margin_loss": lambda x, i: functional.multilabel_margin_loss(
        x[:, :2], i.repeat(4, 1)
    ),
    "max_unpool": lambda x, i: functional.max_unpool1d(x[:, :2], i.repeat(4, 1), 2),
    "searchsorted": lambda x, i: torch.searchsorted(x[0, :2], x[1], sorter=i),
    "quantile": lambda x, i: x.quantile(i / 3.5),
    "binary_cross_entropy": lambda x, i: functional.binary_cross_entropy(i / 3.5, x[0, :2]),
    "clamped on one side": lambda x, i: x[i.clamp(min=0)],
    "clamped too widely": lambda x, i: x[i.clamp(0, 4)],
    "a remainder that is too large": lambda x, i: x[i % 5],
    "clamped, then wrapped by a cast": lambda x, i: x[(i.clamp(0, 4) * 50).to(torch.int8).long()],
}


def each_of(table):
    old = unless_torch_is_old("cannot export or save it")
    new = ("quantile", "of a bool item", "of a float item", "of all elements")
    return [pytest.param(name, marks=old if name in new else ()) for name in table]


@pytest.mark.parametrize("name", each_of(LOOKUPS))
def test_an_index_out_of_range_fails(name):
    firsts = (0, 3, 4, -1, -4, -5, 1000)
    last = 0 if "cast" in name else 1
    assert_fails_as_eager(LOOKUPS[name], [(TABLE, torch.tensor([n, last])) for n in firsts])


@pytest.mark.parametrize("name", ["embedding", "index", "take", "scatter", "index_put"])
def test_the_range_follows_a_dynamic_size(name):
    tables = [torch.randn(rows, 4) for rows in (4, 2, 8)]
    calls = [(x, torch.tensor([n, 1])) for x in tables for n in (0, 3, -4, 7)]
    assert_fails_as_eager(LOOKUPS[name], calls, dynamic=[{0: ROWS}, None])


def test_a_constant_index_is_checked_against_a_dynamic_size():
    calls = [(torch.randn(rows, 4),) for rows in (4, 2, 1)]
    assert_fails_as_eager(lambda x: x[torch.tensor([1])], calls, dynamic=[{0: ROWS}])


def test_positions_are_checked_against_a_table_that_they_can_outgrow():
    def positions(x):
        return x + functional.embedding(torch.arange(x.shape[0]), TABLE)

    calls = [(torch.randn(rows, 4),) for rows in (3, 4, 5)]
    assert_fails_as_eager(positions, calls, dynamic=[{0: ROWS}])


def test_the_offsets_of_bags_are_checked():
    ids = torch.tensor([0, 1, 2])
    calls = [(ids, TABLE, torch.tensor(offsets)) for offsets in ([0, 1], [0, 3], [0, 4], [1, 2])]
    assert_fails_as_eager(functional.embedding_bag, calls)


@pytest.mark.parametrize(
    "function",
    [lambda x, mask: x.masked_scatter(mask, x[:2]), lambda x, mask: x.index_put((mask,), x[:2])],
)
def test_a_mask_must_suit_the_values_that_it_places(function):
    calls = [(TABLE[1], torch.arange(4) < count) for count in (2, 1, 3)]
    assert_fails_as_eager(function, calls)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x // y,
        lambda x, y: 7 % y,
        torch.fmod,
        lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    ],
)
def test_an_integer_division_by_zero_fails(function, dtype):
    x = torch.tensor([7, 9], dtype=dtype)
    assert_fails_as_eager(function, [(x, torch.tensor([2, n], dtype=dtype)) for n in (3, 0)])


def asserting(check):
    def model(x):
        check(x)
        return x + 2

    return model


ASSERTS = {
    "with a message": lambda x: torch._assert_async((x > 0).all(), "not positive"),
    "of a float": lambda x: torch._assert_async(x[0]),
    "of a bool item": lambda x: torch._check((x > 0).all().item()),
    "of an int item": lambda x: torch._check(x.sum().long().item() * 2 - 1 > 4),
    "of a float item": lambda x: torch._check(x.min().item() > 0.1),
    "of an item and a size": lambda x: torch._check((x > 0).sum().item() >= x.shape[0]),
    "of all elements": lambda x: torch._check_tensor_all(x > 0),
    "of a range": lambda x: torch.sym_constrain_range(x[0].long().item(), min=1, max=9),
}
VALUES = [(torch.tensor([first, 1.0, 1.0]),) for first in (1.0, 0.0, -1.0, 0.1)]


@pytest.mark.parametrize("name", each_of(ASSERTS))
def test_the_models_own_assert_fires_within_one_engine(name):
    assert_fails_as_eager(asserting(ASSERTS[name]), VALUES, dynamic=[{0: ROWS}])


@pytest.mark.parametrize("settings", [{"precision": "fp16"}, {"skip_passes": "clean_up"}])
def test_an_assert_fires_under_other_settings(settings):
    assert_fails_as_eager(asserting(ASSERTS["with a message"]), VALUES, **settings)


def test_low_precision_does_not_make_an_assert_fail():
    calls = [*VALUES, (torch.full((3,), 1e-9),)]
    assert_fails_as_eager(asserting(ASSERTS["with a message"]), calls, precision="fp16")


def test_an_assert_sees_the_value_before_a_later_write():
    def model(x):
        y = x * 2
        with torch.no_grad():
            ASSERTS["with a message"](y)
        return y.abs_().add_(1)

    assert_fails_as_eager(model, VALUES, validate_passes=True)


def test_an_engine_may_hold_nothing_but_an_assert():
    model = asserting(ASSERTS["with a message"])
    assert_fails_as_eager(model, VALUES, whole=False, exclude_ops="add", min_block_size=1)


def scaled_by_count(x):
    count = (x > 0).sum().item()
    torch._check(count > 2)
    return x * count


@pytest.mark.parametrize(
    "model",
    [
        scaled_by_count,
        asserting(lambda x: torch._check(x[x > 0].shape[0] > 2)),
        asserting(lambda x: torch._check(x[x > 0].shape[0] == 3)),
        asserting(lambda x: torch._check((x.repeat(2) != x[0]).nonzero().shape[0] <= 3)),
    ],
)
def test_an_assert_on_a_number_that_pytorch_computes_fires(model):
    assert_fails_as_eager(model, VALUES, whole=False, min_block_size=1)


def test_a_failure_names_its_node_and_cause():
    _, module = emulated(lambda x, i: x[i % 4] + x.index_select(0, i), TABLE, torch.tensor([0]))
    with pytest.raises(CheckFailed, match=r"^index_select in .*negative or out of range"):
        module(TABLE, torch.tensor([-1]))


def checks_of(function, *inputs, dynamic=None):
    definition = sole_source(function, *inputs, dynamic=dynamic).network().definition
    names = (definition.get_output(index).name for index in range(definition.num_outputs))
    return [message for message in map(message_of, names) if message]


PROVED = {
    "a constant": lambda x, i: x[:, torch.tensor([0, -4])],
    "arange": lambda x, i: x.index_select(0, torch.arange(x.shape[0])),
    "arange within a table": lambda x, i: TABLE.repeat(2, 1)[torch.arange(x.shape[0])[None]],
    "argmax": lambda x, i: x[x.argmax(0)],
    "topk": lambda x, i: x.gather(1, x.topk(2).indices),
    "argsort": lambda x, i: x.scatter(1, x.argsort(), 1.0),
    "clamp": lambda x, i: x[:, i.clamp(-4, 3)],
    "remainder": lambda x, i: x.index_select(1, i % 2 * 2 + 1),
    "a bool": lambda x, i: x.index_select(1, (i > 0).long()),
    "a constant divisor": lambda x, i: i // torch.tensor([2, -3]) % 5,
    "a clamped divisor": lambda x, i: i // i.clamp(min=1),
    "a float divisor": lambda x, i: x // x,
}


@pytest.mark.parametrize("name", PROVED)
def test_what_can_be_proved_is_not_checked(name):
    assert not checks_of(PROVED[name], TABLE, torch.tensor([1, 2]), dynamic=[{0: ROWS}, None])


def test_equal_checks_share_an_output_that_carries_their_message():
    def model(x, i):
        torch._assert_async(x.sum() > 0, "Σ ≤ 0")
        return x[i] + x[i + 1]

    assert checks_of(model, TABLE, torch.tensor([1])) == [
        "Σ ≤ 0",
        "an index of index is out of range",
    ]


def test_a_proof_from_outside_the_engine_is_not_relied_on():
    """The cache would give that engine to an equal block, which any index may reach."""
    path = export(lambda x, i: x[i.clamp(0, 3)], TABLE, torch.tensor([1]))
    settings = Settings(min_block_size=1, exclude_ops="clamp")
    loaded = LoadedModel(path, settings)
    (block,) = loaded.partition(settings).engines
    assert loaded.engine_spec(settings, block.nodes, block.name).network().requirements
