"""Ops of the listed packages. A package of the test's own stands in for torchvision."""

import sys
import uuid

import pytest
import torch

import trtviz
from compiler.base.errors import InputError
from compiler.program import op_sources
from compiler.program.op_sources import Package
from compiler.program.trust import why_refused
from tests.pt2.archives import eager_run, graph_of, rewritten
from tests.support import export
from trtviz.session.session import Session

SOURCE = """
import torch

LIBRARIES = [torch.library.Library(name, "FRAGMENT") for name in (__name__, __name__ + "_files")]
for library in LIBRARIES:
    library.define("halve(Tensor x) -> Tensor")
    library.impl("halve", lambda x: x / 2, "CompositeExplicitAutograd")
"""
X = torch.arange(4.0)


@pytest.fixture
def name(tmp_path, monkeypatch):
    """Of a listed package that is not installed yet."""
    name = f"vision_{uuid.uuid4().hex[:8]}"
    monkeypatch.setattr(op_sources, "PACKAGES", (Package(f"pip-{name}", name, (f"{name}.",)),))
    monkeypatch.syspath_prepend(tmp_path)
    return name


def calling(tmp_path, *ops):
    def plant(document):
        for node, op in zip(graph_of(document)["nodes"], ops):
            node["target"] = f"torch.ops.{op}.default"

    return rewritten(export(lambda x: x.neg().abs(), X), tmp_path / "m.pt2", plant)


def test_a_listed_package_is_imported(name, tmp_path):
    (tmp_path / f"{name}.py").write_text(SOURCE)
    assert torch.equal(eager_run(calling(tmp_path, f"{name}.halve"))[0][0], X / 2)


def test_a_built_folder_imports_it_too(name, tmp_path):
    (tmp_path / f"{name}.py").write_text(SOURCE)
    with Session(export(lambda x: x.neg().abs(), X), in_process=True) as session:
        session.save(tmp_path / "built")
    manifest = tmp_path / "built/manifest.json"
    manifest.write_text(manifest.read_text().replace("aten.neg.", f"{name}.halve."))
    assert name not in sys.modules
    assert torch.equal(trtviz.load(tmp_path / "built")(X).cpu(), X / 2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "which is not installed. Run: pip install pip-{}$"),
        ("import absent_kernels", "cannot be imported .*absent_kernels.* a release of pip-{}"),
        ("", "does not register. Install the pip-{} that exported"),
    ],
)
def test_what_to_install_is_named(name, tmp_path, source, message):
    if source is not None:
        (tmp_path / f"{name}.py").write_text(source)
    with pytest.raises(InputError, match=message.format(name)):
        eager_run(calling(tmp_path, f"{name}.halve"))


def test_other_ops_that_the_import_registers_are_refused(name, tmp_path):
    (tmp_path / f"{name}.py").write_text(SOURCE)
    with pytest.raises(InputError, match=f"_files.halve.default, which came with pip-{name}"):
        eager_run(calling(tmp_path, f"{name}.halve", f"{name}_files.halve"))


def test_only_model_optimizers_ops_of_the_tensorrt_namespace_are_let_through(monkeypatch):
    monkeypatch.setattr("compiler.program.trust.resolve", lambda name: name)
    assert why_refused("tensorrt.quantize_op.default") == ""
    assert "native code" in why_refused("tensorrt.execute_engine.default")
    assert why_refused("image.write_file.default") == "writes files"


def test_torchvision_itself_in_a_fresh_worker():
    nms = pytest.importorskip("torchvision.ops").nms
    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [6, 6, 9, 9]])
    with Session(
        export(lambda *given: nms(*given, 0.5), boxes, X[1:]), in_process=False
    ) as session:
        assert session.verify().passed
