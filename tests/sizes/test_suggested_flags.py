"""Every flag that a refusal suggests is run, and must be taken."""

import re
import shlex

import pytest
import torch
from torch.export import Dim

import trtviz as api
from compiler.base.errors import InputError
from compiler.graph.ranges import Range
from compiler.settings.options import Settings
from compiler.targets.own import OwnCompiler
from tests.support import export
from trtviz.session.session import Session

SHAPE_RANGE = re.compile(r"--shape-range (\S+=[\d:]+)")


def image(height, width=8):
    return torch.rand(1, 3, height, width)


@pytest.fixture(scope="module")
def in_multiples():
    axes = {2: 32 * Dim("rows", min=1, max=8), 3: Dim("columns", min=4)}
    return export(torch.nn.Conv2d(3, 4, 3), image(64), dynamic=[axes])


def refusal(module, *inputs):
    with pytest.raises(InputError) as raised:
        module(*inputs)
    return str(raised.value)


def test_a_height_in_multiples_takes_a_range_by_its_axis(in_multiples):
    with Session(in_multiples) as session:
        rows = session.symbols[0].name
        for text in ("input.2=40:100:200", "input.2=64:96:192", f"{rows}=2:3:6"):
            assert session.ranges(Settings(shape_ranges=text))[rows] == Range(2, 3, 6)
        for text, said in [("33:63", "steps of 32.*hold 64"), ("32:512", "for sizes 32 to 256")]:
            with pytest.raises(InputError, match=said):
                session.ranges(Settings(shape_ranges=f"input.2={text}"))


@pytest.mark.parametrize("sizes", [(32, 8), (256, 8), (64, 100), (32, 100)])
def test_the_flags_in_a_refusal_admit_that_call(in_multiples, sizes):
    chosen = Settings(runner="emulator", size_names="height=input.2")
    narrow = ["height=64:128"]
    said = refusal(api.compile(in_multiples, chosen.replace(shape_ranges=narrow)), image(*sizes))
    assert ("(height)" in said) == (sizes[0] != 64)
    flags = SHAPE_RANGE.findall(said)
    for given in (flags, narrow + flags):
        api.compile(in_multiples, chosen.replace(shape_ranges=given))(image(*sizes))


@pytest.mark.parametrize(
    ("sizes", "said"),
    [
        ((288, 8), "exported for sizes 32 to 256, so export"),
        ((288, 100), "exported for sizes 32 to 256, so export"),
        ((64, 3), "exported for sizes 4 to any, so export"),
        ((70, 8), "steps of 32, such as 96"),
    ],
)
def test_no_flag_is_suggested_where_none_would_work(in_multiples, sizes, said):
    text = refusal(api.compile(in_multiples, Settings(runner="emulator")), image(*sizes))
    assert said in text and "--" not in text


def test_a_built_folder_suggests_as_the_model_does(trtviz, in_multiples, tmp_path):
    words = ["build", in_multiples, "-o", tmp_path, "--shape-range", "input.2=64:128"]
    assert trtviz(*words)[0] == 0
    assert "--" not in refusal(api.load(tmp_path), image(288))
    [flag] = SHAPE_RANGE.findall(refusal(api.load(tmp_path), image(32)))
    assert trtviz(*words, "--shape-range", flag)[0] == 0
    api.load(tmp_path)(image(32))


def test_the_flags_that_verify_and_report_suggest(trtviz, in_multiples, tmp_path):
    torch.save(image(32, 100), tmp_path / "batch.pt")
    words = ["verify", in_multiples, "--inputs", tmp_path / "batch.pt"]
    status, said = trtviz(*words)
    assert status == 2 and trtviz(*words, "--shape-range", *SHAPE_RANGE.findall(said))[0] == 0
    [hint] = SHAPE_RANGE.findall(trtviz("report", in_multiples)[1])
    assert trtviz("report", in_multiples, "--shape-range", hint)[0] == 0


def test_view_only_is_suggested_with_a_command_that_takes_it(trtviz, in_multiples, monkeypatch):
    def refuse(*_):
        raise InputError("Pass --trust if you trust the file, or open it with --view-only.")

    monkeypatch.setattr(OwnCompiler, "lower", refuse)
    for command, *flags in (["advise"], ["build"], ["verify"], ["report", "--max-engines=1"]):
        [suggested] = re.findall(r"`trtviz (.*)`", trtviz(command, in_multiples, *flags)[1])
        assert trtviz(*shlex.split(suggested))[0] == 0


def test_view_only_is_suggested_for_the_model_of_a_built_folder(
    trtviz, in_multiples, tmp_path, monkeypatch
):
    def refuse(*_):
        raise InputError("Pass --trust if you trust the file, or open it with --view-only.")

    assert trtviz("build", in_multiples, "-o", tmp_path)[0] == 0
    monkeypatch.setattr(Session, "run", refuse)
    said = trtviz("verify", tmp_path, "--reference", in_multiples)[1]
    [suggested] = re.findall(r"`trtviz (.*)`", said)
    assert trtviz(*shlex.split(suggested))[0] == 0


def test_a_reference_that_differs_is_not_left_to_bisect_which_refuses_it(trtviz):
    model, other = (export(function, torch.rand(4)) for function in (lambda x: x + 1, lambda x: -x))
    status, said = trtviz("verify", model, "--reference", other)
    assert status == 1 and "[reference]" in said and "bisect" not in said
    [suggested] = re.findall(r"`trtviz (compare .*)`", said)
    words = [{"REFERENCE": other, "MODEL": model}.get(word, word) for word in suggested.split()]
    assert "outputs DIFFER" in trtviz(*words)[1]


def test_a_bad_range_is_not_blamed_on_the_pass_that_reads_it(trtviz):
    path = export(lambda x: x[x > 0].sum(), torch.rand(4), dynamic=[{0: Dim("n", max=8)}])
    status, said = trtviz("report", path, "--shape-range", "*.0=2:99")
    assert status == 2 and "was exported for sizes" in said and "pass" not in said


COMMANDS = ["report", "show", "advise", "build", "verify", "bisect", "snippet", "export -o map.dot"]


@pytest.fixture
def never_lowered(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(OwnCompiler, "lower", lambda *_: pytest.fail("it was lowered"))
    (tmp_path / "text.pt").write_text("no tensors")
    (tmp_path / "set").mkdir()
    torch.save(image(64), tmp_path / "set/1.pt")
    torch.save(image(64).double(), tmp_path / "set/2.pt")


@pytest.mark.parametrize("flag", ["--inputs", "--calibration"])
@pytest.mark.parametrize("command", [*COMMANDS, "compare --with=--min-block-size=1"])
def test_bad_batches_are_refused_before_lowering(
    trtviz, in_multiples, never_lowered, command, flag
):
    name, *rest = command.split()
    for source, said in [
        ("absent.pt", "Cannot read the inputs absent.pt"),
        ("text.pt", "Cannot load the inputs text.pt"),
        ("set", "set/2.pt do not fit"),
        ("@random input.9=3", "no dynamic size 'input.9'"),
    ]:
        status, text = trtviz(name, in_multiples, *rest, flag, source)
        assert status == 2 and said in text


def test_compile_refuses_bad_batches_before_lowering(in_multiples, never_lowered):
    with pytest.raises(InputError, match="do not fit"):
        api.compile(in_multiples, Settings(calibration="set"))


def test_a_batch_that_passed_is_checked_again_once_it_changes(trtviz, in_multiples, tmp_path):
    for height, status in [(64, 0), (65, 2)]:
        torch.save(image(height), tmp_path / "batch.pt")
        assert trtviz("report", in_multiples, "--inputs", tmp_path / "batch.pt")[0] == status
