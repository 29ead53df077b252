"""Built folders of every format open whole, and can be built over."""

import json
import shutil
import zlib
from pathlib import Path

import pytest
import torch

import trtviz
from compiler.device.library import load_library
from compiler.graph.ranges import Range
from compiler.runtime.known_answers import decode_tests
from compiler.runtime.manifest import FORMAT, manifest_text, read_manifest
from tests.stored.samples import Sample, call_of, described, results_of
from tests.support import session_of

STORED = Path(__file__).parent
KINDS = ("without_engines", "with_engines")


@pytest.fixture(params=range(1, FORMAT.current + 1), ids="format{}".format)
def stored(request):
    return STORED / f"format{request.param}"


def expected(stored, key):
    return json.loads((stored / "expected.json").read_text())[key]


def record_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def changed_copy(folder, target, **changes):
    shutil.copytree(folder, target, dirs_exist_ok=True)
    (target / "manifest.json").write_text(json.dumps(record_of(folder) | changes))
    return target


def assert_runs(stored, kind, tolerance):
    module = trtviz.load(stored / kind)
    wanted = expected(stored, "results")
    torch.testing.assert_close(results_of(module), wanted, atol=tolerance, rtol=tolerance)
    for batch, said in [(3, "% 2"), (18, "16")]:
        args, kwargs = call_of(batch)
        with pytest.raises(trtviz.InputError, match=said):
            module(*args, **kwargs)


def test_a_folder_without_engines_gives_the_stored_results(stored):
    assert_runs(stored, "without_engines", 1e-4)


@pytest.mark.gpu
def test_a_folder_with_engines_gives_the_stored_results(stored):
    built_with = read_manifest(stored / "with_engines").library
    if (here := load_library("auto").title) != built_with.title:
        pytest.skip(f"its engines load only in {built_with.title}, and this is {here}")
    assert_runs(stored, "with_engines", 5e-3)  # the engine's product is in TF32


@pytest.mark.parametrize("kind", KINDS)
def test_every_field_is_read(stored, kind):
    manifest, record = read_manifest(stored / kind), record_of(stored / kind)
    assert described(manifest.graph) == expected(stored, kind)
    assert list(manifest.ranges.values()) == [Range(min=2, opt=4, max=16)]
    assert (manifest.gpu, manifest.model, manifest.cuda_graphs) == ("any", "model.pt2", True)
    assert list(manifest.flags) == record["flags"]
    assert (manifest.library and manifest.library._asdict()) == record["library"]
    signature = json.loads(json.dumps(manifest.signature._asdict()))
    assert signature["guards"] and signature.items() >= record["signature"].items()
    files = [path for path in (stored / kind).iterdir() if path.name != "manifest.json"]
    assert manifest.files == {path.name: zlib.crc32(path.read_bytes()) for path in files}
    engines = {f"{node.name}.engine" for node in manifest.graph.ops if node.is_engine_call}
    assert engines == {path.name for path in files if path.suffix == ".engine"}
    assert bool(engines) == (kind == "with_engines")


@pytest.mark.parametrize("kind", KINDS)
def test_a_migrated_manifest_is_as_one_written_today(stored, kind):
    written = json.loads(manifest_text(read_manifest(stored / kind)))
    assert written == FORMAT.upgraded(record_of(stored / kind), "It")


def test_the_order_of_a_nodes_keys_means_nothing(tmp_path):
    folder = STORED / "format2/without_engines"
    graph = json.loads(json.dumps(record_of(folder)["graph"], sort_keys=True))
    nodes = read_manifest(changed_copy(folder, tmp_path, graph=graph)).graph.nodes
    for node, original in zip(nodes, read_manifest(folder).graph.nodes, strict=True):
        assert node._replace(kwargs=()) == original._replace(kwargs=())
        assert dict(node.kwargs) == dict(original.kwargs)


@pytest.mark.parametrize("changes", [{}, {"graph": {}}], ids=["sound", "damaged"])
def test_a_folder_is_built_over_and_leaves_nothing_behind(stored, tmp_path, changes):
    changed_copy(stored / "with_engines", tmp_path, **changes)
    with session_of(torch.relu, torch.ones(2)) as session:
        session.save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["manifest.json"]
    assert record_of(tmp_path)["format"] == FORMAT.current


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"format": FORMAT.current + 1}, "Upgrade trtviz"),
        ({"format": "one"}, "no trtviz writes"),
        ({"graph": {"name": "", "graphs": [], "nodes": [[]]}}, "damaged"),
        ({"ranges": [1]}, "damaged"),
        ({"ranges": {"s0": [1]}}, "damaged"),
        ({"signature": None}, "damaged"),
        ({"library": None}, "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_named(stored, tmp_path, changes, said):
    with pytest.raises(trtviz.InputError, match=said):
        trtviz.load(changed_copy(stored / "with_engines", tmp_path, **changes))


def test_a_stored_known_answer_test_passes_a_right_engine():
    [test] = decode_tests((STORED / "format2/with_engines/checks.json").read_bytes()).values()
    linear = Sample().linear.requires_grad_(False)  # seeded, as it was for the folder

    def engine(x, shift, scale):
        return (linear(x).relu() + shift) * scale

    assert test.probes and not test.fault(lambda *inputs: [engine(*inputs)])
    assert test.fault(lambda *inputs: [engine(*inputs) * 2])
