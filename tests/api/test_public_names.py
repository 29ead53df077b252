"""What ``trtviz`` exports is complete, and costs nothing until it is used."""

import ast
import inspect
import subprocess
import sys
import typing
from functools import cached_property
from pathlib import Path

import pytest
import torch

import trtviz

SESSION_MEMBERS = (
    *("exported", "stages", "stage_names", "snapshot", "partition", "build", "verify", "save"),
    *("cancel", "symbols", "ranges", "lowering", "network", "engine"),
)
PUBLIC = {name: getattr(trtviz, name) for name in trtviz.__all__}


def evaluated(annotation, owner):
    """A name that a module imports only for type checkers is looked up among the public ones."""

    def holder(): ...

    holder.__annotations__ = {"it": annotation}
    return typing.get_type_hints(holder, PUBLIC | vars(inspect.getmodule(owner)))["it"]


def returned(member):
    if isinstance(member, property | cached_property):
        member = member.fget if isinstance(member, property) else member.func
    return evaluated(member.__annotations__["return"], member)


def parts_of(kind):
    """The types of a class's fields, and what its properties and methods return."""
    if kind is trtviz.Session:
        return [returned(vars(kind)[name]) for name in SESSION_MEMBERS]
    fields = inspect.get_annotations(kind)
    parts = [evaluated(hint, kind) for name, hint in fields.items() if not name.startswith("_")]
    for name, member in vars(kind).items():
        is_code = inspect.isfunction(member) or isinstance(member, property | cached_property)
        if is_code and not name.startswith("_"):
            parts.append(returned(member))
    return parts


def is_ours(kind):
    return inspect.isclass(kind) and kind.__module__.startswith(("compiler.", "trtviz."))


def reachable_types():
    helpers = [
        getattr(module, name)
        for module in (trtviz.shaping, trtviz.numerics)
        for name in module.__all__
    ]
    pending = [returned(each) for each in (*PUBLIC.values(), *helpers) if inspect.isfunction(each)]
    pending += filter(is_ours, PUBLIC.values())
    found = set()
    while pending:
        kind = pending.pop()
        pending += kind if isinstance(kind, list) else typing.get_args(kind)
        if is_ours(kind) and kind not in found:
            found.add(kind)
            pending += parts_of(kind)
    return found


def run_python(code, *arguments):
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)


def test_every_type_that_is_returned_is_exported():
    found = reachable_types()
    assert {trtviz.Comparison, trtviz.Reason, trtviz.Origin, trtviz.Timing} <= found
    missing = [kind for kind in found if PUBLIC.get(kind.__name__) is not kind]
    assert not missing


def test_type_checkers_see_the_same_names():
    tree = ast.parse(Path(trtviz.__file__).read_text())
    (guarded,) = (statement for statement in tree.body if isinstance(statement, ast.If))
    names = {alias.name for line in guarded.body for alias in line.names}
    assert names == set(trtviz.__all__) - {"__version__"}
    assert names <= set(dir(trtviz))


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Sesion'"):
        _ = trtviz.Sesion


def test_importing_is_lazy_and_results_need_no_torch():
    run_python(
        "import sys, trtviz; assert 'compiler' not in sys.modules;"
        "from trtviz import Session, Partition, Verification, Bisection, Profile, Step, Node;"
        "assert 'torch' not in sys.modules"
    )


def test_loading_imports_no_pass_and_no_converter(tmp_path):
    program = torch.export.export(torch.nn.Softplus(), (torch.zeros(3),))
    with trtviz.open(program, trtviz.Settings(exclude_ops="softplus"), in_process=True) as session:
        session.save(tmp_path / "built")
    run_python(
        "import sys, torch, trtviz; module = trtviz.load(sys.argv[1]);"
        "x = torch.ones(3, device='cuda' if torch.cuda.is_available() else 'cpu');"
        "torch.testing.assert_close(module(x).cpu(), torch.nn.Softplus()(x).cpu());"
        "unwanted = ('compiler.lowering', 'compiler.convert');"
        "found = [name for name in sys.modules if name.startswith(unwanted)];"
        "assert not found, found",
        tmp_path / "built",
    )


def test_loading_imports_nothing_of_sessions():
    script = "import sys, trtviz; trtviz.load; assert 'trtviz.session.session' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
