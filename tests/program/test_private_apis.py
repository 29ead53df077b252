"""What happens when a release of torch has moved a private API."""

import sys

import pytest
import torch

from compiler.base.errors import InputError
from compiler.program import private, private_bounds, private_lowering
from compiler.settings.options import Settings
from tests.support import assert_matches, compiled, export

aten = torch.ops.aten
SHAPES = "torch.fx.experimental.symbolic_shapes"


@pytest.fixture
def size():
    return private.new_symbol(private.new_fake_mode(), "s0", 2, 100, 8)


def test_without_the_prover_only_what_is_plain_is_known(size, monkeypatch):
    assert private.same_size(size * 2, size + size) and private_bounds.is_at_most(size, 100)
    assert private_bounds.powers_below(size, 10) == [1, 10]
    monkeypatch.delattr(f"{SHAPES}.statically_known_true")
    assert private.same_size(size, size) and not private.same_size(size, 8)
    assert not private_bounds.is_at_most(size, 100)
    assert private_bounds.powers_below(size, 10) == [10**n for n in range(10)]


def test_without_the_tree_registry_no_type_is_registered(monkeypatch):
    assert list in private.registered_tree_types().values() and private.tree_functions(list)
    monkeypatch.setitem(sys.modules, "torch.utils._pytree", None)
    assert private.registered_tree_types() == {} and private.tree_functions(list) is None


def test_without_kernel_queries_an_op_is_taken_as_ordinary(monkeypatch):
    monkeypatch.delattr(torch._C, "_dispatch_has_computed_kernel_for_dispatch_key")
    monkeypatch.delattr(torch._C, "_dispatch_has_kernel_for_dispatch_key")
    assert private_lowering.runs_on_cpu(aten.cudnn_convolution.default)
    assert not private_lowering.is_autocast(aten.linear.default, "cpu")


@pytest.mark.parametrize("moved", ["torch._decomp", "torch._dispatch.python"])
def test_an_op_that_cannot_be_decomposed_runs_in_pytorch(moved, monkeypatch):
    inputs, settings = (torch.randn(3, 4), torch.randn(3, 4)), Settings(min_block_size=1)
    model = torch.nn.HuberLoss()
    path = export(model, *inputs)
    assert not compiled(path, settings)[0].reasons
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, moved, None)
        partition, module = compiled(path, settings)
    assert partition.reasons["huber_loss"].code == "no_converter"
    assert_matches(module, partition, model, *inputs)


def test_what_cannot_be_done_without_is_named_with_the_remedy(monkeypatch):
    mode = private.new_fake_mode()
    monkeypatch.delattr(torch._C, "_dispatch_has_kernel")
    with pytest.raises(InputError, match=r"moved the dispatcher's table.*Install torch 2\.11"):
        private.is_dispatched(aten.add.Tensor)
    monkeypatch.setitem(sys.modules, "torch._subclasses.fake_tensor", None)
    with pytest.raises(InputError, match=r"moved fake tensors.*--view-only"):
        private.fake_tensor(mode, lambda: torch.empty(1, device="meta"), symbolic=False)
