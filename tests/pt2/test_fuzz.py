"""Seeded fuzzing of the reader: a damaged file is shown, or refused with an ``InputError``."""

import copy
import json
import random
import zipfile
from contextlib import closing

import pytest
import torch
from torch import nn

from compiler.base.errors import InputError
from compiler.graph.codec import decode_snapshot, encode_snapshot
from compiler.graph.diff import node_line
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from tests.pt2.archives import GRAPH, WEIGHTS, members, zipped
from tests.support import save
from trtviz.cli.report_data import node_data
from trtviz.maps.export import export_map
from trtviz.session.session import Session

ODD = [
    *(None, True, 0, -1, 1, 7, 2**31, 2**63, -(2**70), 10**400, 0.5, float("nan"), float("inf")),
    *("", ".", "x", "output", "s0", "../up", '\x1b[2J[red]<&"\\', "\ud800", "a" * 5000),
    *("Symbol('s5')", "Symbol('u3')", "Max()", "f(1)", "Mod(Symbol('s5'), 0)", "(1, 2)", "1.5"),
    *("_operator.getitem", "torch.ops.higher_order.cond", [], [[]], {}, {"as_none": True}),
]
SLICES = [range(250), pytest.param(range(250, 20_000), marks=pytest.mark.slow)]


class Varied(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, *, flag):
        values, indices = self.linear(x).topk(2)
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, (values,))
        return {"a": chosen.reshape(x.shape[0] * 2).double(), "b": (indices[indices > 0], flag)}


@pytest.fixture(scope="module")
def original():
    shapes = {"x": {0: torch.export.Dim("batch", max=9)}, "flag": None}
    program = torch.export.export(Varied(), (torch.ones(3, 4),), {"flag": 1}, dynamic_shapes=shapes)
    return members(save(program))


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def _mutated(text, chance):
    document = json.loads(text)
    places = list(_places(document))
    holder, key = chance.choice(places)
    pair = [other[name] for other, name in places if name == key]
    roll = chance.random()
    if roll < 0.15:
        del holder[key]
    else:  # a value from a like place is well-formed, and so gets furthest
        holder[key] = copy.deepcopy(chance.choice(pair if roll < 0.5 else ODD))
    return json.dumps(document)


def _use(path):
    """All that is done with a file before a pass runs. Gives how far it got."""
    try:
        session = Session(path)
        with closing(session.archive):
            snapshot = session.exported.snapshot
    except InputError:
        return "refused"
    session.ranges()
    for graph in (snapshot, *(body for node in snapshot.nodes for body in node.bodies)):
        assert graph.users.keys() == graph.by_name.keys()
        for node in graph.nodes:
            json.dumps([node_line(node), node.call, str(node.origin.source), node_data(node)])
    decode_snapshot(json.loads(json.dumps(encode_snapshot(snapshot))))
    export_map(session, path.with_suffix(".dot"), stage="exported", detail="nodes")
    try:
        loaded = LoadedModel(path, Settings())
        program = loaded.exported_program(Settings())
        program.example_inputs()
        for node in (node for node in program.graph.nodes if "weight" in node.meta):
            node.meta["weight"].tensor()
    except InputError:
        return "shown"
    return "loaded"


def _outcomes(seeds, path, write):
    outcomes = set()
    for seed in seeds:
        write(random.Random(seed))
        try:
            outcomes.add(_use(path))
        except Exception as error:
            error.add_note(f"with the seed {seed}")
            raise
    return outcomes


@pytest.mark.parametrize("seeds", SLICES)
def test_damaged_json(original, tmp_path, seeds):
    def write(chance):
        name = chance.choice([GRAPH] * 7 + [WEIGHTS])
        zipped(tmp_path / "m.pt2", original | {name: _mutated(original[name], chance)})

    assert _outcomes(seeds, tmp_path / "m.pt2", write) == {"refused", "shown", "loaded"}


@pytest.mark.parametrize("seeds", SLICES)
def test_damaged_bytes(original, tmp_path, seeds):
    path = tmp_path / "m.pt2"
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    wholes = [zipped(path, original, method).read_bytes() for method in methods]

    def write(chance):
        data = bytearray(chance.choice(wholes))
        for _ in range(chance.randint(1, 4)):
            # The directory is at the end, and no checksum guards it.
            at = chance.randrange(len(data) - 900 if chance.random() < 0.7 else 0, len(data))
            data[at : at + chance.choice([1, 1, 1, 4])] = chance.randbytes(chance.choice([1, 1, 4]))
        path.write_bytes(data)

    assert _outcomes(seeds, path, write) == {"refused", "shown", "loaded"}
