"""Each route by which a file could run code. The files only ever make a folder of the test's."""

import io
import json
import os
import zipfile

import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

from compiler.base.errors import InputError
from compiler.program.trust import why_refused
from compiler.pt2.exported import LEAF
from compiler.settings.options import Settings
from tests.pt2.archives import (
    INPUTS,
    WEIGHTS,
    eager_run,
    graph_of,
    members,
    rewritten,
    saved,
    zipped,
)
from tests.support import Function, assert_matches, compiled, export, save
from trtviz.session.session import Session


class Marker:
    """Unpickling this makes a folder, and so does running its source."""

    def __init__(self, path):
        self.path = path
        self.source = f"__import__('os').mkdir({str(path)!r})"

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
def marker(tmp_path):
    return Marker(tmp_path / "ran")


def test_pickled_inputs_are_skipped_unless_trusted(small, tmp_path, marker, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    path = zipped(tmp_path / "m.pt2", members(small[2]) | {INPUTS: saved(marker)})
    assert "a pickle that calls posix.mkdir" in eager_run(path)[1]
    assert not marker.path.exists()
    eager_run(path, trust=True)
    assert marker.path.exists()


def test_compressed_inputs_are_not_unpacked(small, tmp_path):
    contents = members(small[2])
    packed = zipped(io.BytesIO(), members(io.BytesIO(contents[INPUTS])), zipfile.ZIP_DEFLATED)
    path = zipped(tmp_path / "m.pt2", contents | {INPUTS: packed.getvalue()})
    assert "it is compressed" in eager_run(path)[1]


def test_a_pickled_weight_is_refused(small, tmp_path, marker):
    def pickled(index):
        index["config"]["linear.weight"].update(use_pickle=True, path_name="payload")

    path = zipped(tmp_path / "a.pt2", members(small[2]) | {"data/weights/payload": saved(marker)})
    with pytest.raises(InputError, match=r"linear.weight is a pickle .*mkdir.* Pass --trust"):
        eager_run(rewritten(path, tmp_path / "m.pt2", pickled, WEIGHTS))
    assert not marker.path.exists()


class Tagged(torch.Tensor):
    pass


class Product(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = nn.Parameter(weight)

    def forward(self, x):
        return x @ self.weight


def test_a_subclass_weight_loads_with_trust():
    weight, x = torch.randn(4, 4), torch.randn(2, 4)
    path = export(Product(weight.as_subclass(Tagged)), x)
    with pytest.raises(InputError, match=r"Tagged.*--trust"):
        eager_run(path)
    assert "Each Tagged is used as a plain tensor" in eager_run(path, trust=True)[1]
    partition, module = compiled(path, Settings(trust=True, min_block_size=1))
    assert_matches(module, partition, Product(weight), x)


def test_a_wrapper_weight_is_refused_with_a_remedy_that_works():
    class Inner(Product):
        def forward(self, x):
            return x @ (self.weight * 2).a

    weight, x = torch.randn(4, 4), torch.randn(2, 4)
    program = torch.export.export(Inner(TwoTensor(weight, weight.clone())), (x,))
    with pytest.raises(
        InputError, match=r"TwoTensor, which holds no plain tensor. Call run_decomp"
    ):
        eager_run(save(program), trust=True)
    torch.testing.assert_close(eager_run(save(program.run_decompositions({})))[0], [x @ weight * 2])


def test_code_in_a_size_is_shown_refused_and_never_run(small, tmp_path, marker):
    def plant(document):
        for meta in graph_of(document)["tensor_values"].values():
            for size in (size for size in meta["sizes"] if "as_expr" in size):
                size["as_expr"]["expr_str"] = marker.source

    model, x, path = small
    path = rewritten(path, tmp_path / "m.pt2", plant)
    assert len(Session(path).exported.snapshot.ops) == 4
    with pytest.raises(InputError, match=r"A size in the model is code.*__import__.*--trust"):
        eager_run(path)
    assert torch.equal(eager_run(path, trust=True)[0][0], model(x))
    assert not marker.path.exists()


def _in_guards(document, source):
    document["guards_code"] = [source]


def _in_a_tree_spec(document, source):
    signature = document["graph_module"]["module_call_graph"][0]["signature"]
    context = {
        "default_factory_module": "planted",
        "default_factory_name": "x",
        "dict_context": [1],
    }
    spec = {"type": "collections.defaultdict", "context": context, "children_spec": [LEAF]}
    signature["out_spec"] = json.dumps([1, spec])


def _in_a_name(document, source):
    document.update(json.loads(json.dumps(document).replace('"x"', json.dumps(f"x={source}"))))


@pytest.mark.parametrize("plant", [_in_guards, _in_a_tree_spec, _in_a_name])
def test_routes_that_we_do_without(small, tmp_path, marker, monkeypatch, plant):
    model, x, path = small
    (tmp_path / "planted.py").write_text(marker.source)
    monkeypatch.syspath_prepend(tmp_path)
    path = rewritten(path, tmp_path / "m.pt2", lambda document: plant(document, marker.source))
    partition, module = compiled(path, Settings(min_block_size=1))
    assert_matches(module, partition, model, x)
    assert not marker.path.exists()


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        ("aten.from_file.default", "reads and writes files"),
        ("aten.from_file.out", "reads and writes files"),
        ("aten.from_file.", "reads and writes files"),
        ("aten.from_file_on_copies.out", "reads and writes files"),
        ("aten._print.default", "writes to the terminal"),
        ("aten.save.default", "belongs to TorchScript"),
        ("aten.manual_seed.default", "belongs to TorchScript"),
        ("prim.Print.default", "belongs to TorchScript"),
        ("debugprims.load_tensor.default", "reads files"),
        ("_c10d_functional.all_reduce.default", "talks to other processes"),
        ("profiler._record_function_enter.default", "drives the profiler"),
        ("higher_order.triton_kernel_wrapper_mutation", "can run code from outside the graph"),
        ("os.system", "is not registered"),
        ("builtins.eval", "is not registered"),
        ("load_library.__call__", "is not registered"),
    ],
)
def test_an_op_with_effects_outside_the_graph_is_refused(small, tmp_path, op, cause):
    def plant(document):
        graph_of(document)["nodes"][1]["target"] = f"torch.ops.{op}"

    with pytest.raises(InputError, match=f"which {cause}"):
        eager_run(rewritten(small[2], tmp_path / "m.pt2", plant))


def test_an_unknown_ops_module_is_suggested_but_not_imported(small, tmp_path, monkeypatch):
    def plant(document):
        graph_of(document)["nodes"][1]["target"] = "torch.ops.their_package.clip.default"

    (tmp_path / "their_package/kernels").mkdir(parents=True)
    (tmp_path / "their_package/__init__.py").write_text("raise SystemExit('imported')")
    (tmp_path / "their_package/kernels/clipping.py").write_text("NAME = 'their_package::clip'")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"Try: --import their_package\.kernels\.clipping$"):
        eager_run(rewritten(small[2], tmp_path / "m.pt2", plant))


@pytest.mark.skipif(not hasattr(nn, "LinearCrossEntropyOptions"), reason="not in this torch")
def test_an_op_that_torch_registers_late_needs_neither_trust_nor_an_import():
    def loss(x, weight, target):
        options = nn.LinearCrossEntropyOptions()
        return nn.functional.linear_cross_entropy(x, weight, target, options=options)

    path = export(loss, torch.randn(4, 8), torch.randn(5, 8), torch.tensor([0, 4, 2, 1]))
    with Session(path, in_process=False) as session:
        assert any(node.op.startswith("torch_nn.") for node in session.exported.snapshot.ops)
        assert session.verify().passed


def _prints(x):
    torch.ops.aten._print("hello")
    return x + 1


def _in_a_body(x):
    with torch.no_grad():
        y = _prints(x)
    return y * 2


@pytest.mark.parametrize("where", ["node", "argument", "body"])
def test_trust_lets_such_an_op_run(where, capfd):
    model, x = Function(_in_a_body if where == "body" else _prints), torch.ones(2)
    program = torch.export.export(model, (x,))
    path = save(program.run_decompositions() if where == "argument" else program)
    capfd.readouterr()
    with pytest.raises(InputError, match=r"calls aten._print.default, .* Pass --trust"):
        eager_run(path)
    assert "hello" not in capfd.readouterr().out
    _, module = compiled(path, Settings(trust=True))
    result = module(x)
    assert "hello" in capfd.readouterr().out
    assert torch.equal(result.cpu(), model(x))


def test_of_the_ops_that_take_a_path_none_is_let_through():
    takers = {
        f"{schema.name.replace('::', '.')}.{schema.overload_name or 'default'}"
        for schema in torch._C._jit_get_all_schemas()
        for argument in schema.arguments
        if str(argument.type) == "str" and ("file" in argument.name or "path" in argument.name)
    }
    assert "aten.from_file.default" in takers
    assert [name for name in takers if not why_refused(name)] == []
