"""What export assumed of the sizes is checked, whichever way the model was exported and called."""

import dataclasses
from typing import NamedTuple

import pytest
import torch
from torch.export import Dim
from torch.utils._pytree import _register_namedtuple, tree_leaves, tree_map

import trtviz
from compiler.base.errors import InputError
from compiler.pt2.archive import Archive
from compiler.pt2.exported import read_exported
from compiler.settings.options import Settings
from tests.pt2.archives import rewritten
from tests.support import Function, assert_matches, compiled, export, save
from trtviz.session.session import Session

AUTO = {0: Dim.AUTO}
SMALL_BLOCKS = Settings(min_block_size=1)


class Pair(NamedTuple):
    second: torch.Tensor
    first: torch.Tensor


@dataclasses.dataclass
class Record:
    left: torch.Tensor
    right: torch.Tensor


_register_namedtuple(Pair, serialized_type_name="tests.guards.Pair")
torch.export.register_dataclass(Record, serialized_type_name="tests.guards.Record")


def branches(*tensors):
    """Takes a branch of its own for each tensor. All are taken at a length of 12, none at 13."""
    return [x.sin() if x.shape[0] % 12 == 0 else x.cos() for x in tensors]


class Starred(torch.nn.Module):
    def forward(self, X, gain, x, *rest):
        return branches(X * gain, x, *rest)


class Keywords(torch.nn.Module):
    def forward(self, x, first=None, second=None):
        return branches(x, first, second)


class Nested(torch.nn.Module):
    def forward(self, batch, pair, record):
        leaves = batch["a-b"], batch["a"]["b"], batch[0][1], batch[0][0]
        return branches(*leaves, pair.first, pair[0], record.right, record.left)


def starred(x):
    return (x(), 2, x(), x(), x()), {}, [AUTO, None, AUTO, (AUTO, AUTO)]


def keywords(x):
    return (x(),), {"second": x(), "first": x()}, [AUTO] * 3


def nested(x):
    batch = {"a-b": x(), "a": {"b": x()}, 0: [x(), x()]}
    axes = [tree_map(lambda _: AUTO, batch), Pair(AUTO, AUTO), [AUTO, AUTO]]
    return (batch, Pair(x(), x()), Record(x(), x())), {}, axes


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("model", "call"),
    [(Starred(), starred), (Keywords(), keywords), (Nested(), nested)],
)
def test_each_input_gets_its_own_guard(model, call, strict):
    lengths = iter(range(12, 1000, 12))
    args, kwargs, axes = call(lambda: torch.rand(next(lengths)))
    program = torch.export.export(model, args, kwargs, dynamic_shapes=axes, strict=strict)
    partition, module = compiled(save(program), SMALL_BLOCKS)
    assert not partition.warnings
    assert_matches(module, partition, model, *args, **kwargs)
    for odd in filter(torch.is_tensor, tree_leaves((args, kwargs))):
        given = tree_map(lambda x, odd=odd: torch.rand(13) if x is odd else x, (args, kwargs))
        with pytest.raises(InputError, match=r"assumed that \S+\.0 % 12 == 0, .* is 13"):
            module(*given[0], **given[1])


@pytest.mark.parametrize("deferred", [False, True])
@pytest.mark.parametrize(
    ("condition", "wrong"),
    [
        (lambda n, m: n % 3 != 1, (10, 4)),
        (lambda n, m: n - m != 1, (7, 6)),
        (lambda n, m: n // m != 1, (7, 5)),
        (lambda n, m: n & 1 != 0, (8, 4)),
        (lambda n, m: (n > 30) | (m != 5), (9, 5)),
        (lambda n, m: torch.sym_max(n, 2 * m) % 2 == 1, (9, 5)),
    ],
)
def test_a_branch_on_sizes_is_guarded_or_asserted(condition, wrong, deferred):
    model = Function(lambda x, y: x.sin() + y.sum() if condition(x.numel(), y.numel()) else x)
    program = torch.export.export(
        model,
        (torch.rand(9), torch.rand(4)),
        dynamic_shapes=((AUTO, AUTO),),
        prefer_deferred_runtime_asserts_over_guards=deferred,
    )
    partition, module = compiled(save(program), SMALL_BLOCKS)
    assert_matches(module, partition, model, torch.rand(11), torch.rand(3))
    with pytest.raises(InputError, match="assumed"):
        module(*map(torch.rand, wrong))


def test_a_branch_on_a_derived_size_of_one_is_guarded():
    def model(x):
        return x[2:].cos() if x[2:].shape[0] == 1 else x[2:].sin()

    partition, module = compiled(export(model, torch.rand(8), dynamic=[AUTO]), SMALL_BLOCKS)
    assert_matches(module, partition, model, torch.rand(5))
    with pytest.raises(InputError, match="is 3"):
        module(torch.rand(3))


def test_a_check_under_no_grad_holds_in_a_built_folder(tmp_path):
    def function(x, count):
        with torch.no_grad():
            torch._check(count % 3 != 1)
            return x.lgamma()

    program = torch.export.export(
        Function(function),
        (torch.rand(4), 5),
        dynamic_shapes=((None, Dim.DYNAMIC),),
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    with Session(save(program), SMALL_BLOCKS, in_process=True) as session:
        session.save(tmp_path / "built")
    module = trtviz.load(tmp_path / "built")
    module(torch.rand(4), 6)
    with pytest.raises(InputError, match="is 7"):
        module(torch.rand(4), 7)


@pytest.fixture(scope="module")
def unguarded():
    def function(batch, count):
        return batch["ids"].sin() * count

    axes = [{"ids": {1: Dim.AUTO}}, Dim.DYNAMIC]
    return export(function, {"ids": torch.rand(2, 4)}, 3, dynamic=axes)


def with_guards(path, folder, sources):
    return rewritten(path, folder / "m.pt2", lambda document: document.update(guards_code=sources))


@pytest.mark.parametrize(
    ("source", "guard"),
    [
        ("(L['args'][0]['ids'].size()[1] % 2) == 0", "{ids} % 2 == 0"),
        ("max(1, L['flat_args'][1]) <= L['args'][0].ids.size()[1]", "Max(1, {count}) <= {ids}"),
        ("math.log2(L['args'][1]) < 2", "OpaqueUnaryFn_log2({count}) < 2"),
        ("((-1) + L['args'][1]) != 1", "-1 + {count} != 1"),
        ("L['args'][1] == 5", None),
        ("L['other'].size()[0] == 4", None),
        ("L['args'][0]['ids'].stride()[0] == 4", None),
        ("print(L['args'][1]) is None", None),
        ("L['args'][1] ** 9 ** 9 ** 9 > 0", None),
        ("L['args'][1] >", None),
    ],
)
def test_a_guard_is_read_or_reported_and_never_run(unguarded, tmp_path, capsys, source, guard):
    exported = read_exported(Archive(with_guards(unguarded, tmp_path, [source])))
    ids, count = (symbol.name for symbol in exported.symbols)
    assert exported.signature.guards == ((guard.format(ids=ids, count=count),) if guard else ())
    assert [repr(source) in warning for warning in exported.warnings] == ([] if guard else [True])
    assert not capsys.readouterr().out


def test_a_guard_that_cannot_be_read_is_a_warning(unguarded, tmp_path):
    path = with_guards(unguarded, tmp_path, ["is_prime(L['args'][1])"])
    with pytest.warns(UserWarning, match="Cannot read the export's guard .*is_prime"):
        trtviz.compile(path, SMALL_BLOCKS)


def test_the_last_of_many_guards_is_read(unguarded, tmp_path):
    sources = [f"L['args'][1] != {count}" for count in range(4, 1000)]
    exported = read_exported(Archive(with_guards(unguarded, tmp_path, sources)))
    assert len(exported.signature.guards) == len(sources)
