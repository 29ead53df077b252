"""An ``ExportedProgram`` for other compilers, from a cleaned copy of the archive.

Only ``torch.export.load`` makes one, and it evaluates size expressions and guards, generates Python
from names, and unpickles. So the copy has no guards, flat inputs and outputs, the inputs that our
own loader read, and this machine's device; and every name and expression in it is checked.
"""

import io
import json
import re
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from compiler.base.errors import InputError, first_line
from compiler.graph.expressions import FUNCTIONS, INFIX, SYMBOL
from compiler.pt2.archive import Archive
from compiler.pt2.exported import Exported
from compiler.pt2.joined_archive import require_a_graph
from compiler.pt2.memory_archive import MemoryArchive

WORDS = {
    *FUNCTIONS,
    *INFIX,
    *("Symbol", "Integer", "Float", "True", "False", "true", "false", "precision"),
    *("integer", "positive", "nonnegative", "real", "Not", "Piecewise", "ExprCondPair"),
}
WORD = re.compile(r"(?<![\d.])[^\W\d]\w*")
EXPRESSION = re.compile(r"(?:[A-Za-z0-9_ (),='+*/<>-]|\.\d)*")
QUOTABLE = re.compile(r"[^'\"\\\x00-\x1f{}]*")
KEPT_METADATA = ("stack_trace", "nn_module_stack", "torch_fn")
COPIED = ("archive_format", "archive_version", ".data/version", "byteorder")
WAYS_ON = {"Torch-TensorRT": "Use --target trtviz", "torch.compile": "Leave out --torch-compile"}
LEAF: dict[str, Any] = {"type": None, "context": None, "children_spec": []}


def load_with_torch(
    archive: Archive,
    exported: Exported,
    inputs: Sequence[Any],
    device: torch.device,
    trust: bool,
    user: str = "Torch-TensorRT",
) -> Any:
    """``user`` is what needs it, for the refusals."""
    require_a_graph(archive, f"give to {user}")
    clean = _Cleaner(device, trust, user)
    if not exported.has_weights:
        raise InputError(
            f"{user} needs real weights, and this model was exported on the meta device."
        )
    with tempfile.TemporaryDirectory(prefix="trtviz-") as folder:
        path = io.BytesIO() if isinstance(archive, MemoryArchive) else Path(folder) / "model.pt2"
        with zipfile.ZipFile(path, "w") as copy:
            for name, content in _members(archive, exported, inputs, clean):
                copy.writestr(f"model/{name}", content)
        if isinstance(path, io.BytesIO):
            path.seek(0)
        try:
            return torch.export.load(path)
        except Exception as error:
            raise InputError(
                f"torch {torch.__version__} cannot load {archive.path} ({first_line(error)}), so "
                f"{user} cannot compile it. Export it again with this torch."
            ) from error


def _members(
    archive: Archive, exported: Exported, inputs: Sequence[Any], clean: "_Cleaner"
) -> Iterator[tuple[str, bytes | str]]:
    yield from ((name, archive.read(name)) for name in COPIED if archive.member(name))
    document = archive.read_json(f"models/{archive.program}.json")
    _flatten(document, exported)
    yield "models/model.json", json.dumps(clean(document))
    for folder in ("weights", "constants"):
        index = f"data/{folder}/{archive.program}_{folder}_config.json"
        entries = archive.read_json(index)["config"] if archive.member(index) else {}
        for path, entry in entries.items():
            clean.check(path, QUOTABLE.fullmatch(path))
            if entry["use_pickle"] and not clean.trust:
                raise InputError(
                    f"{clean.user} needs torch.export.load, which would unpickle the weight "
                    f"{path[:60]!r}, and that can run any code. {clean.way_on}"
                )
        yield f"data/{folder}/model_{folder}_config.json", json.dumps({"config": clean(entries)})
        for name in {entry["path_name"] for entry in entries.values()}:
            yield f"data/{folder}/{name}", archive.read(f"data/{folder}/{name}")
    for text in (value for value in inputs if isinstance(value, str)):  # guards quote them by hand
        clean.check(text, QUOTABLE.fullmatch(text))
    saved = io.BytesIO()
    torch.save((tuple(inputs), {}), saved)
    yield "data/sample_inputs/model.pt", saved.getvalue()


def _flatten(document: Any, exported: Exported) -> None:
    def sequence(children: list[Any]) -> dict[str, Any]:
        return {"type": "builtins.tuple", "context": "null", "children_spec": children}

    names = [node.name for node in exported.snapshot.nodes if node.kind == "input"]
    no_keywords = {"type": "builtins.dict", "context": "[]", "children_spec": []}
    signature = {
        "inputs": [],
        "outputs": [],
        "in_spec": json.dumps([1, sequence([sequence([LEAF] * len(names)), no_keywords])]),
        "out_spec": json.dumps([1, sequence([LEAF] * len(exported.snapshot.output.args))]),
        "forward_arg_names": names,
    }
    document["guards_code"] = []
    calls = [{"fqn": "", "signature": signature}]
    document["graph_module"].update(
        module_call_graph=calls, metadata={}, treespec_namedtuple_fields={}
    )


class _Cleaner:
    def __init__(self, device: torch.device, trust: bool, user: str) -> None:
        self.user, self.way_on = user, f"{WAYS_ON[user]}, or pass --trust if you trust the file."
        self.device, self.trust = {"type": device.type, "index": device.index}, trust

    def __call__(self, data: Any, key: str = "") -> Any:
        if isinstance(data, list):
            return [self(item, key) for item in data]
        if not isinstance(data, dict):
            if isinstance(data, str):
                self.check(data, _is_plain(key, data))
            return data
        if key in ("device", "as_device") and "type" in data:
            return self.device
        if key == "constant_input":
            text = str(data["value"].get("as_string", ""))
            self.check(text, QUOTABLE.fullmatch(text))
        if key == "metadata":
            return {name: data[name] for name in KEPT_METADATA if name in data}
        for name in data:
            self.check(
                name,
                _is_expression(name) if key == "range_constraints" else QUOTABLE.fullmatch(name),
            )
        return {name: self(item, name) for name, item in data.items()}

    def check(self, text: str, is_safe: object) -> None:
        if not (is_safe or self.trust):
            raise InputError(
                f"{self.user} needs torch.export.load, which could run {text[:60]!r} in this "
                f"file as code. {self.way_on}"
            )


def _is_plain(key: str, text: str) -> object:
    if key == "expr_str":
        return _is_expression(text)
    if key in ("name", "as_name", "forward_arg_names", "user_input_name"):
        return text.isidentifier() or not text
    if key in ("target", "as_operator", "path_name"):
        return re.fullmatch(r"\w+(\.\w+)*", text)
    # The specs are our own, and other strings reach generated source only through repr.
    return key in ("in_spec", "out_spec", "as_string", "as_strings") or QUOTABLE.fullmatch(text)


def _is_expression(text: str) -> bool:
    known = all(word in WORDS or SYMBOL.fullmatch(word) for word in WORD.findall(text))
    return known and bool(EXPRESSION.fullmatch(text))
