"""Making odd files by rewriting real exports."""

import io
import json
import zipfile

import torch
from torch import nn

from compiler.lowering.reference import reference_run
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel

GRAPH = "models/model.json"
WEIGHTS = "data/weights/model_weights_config.json"
INPUTS = "data/sample_inputs/model.pt"


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, x):
        return self.linear(x).relu() + torch.ones(3, device=x.device)


def members(path):
    """The content of each member, by its name without the root folder."""
    with zipfile.ZipFile(path) as archive:
        return {name.split("/", 1)[1]: archive.read(name) for name in archive.namelist()}


def zipped(path, contents, method=zipfile.ZIP_STORED, root="model/"):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in contents.items():
            archive.writestr(root + name, content)
    return path


def rewritten(source, path, change, member=GRAPH):
    """A copy in which ``change`` has altered one member's JSON in place."""
    contents = members(source)
    document = json.loads(contents[member])
    change(document)
    return zipped(path, contents | {member: json.dumps(document)})


def graph_of(document):
    return document["graph_module"]["graph"]


def saved(value):
    stream = io.BytesIO()
    torch.save(value, stream)
    return stream.getvalue()


def eager_run(path, **settings):
    """The results of the graph as our loader reads it, and the warnings on the way."""
    chosen = Settings(**settings)
    program = LoadedModel(path, chosen).exported_program(chosen)
    return reference_run(program).results, " ".join(program.warnings)
