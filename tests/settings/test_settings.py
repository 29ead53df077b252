"""Settings as people type them, and what a stranger's settings file cannot do."""

import math

import pytest
import torch

from compiler.base.errors import InputError
from compiler.settings.file import read_settings, write_settings
from compiler.settings.options import OPTIONS, Settings
from trtviz.cli.main import main

TEXT = 'min_block_size = 3\nprecision = "fp16"\nexclude_ops = ["relu"]\n'
MEANT = Settings(min_block_size=3, precision="fp16", exclude_ops=["relu"])


@pytest.fixture
def file(tmp_path):
    return tmp_path / "settings.toml"


def read(file, content, **options):
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_settings(file, **options)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("_", "-"),
        TEXT.replace("min_block_size", "MIN_BLOCK_SIZE").replace("fp16", " FP16"),
        TEXT.replace("exclude_ops", "--exclude-op"),
        TEXT.replace('["relu"]', '"relu"'),
        TEXT.replace("3", '"3"'),
        TEXT.replace("3", "3.0"),
        TEXT.encode("utf-16-be"),
        f'format = 1\n{TEXT}fp32_nodes = ""\ntrust = false',
    ],
)
def test_spellings(file, content):
    assert read(file, content) == MEANT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("min_blok_size = 3", "no setting 'min_blok_size'. Did you mean min_block_size"),
        ('partitioner = "globl"', "not 'globl'. Did you mean global"),
        ('decline_dtypes = "int46"', "no dtype 'int46'. Did you mean .*int64"),
        ("min_block_size = 0", "min_block_size must be a whole number, 1 or more, not 0"),
        ("min_block_size = true", "min_block_size must be a whole number"),
        ("min_block_size = inf", "min_block_size must be a whole number"),
        ("max_output_threshold = nan", "max_output_threshold must be a number"),
        ('implicit_batch = "no"', "implicit_batch must be true or false"),
        ("exclude_ops = [1]", "exclude_ops must be a string or a list of strings"),
        ('shape_ranges = "s0=8:1"', "out of order"),
        ("min_block_size = 1\nmin-block-size = 2", "given twice"),
        ("precision = fp16", r"not TOML.*line 1.*precision = \"fp16\""),
        ("format = 99", "Upgrade trtviz"),
        ("# café".encode("latin-1"), "not UTF-8 text.*Save it as UTF-8"),
        ("min_block_size\xa0= 3", "line 1.*no-break space"),
        ("precision = “fp16”", "left double quotation mark"),
        (f"```toml\n{TEXT}```\n", "code fence"),
        ("a = " + "[" * 5000, "not TOML"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named(file, content, message):
    with pytest.raises(InputError, match=f"settings.toml.*{message}"):
        read(file, content)


def test_a_missing_file(file):
    with pytest.raises(InputError, match=r"Cannot read the settings file .*No such file"):
        read_settings(file)


def test_every_setting_survives_a_file(file):
    special = {
        "decline_dtypes": "long",
        "size_names": "n=x.0",
        "shape_ranges": "x.0=1:2:3",
        "shape_profiles": "x.0=1:1,x.1=2:4",
        "trust": False,
    }
    special["metrics"] = "logits=top1:0.9"
    plain = {bool: True, int: 7, float: 0.5, str: 'é "q"\\', tuple: ["a\x1b[0m", "b"]}
    values = {n: o.choices[-1] if o.choices else plain[o.kind] for n, o in OPTIONS.items()}
    settings = Settings(**values | special | {"max_output_threshold": math.inf})
    write_settings(settings, file)
    assert read_settings(file) == settings


COMMENTED = """\
# agreed in review
precision = 'FP16'  # for speed
min-block-size = 3  # measured
atol = 0.1  # loose
exclude-op = [  # slow ones
    "relu",  # first
    # alone
    "a#b",  # second
]
"""


def test_saving_the_same_settings_changes_no_line(file):
    write_settings(read(file, COMMENTED), file)
    assert file.read_text() == f"{COMMENTED}format = 2\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "settings",
    [Settings(), MEANT, MEANT.replace(exclude_ops=["sin", "a#b", "relu"], fp32_nodes="x", atol=1)],
)
def test_saving_other_settings_keeps_every_comment(file, settings, encoding):
    file.write_text(COMMENTED, encoding, newline="\r\n")
    write_settings(settings, file)
    assert read_settings(file) == settings
    comments = ("agreed", "for speed", "measured", "loose", "slow ones", "first", "alone", "second")
    assert [file.read_text().count(f"# {comment}") for comment in comments] == [1] * len(comments)


def test_saving_mends_a_bad_value_and_a_doubled_key(file):
    file.write_text('precision = "fp61"\nmin_block_size = 1\nmin-block-size = 2\ntrust = true')
    write_settings(MEANT, file)
    assert read_settings(file) == MEANT


@pytest.mark.parametrize("text", ['[project]\nname = "mine"\n', "some notes", "format = 99"])
def test_only_force_saves_over_another_kind_of_file(file, text):
    file.write_text(text)
    with pytest.raises(InputError, match="is not a settings file"):
        write_settings(MEANT, file)
    assert file.read_text() == text
    write_settings(MEANT, file, force=True)
    assert read_settings(file) == MEANT


def test_ops_may_be_objects():
    assert Settings(exclude_ops=torch.ops.aten.relu.default).exclude_ops == ("aten.relu.default",)


@pytest.mark.parametrize("key", ["trust", "TRUST", "--trust", '" trust"'])
def test_a_file_cannot_switch_trust_on(file, key):
    with pytest.raises(InputError, match="cannot switch trust on"):
        read(file, f"{key} = true")


def test_trust_is_never_saved(file):
    write_settings(MEANT.replace(trust=True), file)
    assert read_settings(file) == MEANT


def test_a_files_imports_need_consent(file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"also pass --import theirs\.py"):
        read(file, 'imports = "theirs.py"')
    assert read_settings(file, trust=True) == Settings(imports="theirs.py")
    for flags, message in [([], "runs its code"), (["--import", "theirs.py"], "does not exist")]:
        assert main(["report", "absent.pt2", "--settings", str(file), *flags]) == 2
        assert message in capsys.readouterr().err


def test_ones_own_saved_imports_need_none_in_the_same_folder(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_settings(Settings(imports="mine.py"), file)
    assert read_settings(file).imports == ("mine.py",)
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(InputError, match="runs its code"):
        read_settings(file)
