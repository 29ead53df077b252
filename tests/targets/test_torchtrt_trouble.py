"""Failures inside Torch-TensorRT, and scripts for awkward models. One worker serves them all."""

import json
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.export import Dim

from compiler.base.errors import InputError
from compiler.device.gpus import gpu_problem
from compiler.graph.stopped import PassFailed
from compiler.targets.torch_program import load_with_torch
from compiler.targets.torchtrt.shared_writes import shared_write
from tests.pt2.archives import members, zipped
from tests.support import save
from tests.targets.test_torchtrt import ROOT, TORCHTRT, installed
from trtviz.cli.snippet import SNIPPET
from trtviz.session.session import Session
from trtviz.snippet import check_script, write_script
from trtviz.ways_past import search

pytestmark = installed
PLUGIN = """
from torch_tensorrt.dynamo.lowering.passes._aten_lowering_pass import _aten_lowering_pass

@_aten_lowering_pass
def no_tanh(module, settings):
    for node in module.graph.nodes:
        assert "tanh" not in node.name, "no tanh, please"
    return module

@_aten_lowering_pass
def forgets_its_result(module, settings):
    pass
"""
USERS_PASSES = ("no_tanh", "forgets_its_result")


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(1, 2, 8, 4))

    def forward(self, x, mode, *, step):
        self.cache[:, :, 3:4] = step
        mask = x > 0
        y = torch.where(mask, x, -x).tanh()
        return y + self.cache.sum() if mode == "sum" else y


def line(offset):
    return f"{__file__}:{Awkward.forward.__code__.co_firstlineno + offset}"


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    plugin = tmp_path_factory.mktemp("plugin") / "its_passes.py"
    plugin.write_text(PLUGIN)
    args, kwargs = (torch.randn(3, 4), "sum"), {"step": torch.ones(1, 2, 1, 4)}
    sizes = {"x": {0: Dim("rows", min=1, max=64)}, "mode": None, "step": None}
    path = save(torch.export.export(Awkward(), args, kwargs, dynamic_shapes=sizes))
    with Session(path, TORCHTRT.replace(imports=str(plugin), skip_passes=USERS_PASSES)) as session:
        yield session


def test_a_failure_in_its_autocast_keeps_the_stages_and_finds_the_line(session):
    with pytest.raises(PassFailed) as raised:
        session.lowering(session.settings.replace(precision="fp16"))
    failure, stages = raised.value.failure, raised.value.lowering.stages
    assert (failure.name, failure.node, failure.source) == ("rule_based_autocast", "gt", line(2))
    assert [stage.name for stage in stages][-2:] == ["remove_assert_nodes", "rule_based_autocast"]


def test_users_passes_of_its_own_are_searched_past_one_after_the_other(session, monkeypatch):
    wanted = session.settings
    monkeypatch.setattr(session, "settings", wanted.replace(skip_passes=()))
    stopped = session.lowering_so_far()
    assert stopped.failure[:4] == ("no_tanh", "tanh", line(3), "AssertionError: no tanh, please")
    first, second = search(session, stopped)
    assert first.outcome == "forgets_its_result fails: It gave NoneType, and not the graph module."
    assert (second.passed, second.settings) == (True, wanted)


def test_its_decompositions_cannot_be_skipped(session):
    with pytest.raises(InputError, match="cannot be skipped"):
        session.lowering(session.settings.replace(skip_passes="decompositions"))


def test_a_cache_is_state_or_its_loss_is_told(session):
    lowering = session.lowering()
    is_lost = any("drops the model's writes to cache" in text for text in lowering.warnings)
    is_kept = [name for name, _ in lowering.lowered.output.kwargs] == ["buf_cache"]
    assert (is_kept, is_lost) == (torch.__version__ >= "2.14", torch.__version__ < "2.14")


@pytest.fixture(scope="module")
def script(session):
    return write_script(session, session.settings.replace(shape_ranges="x.0=4:8:32"))


def test_the_dry_run_of_a_script_with_a_string_a_range_and_skipped_passes_agrees(session, script):
    assert "Input(min_shape=[4, 4], opt_shape=[8, 4], max_shape=[32, 4]," in script.text
    assert check_script(session, script).status == "agrees"
    assert SNIPPET.fullmatch(script.text.encode())


@pytest.mark.parametrize(
    ("old", "new", "status", "said"),
    [
        ("4, 8, 32)", "4, 9, 32)", "differs", "opt_shape of x is [9, 4], not [8, 4]"),
        ("ops=set()", "ops={'torch.ops.aten.tanh.default'}", "differs", "leaves tanh out"),
        ("None,  # mode", "'sum',", "fails", "Invalid input type"),
    ],
)
def test_the_dry_run_finds_a_wrong_script(session, script, old, new, status, said):
    wrong = script._replace(compiling=[text.replace(old, new) for text in script.compiling])
    check = check_script(session, wrong)
    assert check.status == status and said in check.message


@pytest.mark.slow
def test_that_script_runs_as_pasted_on_the_file_itself(session, script):
    code = script.text
    if gpu_problem():
        code = code.replace('"cuda"', '"cpu"').replace("    program,", "    program, dryrun=True,")
        code = "from compiler.targets.torchtrt.package import load_torchtrt as f; f()\n" + code
    code += "x = torch.ones(8, 4, device=device)\n"
    code += "print(compiled(x, 'sum', **kwargs)[0].flatten()[:1].tolist())"  # 2.14 gives a tuple
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == pytest.approx([8.7616], abs=1e-3)


class TwoNames(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [torch.zeros(4)]
        self.register_buffer("cache", self.layers[0], persistent=False)

    def forward(self, x):
        self.layers[0][:2].add_(x)
        return self.layers[0] * 2


def test_a_write_to_a_tensor_with_two_names_is_found():
    path = save(torch.export.export(TwoNames(), (torch.ones(2),)))
    found = shared_write(torch.export.load(path))
    assert found.node == "add_" and "cache" in found.cause
    plain = torch.export.export(Awkward(), (torch.ones(4), ""), {"step": torch.ones(1, 2, 1, 4)})
    assert shared_write(plain) is None


def test_a_pickled_weight_is_refused_as_such(tmp_path):
    contents = members(save(torch.export.export(nn.Linear(2, 2), (torch.ones(2),))))
    [index] = (name for name in contents if name.endswith("weights_config.json"))
    config = json.loads(contents[index])
    config["config"]["bias"]["use_pickle"] = True
    path = zipped(tmp_path / "pickled.pt2", contents | {index: json.dumps(config)})
    with Session(path) as opened, pytest.raises(InputError, match="unpickle the weight 'bias'"):
        load_with_torch(opened.archive, opened.exported, [], torch.device("cpu"), False)
