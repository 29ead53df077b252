"""Settings and profiles of format 1 open whole: as files, and from where the cache kept them."""

import json
import math
import shutil
import zipfile
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from compiler.base import cache, state
from compiler.base.errors import InputError
from compiler.base.formats import Format
from compiler.partition.result import Block
from compiler.protocol.timings import encode_profile
from compiler.pt2.archive import Archive
from compiler.settings.file import read_settings, write_settings
from compiler.settings.options import Settings
from tests.support import export
from trtviz.cli.main import main
from trtviz.profiling import read_profile, saved_profile
from trtviz.tui.model.resume import keep_settings, last_settings

STORED = Path(__file__).parent / "format1"
MODEL = Path("/models/model.pt2")
SETTINGS = Settings(
    min_block_size=3,
    partitioner="global",
    exclude_ops=["lgamma", "aten.cos.default"],
    exclude_nodes="add_1",
    exclude_modules="encoder.*",
    require_full_compilation=True,
    decline_dtypes="int64",
    implicit_batch=True,
    non_compute_ops="relu",
    single_node_ops="linear",
    unbuildable_nodes="conv_2",
    precision="fp16",
    fp32_nodes="pow_*",
    fp32_ops="softmax",
    max_output_threshold=math.inf,
    max_depth_of_reduction=1024,
    skip_passes="fold_batch_norm",
    validate_passes=True,
    target="torch-tensorrt",
    library="tensorrt-rtx",
    shape_ranges="x.0=2:4:8",
    build_timeout=60.5,
    runner="emulator",
    cuda_graphs=False,
    atol=0.001,
    rtol=0.02,
    imports="/models/plugin.py",
    program="décodeur",
    inputs="inputs.pt",
    calibration="inputs.pt",
)
BLOCKS = (Block(name="_run_on_acc_0", kind="tensorrt", nodes=("linear", "relu")),)
# A real archive's identity holds its file's times, which no checkout keeps.
SESSION = SimpleNamespace(
    archive=SimpleNamespace(identity="model"), partition=lambda _: SimpleNamespace(blocks=BLOCKS)
)


@pytest.fixture
def old_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path / "cache"))
    return shutil.copytree(STORED / "cache", tmp_path / "cache")


def assert_state_is_whole():
    assert last_settings(MODEL, Settings(program=SETTINGS.program)) == SETTINGS
    assert read_settings(STORED / "settings.toml") == SETTINGS  # its import needs the consent
    assert saved_profile(SESSION, SETTINGS) == read_profile(STORED / "profile.json")


def assert_state_is_gone():
    assert last_settings(MODEL, Settings()) is None
    assert saved_profile(SESSION, SETTINGS) is None
    with pytest.raises(InputError, match="runs its code"):
        read_settings(STORED / "settings.toml")


def test_settings_open_whole_and_can_be_saved_over(tmp_path):
    path = shutil.copy(STORED / "settings.toml", tmp_path)
    assert read_settings(path, trust=True) == SETTINGS
    write_settings(SETTINGS.replace(min_block_size=7), path)
    assert read_settings(path) == SETTINGS.replace(min_block_size=7)


def test_settings_of_format_2_keep_inputs_and_calibration_apart():
    judging = {"metrics": "logits=top1:0.99", "reference": "fp32.pt2"}
    wanted = Settings(inputs=["tested.pt", "more"], calibration="measured.pt", **judging)
    assert read_settings(STORED.with_name("format2") / "settings.toml") == wanted


@pytest.mark.parametrize(
    ("text", "calibration"),
    [
        ('INPUTS = "a.pt"', ("a.pt",)),
        ('inputs = "a.pt"\ncalibration = "b.pt"', ("b.pt",)),
        ('inputs = ["a.pt"]', ()),
        ('format = 2\ninputs = "a.pt"', ()),
    ],
)
def test_only_inputs_of_format_1_also_calibrate(tmp_path, text, calibration):
    (path := tmp_path / "settings.toml").write_text(f"# mine\n{text}\n")
    settings = read_settings(path)
    assert (settings.inputs, settings.calibration) == (("a.pt",), calibration)
    write_settings(settings, path)
    assert read_settings(path) == settings and "# mine" in path.read_text()


def test_a_profile_opens_whole():
    profile = read_profile(STORED / "profile.json")
    assert profile.speedup == 4
    assert profile.node_times() == {"linear": 0.125, "relu": 0.125, "lgamma": 0.125}
    record = json.loads((STORED / "profile.json").read_text())
    never_measured = {"breakdown": None, "torch_compile": None}
    assert json.loads(json.dumps(encode_profile(profile))) == record | never_measured


def test_a_later_profile_is_refused(tmp_path):
    (tmp_path / "profile.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match=r"format 99.*Upgrade trtviz"):
        read_profile(tmp_path / "profile.json")


@pytest.mark.parametrize(("number", "steps"), [(1, "ab"), (2, "b"), (3, "")])
def test_migrations_run_in_order_from_the_records_own_format(number, steps):
    def adding(letter):
        return lambda record: {**record, "steps": record["steps"] + letter}

    third = Format(migrations=(adding("a"), adding("b")))
    assert third.upgraded({"format": number, "steps": ""}, "It") == {"format": 3, "steps": steps}


@pytest.mark.parametrize("number", [0, -1, 1.5, "1", None, [1]])
def test_a_format_that_never_was_is_refused(number):
    with pytest.raises(InputError, match="no trtviz writes"):
        Format().upgraded({"format": number}, "It")


@pytest.mark.parametrize(
    "first_use",
    [lambda: last_settings(Path("other.pt2"), Settings()), lambda: main(["cache", "clear"])],
    ids=["reading", "clearing"],
)
def test_state_is_carried_over_and_outlives_the_cache(old_cache, first_use):
    first_use()
    shutil.rmtree(old_cache)
    assert_state_is_whole()


def test_the_cache_does_not_override_newer_state(old_cache):
    keep_settings(MODEL, Settings(min_block_size=9))
    assert last_settings(MODEL, Settings()) == Settings(min_block_size=9)


def test_a_state_folder_that_cannot_be_written_loses_nothing(old_cache, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRTVIZ_STATE_DIR", str(tmp_path / "file"))
    assert main(["cache", "clear"]) == 0
    assert_state_is_whole()


def test_clearing_all_forgets_the_state_and_spares_other_files(old_cache):
    assert_state_is_whole()
    (notes := state.state_folder() / "settings/notes.state").touch()
    assert main(["cache", "clear", "--all"]) == 0
    assert_state_is_gone()
    assert notes.exists()


def test_damaged_state_is_not_offered(old_cache):
    state.carry_over()
    for path in state.state_folder().glob("*/*.state"):
        path.write_bytes(b"\xff[")
    assert last_settings(MODEL, Settings()) is None
    assert saved_profile(SESSION, SETTINGS) is None


def test_new_state_goes_to_the_platforms_folder_wherever_the_cache_is(tmp_path, monkeypatch):
    monkeypatch.delenv("TRTVIZ_STATE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path / "cache"))
    assert state.state_folder().is_relative_to(tmp_path)
    keep_settings(MODEL, SETTINGS)
    assert state.keys("settings") and not cache.cache_folder().exists()


def test_a_model_has_the_identity_that_its_profiles_were_kept_under():
    path = export(torch.relu, torch.ones(2))
    with zipfile.ZipFile(path) as archive:
        members = [(member.CRC, member.file_size) for member in archive.infolist()]
    status = path.stat()
    stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    assert Archive(path).identity == f"model:{zlib.crc32(repr(members).encode())}:{stamp}"
