"""The files that users bring: each opens, or is refused with what it is and what to do."""

import collections
import dataclasses
import io
import json
import os
import pickle
import re
import zipfile

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.export.pt2_archive._package import package_pt2
from torch.nn import functional as F
from torch.utils import _pytree

from compiler.base.errors import InputError
from compiler.settings.options import Settings
from tests.pt2.archives import (
    GRAPH,
    INPUTS,
    WEIGHTS,
    Small,
    eager_run,
    graph_of,
    members,
    rewritten,
    saved,
    zipped,
)
from tests.support import assert_matches, compiled, export, save
from trtviz.session.session import Session


def check(path, model, *args, settings=None, **kwargs):
    partition, module = compiled(path, Settings(min_block_size=1, **settings or {}))
    assert_matches(module, partition, model, *args, **kwargs)
    return module


def test_a_file_exported_on_cuda_opens_anywhere(small, tmp_path):
    model, x, path = small
    contents = members(path)
    for name in (GRAPH, WEIGHTS):
        cpu, cuda = b'"type": "cpu", "index": null', b'"type": "cuda", "index": 3'
        assert cpu in contents[name]
        contents[name] = contents[name].replace(cpu, cuda)
    inputs = members(io.BytesIO(contents[INPUTS]))
    inputs["data.pkl"] = inputs["data.pkl"].replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:3")
    assert b"cuda:3" in inputs["data.pkl"]
    contents[INPUTS] = zipped(io.BytesIO(), inputs).getvalue()
    moved = zipped(tmp_path / "cuda.pt2", contents)
    check(moved, model, x)
    assert torch.equal(eager_run(moved)[0][0], model(x))


@pytest.mark.parametrize("name", ["a b/模型 é.pt2", "models.pt2", "model.bin", "[x]*"])
@pytest.mark.parametrize("root", ["", "outer/model/", "models/"])
def test_any_name_and_a_repacked_zip(small, tmp_path, name, root):
    model, x, path = small
    (tmp_path / name).parent.mkdir(exist_ok=True)
    contents = members(path) | {"extra/models/notes.json": "{}"}
    repacked = zipped(tmp_path / name, contents, zipfile.ZIP_DEFLATED, root)
    assert torch.equal(eager_run(repacked)[0][0], model(x))


class Weights(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        block = torch.randn(300, 200).to(dtype)  # large enough to be mapped
        self.first = nn.Parameter(block[1:5, 3:7])
        self.tied = self.first
        self.turned = nn.Parameter(block[8:16:2, :4].t())
        self.constant = torch.randn(4, 3).to(dtype)[:, 1]
        self.register_buffer("scalar", torch.tensor(2.0, dtype=dtype), persistent=False)
        self.register_buffer("empty", torch.zeros(0, 4, dtype=dtype))
        self.register_buffer("mask", torch.tensor([True, False]).expand(2, 2))

    def forward(self, x):
        y = (x * self.first + self.tied * self.turned + self.constant) * self.scalar
        return torch.cat([y, self.empty]), self.mask & (x[:2, :2] > 0)


@pytest.mark.filterwarnings("ignore:No complete tensor")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tied_strided_and_odd_weights(dtype):
    model, x = Weights(dtype), torch.randn(4, 4).to(dtype)
    torch.testing.assert_close(eager_run(export(model, x))[0], list(model(x)), atol=0, rtol=0)


class Writes(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4).eval()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        x.mul_(2)
        self.total.add_(x.sum(0))
        return self.norm(x) + self.total, torch.linalg.inv(x.T @ x + torch.eye(4))


def test_a_program_saved_after_run_decompositions():
    x = torch.randn(3, 4)
    program = torch.export.export(Writes(), (x.clone(),)).run_decompositions()
    check(save(program), Writes(), x)


@dataclasses.dataclass
class Batch:
    ids: torch.Tensor
    scale: torch.Tensor


Pair = collections.namedtuple("Pair", "low high")
torch.export.register_dataclass(Batch, serialized_type_name="tests.files.Batch")
_pytree._register_namedtuple(Pair, serialized_type_name="tests.files.Pair")


class Structured(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(7, 2)

    def forward(self, batch, mode, *, bias):
        y = self.table(batch.ids) * batch.scale + bias["b"]
        return Pair(y.amin(0), y.amax(0) * (2 if mode == "double" else 1))


@pytest.fixture(scope="module")
def structured():
    args = (Batch(torch.arange(50) % 7, torch.tensor(2.0)), "double")
    model, kwargs = Structured(), {"bias": {"b": torch.ones(2)}}
    return model, args, kwargs, save(torch.export.export(model, args, kwargs))


def test_dataclass_constant_and_keyword_inputs_and_a_namedtuple_result(structured):
    model, args, kwargs, path = structured
    module = check(path, model, *args, **kwargs)
    assert isinstance(module(*args, **kwargs), Pair)
    with pytest.raises(InputError, match="was 'double' when the model was exported"):
        module(args[0], "single", **kwargs)
    with pytest.raises(InputError, match=r"bias must be a dict of \['b'\]"):
        module(*args, bias={"b": torch.ones(2), "c": 1})


def test_inputs_of_the_users_own_type_are_made_up_unless_trusted(structured):
    model, args, kwargs, path = structured
    assert re.search("made up.*Batch, which only --trust loads", eager_run(path)[1])
    results, warning = eager_run(path, trust=True)
    assert not warning
    torch.testing.assert_close(results, list(model(*args, **kwargs)))


def test_an_unregistered_result_type_comes_back_flat(structured, tmp_path):
    model, args, kwargs, path = structured
    contents = members(path)
    contents[GRAPH] = contents[GRAPH].replace(b"collections.namedtuple", b"their.ModelOutput")
    results = check(zipped(tmp_path / "m.pt2", contents), model, *args, **kwargs)(*args, **kwargs)
    assert type(results) is tuple


TABLE = torch.randn(5, 3)
INDICES = torch.zeros(40, dtype=torch.int64)


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (lambda i: F.embedding(i.view(8, 5).long(), TABLE), [INDICES.int()]),
        (lambda i: (F.embedding(i, TABLE), TABLE.index_select(1, i)), [INDICES]),
        (lambda i: (F.embedding(i, TABLE), TABLE[0].scatter(0, i, 1.0)), [INDICES]),
        (lambda i, o: F.embedding_bag(i, TABLE, o), [INDICES, INDICES[:20].clone()]),
        (lambda i: F.one_hot(i, 3), [INDICES]),
        (lambda a, b: a // b, [INDICES, INDICES + 1]),
        (lambda x: x.t().view(-1), [torch.randn(3, 4).t()]),
    ],
)
def test_made_up_inputs_are_valid(model, inputs, tmp_path):
    path = zipped(tmp_path / "m.pt2", members(export(model, *inputs)) | {INPUTS: b""})
    assert "The inputs are made up, because the file has none" in eager_run(path)[1]


@pytest.mark.parametrize(
    "form", [lambda x: x, lambda x: [x], lambda x: {"x": x}, lambda x: ((x,), {})]
)
def test_inputs_from_a_file(small, tmp_path, form):
    model, x, file = small[0], torch.randn(5, 4), tmp_path / "inputs.pt"
    torch.save(form(x), file)
    assert torch.equal(eager_run(small[2], calibration=str(file))[0][0], model(x))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved(torch.ones(2, 5)), r"do not fit. The input x must be f32\[x.0,4\]"),
        (saved({"y": torch.ones(2, 4)}), r"takes \(x\), but was given 0 by position and y"),
        (saved(Batch(1, 2)), "Batch.*or pass --trust"),
        (b"0.5, 0.25", "Cannot load the inputs.*Save plain tensors"),
        (None, "Cannot read the inputs"),
    ],
    ids=range(5),
)
def test_bad_inputs_are_named(small, tmp_path, content, message):
    if content:
        (tmp_path / "inputs.pt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        eager_run(small[2], calibration=str(tmp_path / "inputs.pt"))


def test_several_programs(tmp_path):
    models, x, path = (
        {"encoder": Small(), "decoder": Small()},
        torch.randn(2, 4),
        tmp_path / "m.pt2",
    )
    programs = {name: torch.export.export(model, (x,)) for name, model in models.items()}
    package_pt2(path, exported_programs=programs)
    with pytest.raises(InputError, match=r"several programs.*--program NAME: encoder, decoder"):
        Session(path)
    with pytest.raises(InputError, match="Did you mean decoder"):
        Session(path, Settings(program="decodr"))
    for name, model in models.items():
        assert torch.equal(eager_run(path, program=name)[0][0], model(x))


def test_a_meta_model_is_analysed_and_building_says_why_not():
    with torch.device("meta"):
        model, x = Small(), torch.randn(2, 4)
    with Session(export(model, x), Settings(min_block_size=1), in_process=True) as session:
        assert len(session.partition().engines) == 1
        assert "building needs real weights" in " ".join(session.lowering().warnings)
        with pytest.raises(InputError, match="meta device, so it has no weights"):
            session.build()


def _unknown_op(document):
    graph_of(document)["nodes"][1]["target"] = "torch.ops.theirs.soft_clip.default"


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        (GRAPH, _unknown_op, "theirs.soft_clip.default, which is not registered. Pass --import"),
        (WEIGHTS, dict.clear, "linear.weight is missing"),
        (WEIGHTS, lambda d: d["config"]["linear.weight"].update(path_name="weight_1"), "not hold"),
    ],
)
def test_a_graph_that_cannot_be_loaded_is_still_shown(small, tmp_path, member, change, message):
    with Session(rewritten(small[2], tmp_path / "m.pt2", change, member), in_process=True) as s:
        with pytest.raises(InputError, match=message):
            s.lowering()
        assert [node.name for node in s.snapshot("exported").ops] == [
            "linear",
            "relu",
            "ones",
            "add",
        ]


def test_a_damaged_signature_gives_way_to_a_flat_one(small, tmp_path):
    model, x, path = small
    path = rewritten(path, tmp_path / "m.pt2", lambda d: d["graph_module"].pop("module_call_graph"))
    check(path, model, x)


def test_a_newer_schema(small, tmp_path):
    def newer(major, **more):
        version = {"schema_version": {"major": major, "minor": 99}, "torch_version": "3.1"}
        return Session(rewritten(small[2], tmp_path / "m.pt2", lambda d: d.update(version | more)))

    assert newer(8, novelty=1).exported.schema == (8, 99)
    for session in (lambda: newer(9), lambda: newer(8, graph_module={})):
        with pytest.raises(
            InputError, match=r"schema \d.99, from torch 3.1; .* reads schema 8.\d+"
        ):
            _ = session().exported


def _zip_of(*names):
    return zipped(io.BytesIO(), dict.fromkeys(names, b"x")).getvalue()


def _torchscript():
    return torch.jit.trace(nn.ReLU(), torch.ones(1)).save_to_buffer()


def _safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(4)


FOREIGN = {
    "torch.save checkpoint": lambda: saved(Small().state_dict()),
    "old torch.save checkpoint": lambda: pickle.dumps(119547037146038801333356, 2),
    "TorchScript": _torchscript,
    "ONNX": lambda: b"\x08\x0a\x12\x07pytorch\x1a\x062.13.0",
    "safetensors": _safetensors,
    "TensorRT engine": lambda: b"ftrt" + bytes(60),
    "AOTInductor": lambda: _zip_of("archive_format", "data/aotinductor/model/model.so"),
    "torch 2.7 or older": lambda: _zip_of("serialized_exported_program.json"),
    "Unzip it first": lambda: _zip_of("model.pt2"),
    "truncated": lambda: _zip_of(GRAPH)[:-30],
    "is empty": bytes,
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
    "web page": lambda: b"\n<!DOCTYPE html><html>",
    "not a .pt2 archive": lambda: b"hello",
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_another_kind_of_file_is_named(kind, tmp_path):
    (tmp_path / "m.pt2").write_bytes(FOREIGN[kind]())
    with pytest.raises(InputError) as raised:
        Session(tmp_path / "m.pt2")
    assert kind in str(raised.value).removeprefix(str(tmp_path))


def test_paths_that_are_no_file(tmp_path):
    (tmp_path / "model.pt2").touch()
    os.mkfifo(tmp_path / "pipe")
    cases = {"": "is a folder", "modle.pt2": "Did you mean model.pt2", "pipe": "is a pipe"}
    for name, message in (cases | {"n" * 300: "too long"}).items():
        with pytest.raises(InputError, match=message):
            Session(tmp_path / name)


def test_derived_and_unbounded_sizes_are_read():
    half = Dim("half", min=2)
    path = export(
        lambda a, b: a.sum() + b.sum(),
        *(torch.ones(6), torch.ones(7)),
        dynamic=[{0: 2 * half}, {0: 2 * half + 1}],
    )
    assert [(s.min, s.max, s.example) for s in Session(path).exported.symbols] == [(2, None, 3)]
