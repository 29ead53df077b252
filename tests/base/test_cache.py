"""The cache only ever saves time: what it gives is what a fresh run would, or it misses."""

import json
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from compiler.base import cache
from compiler.base.errors import InputError
from compiler.base.files import write_atomically
from compiler.device import library
from compiler.pt2.archive import Archive
from compiler.settings.options import Settings
from compiler.targets import own
from compiler.worker import loaded_model
from compiler.worker.loaded_model import LoadedModel
from tests.support import export, session_of
from trtviz.session import lowering_cache
from trtviz.session.session import Session


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def content(key):
    found = cache.fetch("engines", key)
    return found and bytes(found)


@pytest.mark.parametrize(
    "damage", [lambda d: b"", lambda d: d[:-1], lambda d: d[:-1] + b"?", lambda d: d + b"more"]
)
def test_a_corrupt_entry_is_a_miss_and_is_replaced(damage):
    cache.store("engines", "key", b"plan")
    [entry] = cache.entries("engines")
    entry.path.write_bytes(damage(entry.path.read_bytes()))
    assert content("key") is None
    assert cache.store("engines", "key", b"plan")
    assert content("key") == b"plan"


def test_an_entry_under_another_name_or_of_another_form_is_a_miss(folder):
    cache.store("engines", "key", b"plan")
    (folder / "engines/key.entry").rename(folder / "engines/other.entry")
    assert content("other") is None
    cache.store("analyses", "key", b'{"plugins": {}, "analysis": []}')
    assert lowering_cache.recall("key") is None


def test_a_full_disk_keeps_the_good_file(tmp_path, folder):
    cache.store("engines", "key", b"good")
    write_atomically(tmp_path / "map.dot", "good")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, limits[1]))
    try:
        assert not cache.store("engines", "key", bytes(2 * 10**7))
        with pytest.raises(InputError, match=r"Cannot write .*map.dot: File too large"):
            write_atomically(tmp_path / "map.dot", bytes(2 * 10**7))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (content("key"), (tmp_path / "map.dot").read_text()) == (b"good", "good")
    assert not list(tmp_path.rglob(".*"))


def test_a_cache_that_cannot_be_written_only_costs_time(folder):
    folder.write_text("a file where the folder should be: this stops root too")
    with session_of(torch.relu, torch.ones(2), min_block_size=1) as session:
        assert [(bool(r.bytes), r.cached) for r in session.build()] == [(True, False)]


def test_writers_side_by_side_never_show_a_part_of_an_entry():
    versions = [bytes([index]) * 300_000 for index in range(4)]
    cache.store("engines", "key", versions[0])

    def write_and_read(version):
        return {cache.store("engines", "key", version) and content("key") for _ in range(25)}

    with ThreadPoolExecutor(len(versions)) as pool:
        assert set().union(*pool.map(write_and_read, versions)) <= set(versions)


def test_the_cap_drops_what_was_used_longest_ago(folder, monkeypatch):
    monkeypatch.setenv("TRTVIZ_CACHE_GB", "3.5e-6")
    cache.store("sessions", "settings", bytes(5000))
    for age, key in enumerate("abc"):
        cache.store("engines", key, bytes(1000))
        os.utime(folder / f"engines/{key}.entry", (age, age))
    for name in ("notes.txt", "diary.entry", ".0123456789ab.part.entry"):
        (folder / "engines" / name).touch()
        os.utime(folder / "engines" / name, (0, 0))
    assert content("a")
    assert cache.store("engines", "d", bytes(1000))
    assert not cache.store("engines", "larger than the cap", bytes(4000))
    left = sorted(path.name for path in folder.rglob("*.*"))
    assert left == ["a.entry", "c.entry", "d.entry", "diary.entry", "notes.txt", "settings.entry"]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        y = self.linear(x).lgamma().clamp(-float("inf"), 1e9).topk(2)[0].double()
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (y,)), None, x.shape[0]


@pytest.fixture(scope="module")
def model():
    return export(Mixed(), torch.ones(3, 4), dynamic=({0: torch.export.Dim("batch", max=9)},))


def test_a_cached_analysis_equals_a_fresh_one(model):
    settings = Settings(precision="fp16", validate_passes=True)
    fresh = LoadedModel(model, settings).lowered(settings).lowering
    lowering_cache.remember("key", fresh, {})
    cached, _ = lowering_cache.recall("key")
    assert vars(cached) == vars(fresh)
    assert repr(cached.stages) == repr(fresh.stages)  # 1, 1.0 and True are equal, but not alike


def test_what_misses_the_analysis_cache(model, tmp_path, monkeypatch):
    path, inputs = tmp_path / "m.pt2", tmp_path / "inputs.pt"
    path.write_bytes(model.read_bytes())
    keys = []

    def note(**settings):
        keys.append(lowering_cache.lowering_key(Archive(path), Settings(**settings)))

    note()
    note(min_block_size=1, exclude_ops="relu", atol=1, runner="emulator")
    assert keys.pop() == keys[0]
    note(precision="bf16")
    note(skip_passes="clean_up")
    note(imports="mine")
    note(trust=True)
    note(validate_passes=True)
    note(validate_passes=True, atol=1)
    for text in ("one", "other"):
        inputs.write_text(text)
        note(calibration=str(inputs))
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns
    path.write_bytes(export(nn.Linear(4, 4), torch.ones(4)).read_bytes())
    os.utime(path, ns=times)
    note()
    (tmp_path / "site/tensorrt").mkdir(parents=True)
    (tmp_path / "site/tensorrt/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.delitem(sys.modules, "tensorrt", raising=False)
    for release in ("10.8", "10.9"):
        (tmp_path / f"site/tensorrt-{release}.dist-info").mkdir()
        note()
    assert len(set(keys)) == len(keys)


def engine_key(model, *inputs, dynamic=None, **settings):
    chosen = Settings(min_block_size=1, **settings)
    loaded = LoadedModel(export(model, *inputs, dynamic=dynamic), chosen)
    block = loaded.partition(chosen).engines[-1]
    return loaded.engine_spec(chosen, block.nodes, block.name).key


def test_engine_keys_differ_when_the_engines_do():
    x, batch = torch.ones(3, 3), [{0: torch.export.Dim("batch", max=9)}]
    keys = [
        engine_key(lambda x: x.softmax(0), x),
        engine_key(lambda x: x.softmax(1), x),
        engine_key(lambda x: x.softmax(1), x.half()),
        engine_key(lambda x: x.softmax(1), x[:2]),
        engine_key(lambda x: x.softmax(1), x, precision="fp16"),
        engine_key(lambda x: x.softmax(1), x, dynamic=batch),
        engine_key(lambda x: x.softmax(1), x, dynamic=batch, shape_ranges="args_0.0=2:3:4"),
        engine_key(lambda x: x.sin() - x, x),
        engine_key(lambda x: x - x.sin(), x),
        engine_key(lambda x: (x - (y := x.sin()), y), x),
        engine_key(nn.Linear(3, 3), x),
        engine_key(nn.Linear(3, 3), x),
    ]
    assert len(set(keys)) == len(keys)


def test_engine_keys_ignore_the_names_and_numbers_of_blocks_and_nodes():
    x = torch.ones(3, 3)
    alone = engine_key(lambda x: x.softmax(0), x)
    assert engine_key(lambda x: x.softmax(1).lgamma().softmax(0), x) == alone


REPORT = """
import sys
from trtviz.cli.main import main
if sys.argv[2] == "cached":
    sys.executable = None  # so that no worker can start
assert main(["report", sys.argv[1], "--json"]) == 0
assert not {"torch", "tensorrt", "tensorrt_rtx"} & set(sys.modules)
"""


def test_two_copies_share_a_cache_and_the_next_report_needs_no_torch(model):
    def start(kind):
        command = [sys.executable, "-c", REPORT, str(model), kind]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def report(process):
        text = process.communicate()[0]
        assert process.returncode == 0
        return json.loads(text)

    first, second = map(report, [start("fresh"), start("fresh")])
    third = report(start("cached"))
    assert first["nodes"] == second["nodes"] == third["nodes"]
    assert third in (first, second)


CONVERTER = """
import torch, trtviz, early

@trtviz.converter(torch.ops.aten.lgamma)
def convert(net, x):
    import late
    raise trtviz.Decline(f"own {early.WORD} {late.WORD}")
"""


def test_editing_an_import_misses_the_cache_even_while_the_worker_lives(tmp_path):
    files = {"plugin": CONVERTER, "early": "WORD = 'a'", "late": "WORD = 'a'"}
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    settings = Settings(imports=str(tmp_path / "plugin.py"))
    with Session(export(torch.lgamma, torch.ones(2)), settings) as session:
        assert "own a a" in session.partition().reasons["lgamma"].message
        key = lowering_cache.lowering_key(session.archive, settings)
        for name, text in files.items():
            assert lowering_cache.recall(key)
            (tmp_path / f"{name}.py").write_text(text + " ")
            assert not lowering_cache.recall(key)
            (tmp_path / f"{name}.py").write_text(text)
        early = tmp_path / "early.py"
        times = early.stat().st_atime_ns, early.stat().st_mtime_ns
        early.write_text("WORD = 'b'")
        os.utime(early, ns=times)  # as an edit within the same second looks to Python's bytecode
        assert "own b a" in session.partition().reasons["lgamma"].message


@pytest.mark.parametrize("in_process", [False, True])
def test_editing_the_inputs_calibrates_anew(tmp_path, in_process):
    inputs = tmp_path / "inputs.pt"
    settings = Settings(calibration=str(inputs), precision="fp16", min_block_size=1)
    path = export(lambda x: (x * x).sin(), torch.ones(2))
    with Session(path, settings, in_process=in_process) as session:
        for value, dtype in [(1.0, "float16"), (100.0, "float32"), (2.0, "float16")]:
            torch.save(((torch.full([2], value),), {}), inputs)
            assert session.partition().snapshot["mul"].value.dtype == dtype


def test_without_tensorrt_support_is_unchecked(monkeypatch):
    monkeypatch.setattr(library, "PACKAGES", {"tensorrt-rtx": "trtviz_absent_package"})
    for module in (own, loaded_model):
        monkeypatch.setattr(module, "load_library", library.load_library.__wrapped__)
    with session_of(lambda x: x.relu().lgamma(), torch.ones(2), min_block_size=1) as session:
        lowering, partition = session.lowering(), session.partition()
        assert [block.kind for block in partition.blocks] == ["tensorrt", "torch"]
        assert lowering.library == ""
        assert "Support is unchecked" in " ".join(partition.warnings)
        with pytest.raises(InputError, match="pip install"):
            session.build()
    lowering_cache.remember("key", lowering, {})  # the package is there, so the failure may pass
    assert lowering_cache.recall("key") is None
