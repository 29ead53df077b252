"""Large graphs open; bombs are refused before they take memory."""

import tracemalloc
import zipfile

import pytest

from compiler.base.errors import InputError
from compiler.pt2 import archive
from tests.pt2.archives import GRAPH, INPUTS, eager_run, graph_of, members, rewritten, zipped
from trtviz.session.session import Session

MEGABYTE = 1_000_000


def _chain(document, count):
    graph = graph_of(document)
    meta, last = graph["tensor_values"]["add"], {"as_tensor": {"name": "add"}}
    for index in range(count):
        inputs, last = [{"name": "self", "arg": last}], {"as_tensor": {"name": f"n{index}"}}
        node = {"target": "torch.ops.aten.neg.default", "inputs": inputs, "outputs": [last]}
        graph["nodes"].append(node)
        graph["tensor_values"][f"n{index}"] = meta
    graph["outputs"] = [last]


@pytest.mark.parametrize("count", [20_000, pytest.param(200_000, marks=pytest.mark.slow)])
def test_a_large_graph_opens(small, tmp_path, count):
    path = rewritten(small[2], tmp_path / "m.pt2", lambda document: _chain(document, count))
    assert len(Session(path).exported.snapshot.ops) == count + 4


def test_the_limits_leave_room_for_200_000_real_nodes(small):
    text, count = members(small[2])[GRAPH], len(Session(small[2]).exported.snapshot.ops)
    assert archive.MAX_NODES >= 200_000
    assert len(text) / count * 200_000 < archive.MAX_JSON_BYTES
    assert sum(map(text.count, b",[{")) / count * 200_000 < archive.MAX_JSON_ITEMS


def _refused_within(memory, path, message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            _ = Session(path).exported
        assert tracemalloc.get_traced_memory()[1] < memory
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("unit", "count", "method", "message", "memory"),
    [
        (b" ", 80 * MEGABYTE, zipfile.ZIP_DEFLATED, "unpacks more than 200-fold", MEGABYTE),
        (b" ", MEGABYTE, zipfile.ZIP_BZIP2, "Zip it again", MEGABYTE),
        (b"[],", 8 * MEGABYTE, zipfile.ZIP_STORED, "values in 24.0 MB of JSON", 60 * MEGABYTE),
        (b'{"target":0},', 500_001, zipfile.ZIP_STORED, "more than 500,000 nodes", 20 * MEGABYTE),
        (b"[", MEGABYTE, zipfile.ZIP_STORED, "nested too deeply", 20 * MEGABYTE),
    ],
)
def test_a_bomb_is_refused_in_bounded_memory(tmp_path, unit, count, method, message, memory):
    path = zipped(tmp_path / "m.pt2", {GRAPH: b"[" + unit * count}, method)
    _refused_within(memory, path, message)


@pytest.mark.parametrize(
    ("member", "size", "message"),
    [
        (GRAPH, 2 * 10**9, "more than 1.0 GB in models/model.json"),
        ("data/weights/weight_0", 10**12, "unpacks to more than 64.0 GB"),
        (GRAPH, 10, "cannot be unpacked"),
    ],
)
def test_declared_sizes_are_held_to_the_limits(small, tmp_path, member, size, message):
    with zipfile.ZipFile(tmp_path / "m.pt2", "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in members(small[2]).items():
            packed.writestr(name, content)
        packed.getinfo(member).file_size = size
    _refused_within(MEGABYTE, tmp_path / "m.pt2", message)


def test_inputs_that_are_a_bomb_are_skipped(small, tmp_path):
    contents = members(small[2]) | {INPUTS: bytes(80 * MEGABYTE)}
    path = zipped(tmp_path / "m.pt2", contents, zipfile.ZIP_DEFLATED)
    assert "unpacks more than 200-fold" in eager_run(path)[1]


def _nested(wrap):
    def change(document):
        argument = {"as_none": True}
        for _ in range(40):
            argument = wrap(argument)
        graph_of(document)["nodes"][0]["inputs"][0]["arg"] = argument

    return change


def _in_a_graph(argument):
    body = {"inputs": [], "nodes": [], "outputs": [argument], "tensor_values": {}}
    return {"as_graph": {"name": "body", "graph": body}}


def _shaped(*sizes):
    stored = [{"as_int": s} if isinstance(s, int) else {"as_expr": {"expr_str": s}} for s in sizes]
    return lambda d: graph_of(d)["tensor_values"]["relu"].update(sizes=stored, strides=stored)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_nested(_in_a_graph), "nests graphs more than 32 deep"),
        (_nested(lambda inner: {"as_string_to_argument": {"k": inner}}), "nests arguments"),
        (_shaped(*[1] * 65), "more than 64 axes"),
        (_shaped(2**40, 2**40), "malformed"),
        (_shaped("Pow(Integer(9), Pow(Integer(9), Integer(9)))"), "too large"),
        (_shaped("FloorDiv(Integer(1), Integer(0))"), "ZeroDivisionError"),
        (_shaped(f"Add({', '.join(['Integer(1)'] * 150)})"), "nested too deeply"),
    ],
)
def test_a_graph_beyond_reason_is_refused(small, tmp_path, change, message):
    _refused_within(20 * MEGABYTE, rewritten(small[2], tmp_path / "m.pt2", change), message)
