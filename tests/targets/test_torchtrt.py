"""``--target torch-tensorrt``. Importing it patches torch, so it stays in other processes."""

import importlib.metadata
import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from compiler.base.errors import InputError
from compiler.device.gpus import gpu_problem
from compiler.settings.options import Settings
from compiler.targets.torch_program import _Cleaner
from compiler.targets.torchtrt import package
from tests.support import export, save
from tests.tui.driving import in_loop, opened
from tools.cases import export_case
from trtviz.session.session import Session
from trtviz.snippet import check_script, torch_tensorrt_call, write_script

installed = pytest.mark.skipif(
    importlib.util.find_spec("torch_tensorrt") is None, reason="needs Torch-TensorRT"
)
TORCHTRT = Settings(target="torch-tensorrt", min_block_size=1)
ROOT = Path(__file__).parents[2]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 4), nn.LayerNorm(4)

    def forward(self, x):
        y = torch.lgamma(self.norm(self.linear(x)).exp() + 1).relu()
        return (y.pow(2) + 1).relu(), nn.functional.max_pool1d(y, 2, dilation=2)


@pytest.fixture(scope="module")
def session():
    with Session(export(Net(), torch.randn(2, 4)), TORCHTRT) as session:
        yield session


@installed
def test_its_passes_are_the_stages_and_its_registry_gives_the_reasons(session):
    names = [stage.name for stage in session.lowering().stages]
    assert names.index("decompositions") < names.index("constant_fold")
    result = session.partition()
    by_op = {result.snapshot[name].short_op: reason for name, reason in result.reasons.items()}
    assert by_op["lgamma"].code == "no_converter"
    assert by_op["max_pool2d"].code == "declined"
    assert "max_pool_param_validator" in by_op["max_pool2d"].message
    origin = result.snapshot["native_layer_norm"].origin
    assert (origin.nodes, origin.module) == (("layer_norm",), "norm")
    assert origin.source.file == __file__


@installed
def test_a_change_partitions_again_without_lowering(session):
    steps = []
    session.partition(TORCHTRT.replace(partitioner="global"))
    result = session.partition(
        TORCHTRT.replace(exclude_ops="layer_norm", min_block_size=3), steps.append
    )
    assert [step.text for step in steps] == ["Running Torch-TensorRT's adjacency partitioner"]
    assert result.reasons["native_layer_norm"].code == "excluded"
    assert result.reasons["linear"].code == "small_block"


@installed
def test_one_node_can_be_tried_though_it_has_no_such_setting(session):
    result = session.partition(TORCHTRT.replace(exclude_nodes="relu"))
    assert ("relu" in result.reasons, "relu_1" in result.reasons) == (True, False)
    assert "exclude aten.relu.default, which takes 2 nodes" in result.warnings[0]


@installed
def test_its_autocast_keeps_a_listed_op_in_fp32(session):
    lowered = session.lowering(TORCHTRT.replace(precision="fp16", fp32_ops="pow")).lowered
    dtypes = {node.short_op: node.value.dtype for node in lowered.ops}
    assert (dtypes["pow"], dtypes["linear"]) == ("float32", "float16")


@installed
@pytest.mark.parametrize("target", ["trtviz", "torch-tensorrt"])
def test_one_node_is_kept_in_fp32_and_not_all_of_its_op(session, target):
    settings = TORCHTRT.replace(target=target, precision="fp16", fp32_nodes="add_1")
    script = write_script(session, settings)
    lowered = session.lowering(script.settings).lowered
    assert (lowered["add"].value.dtype, lowered["add_1"].value.dtype) == ("float16", "float32")
    assert "autocast_excluded_nodes={'^add_1$'}" in script.text
    assert check_script(session, script).status == "agrees"


@installed
def test_the_same_engines_as_its_dry_run():
    models = [
        save(export_case(name)) for name in ("fragmented", "dilated_deconv", "symint_boundary")
    ]
    command = [sys.executable, "-m", "tools.torchtrt_parity", *models]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "{'same': 24}" in done.stdout


@installed
@pytest.mark.skipif(not gpu_problem(), reason="this machine has a GPU")
@pytest.mark.parametrize("action", [Session.build, Session.verify])
def test_without_a_gpu_it_says_that_it_needs_one(session, action):
    with pytest.raises(InputError, match="needs a GPU"):
        action(session)


@installed
@pytest.mark.skipif(not gpu_problem(), reason="this machine has a GPU")
@in_loop
async def test_without_a_gpu_the_tui_offers_no_emulator_and_no_second_try():
    with Session(export(Net(), torch.randn(2, 4)), TORCHTRT) as session:
        async with opened(session) as user:
            assert user.text.splitlines()[0].rstrip().endswith("no GPU")
            for key in "bv":
                await user.press(key)
                assert "needs a GPU" in user.bar.text and user.bar.text.endswith(gpu_problem())


@installed
@pytest.mark.parametrize("target", ["trtviz", "torch-tensorrt"])
def test_the_snippet_spells_ops_as_it_lowers_them(session, target):
    settings = TORCHTRT.replace(target=target, exclude_ops="layer_norm", exclude_nodes="relu")
    code = torch_tensorrt_call(session, settings)
    assert "{'torch.ops.aten.native_layer_norm.default', 'torch.ops.aten.relu.default'}" in code
    assert code.startswith("# Torch-TensorRT cannot keep single nodes")


@installed
def test_the_snippet_runs(session):
    settings = TORCHTRT.replace(exclude_ops="layer_norm", precision="fp16", fp32_ops="pow")
    code = torch_tensorrt_call(session, settings)
    if gpu_problem():
        code = code.replace('"cuda"', '"cpu"').replace("    program,", "    program, dryrun=True,")
        loading = "from compiler.targets.torchtrt.package import load_torchtrt; load_torchtrt()\n"
        code = loading + code
    code += "print(__import__('json').dumps([name for name, _ in compiled.named_children()]))"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    blocks = [block.name for block in session.partition(settings).blocks]
    assert json.loads(done.stdout.splitlines()[-1]) == blocks


@installed
@pytest.mark.gpu
def test_on_a_gpu_its_engines_build_verify_and_profile(session):
    from trtviz.profiling import profile

    assert all(result.bytes and not result.fault for result in session.build())
    assert session.verify().passed
    assert profile(session).layers


@installed
@pytest.mark.gpu
def test_on_a_gpu_bisect_finds_a_wrong_converter_of_its_own(tmp_path):
    from trtviz.bisection import bisect

    plugin = tmp_path / "wrong_exp.py"
    plugin.write_text(
        "import torch\n"
        "from torch_tensorrt.dynamo.conversion import ConverterPriority, impl\n"
        "from torch_tensorrt.dynamo.conversion import dynamo_tensorrt_converter\n"
        "@dynamo_tensorrt_converter(torch.ops.aten.exp.default, priority=ConverterPriority.HIGH)\n"
        "def wrong(ctx, target, args, kwargs, name):\n"
        "    return impl.unary.cosh(ctx, target, None, name, args[0])\n"
    )
    with Session(export(Net(), torch.randn(2, 4)), TORCHTRT.replace(imports=str(plugin))) as opened:
        found = bisect(opened)
    assert ([culprit.name for culprit in found.culprits], found.fix_verified) == (["exp"], True)


@pytest.mark.parametrize(
    ("found", "said"), [(None, "is not installed"), ("2.9.0", "2.9.0 does not fit")]
)
def test_a_missing_or_unfitting_release_names_the_right_one(monkeypatch, found, said):
    distribution = type("Distribution", (), {"version": found})
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: found)
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [distribution])
    release = ".".join(torch.__version__.split(".")[:2])
    with pytest.raises(InputError, match=rf"{said}.*torch-tensorrt-rtx=={release}"):
        package._check_release()


def test_a_release_that_another_hides_is_not_held_against_it(monkeypatch):
    found = [type("Distribution", (), {"version": v}) for v in (torch.__version__, "2.9.0")]
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name)
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: found)
    package._check_release()
    found.reverse()
    with pytest.raises(InputError, match="does not fit"):
        package._check_release()


@pytest.mark.parametrize(
    "data",
    [
        {"expr_str": "Symbol('s0', positive=print(1))"},
        {"expr_str": "Integer(1).func"},
        {"range_constraints": {"print(1)": {}}},
        {"name": "x=print(1)"},
        {"parameter_name": 'w") or print(1) or ("'},
        {"constant_input": {"name": "mode", "value": {"as_string": "' or print(1) or '"}}},
    ],
)
def test_text_that_torchs_loader_would_run_needs_trust(data):
    with pytest.raises(InputError, match="--trust"):
        _Cleaner(torch.device("cpu"), False, "Torch-TensorRT")(data)
    assert _Cleaner(torch.device("cpu"), True, "Torch-TensorRT")(data) == data
