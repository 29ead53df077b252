"""The model of the stored folders. Run as a module, it writes them in today's format."""

import copy
import json
import sys
from pathlib import Path

import torch

import trtviz

FOLDERS = {
    "without_engines": {"min_block_size": 99},
    "with_engines": {"min_block_size": 4, "exclude_ops": ["sum", "topk"]},
}
BATCHES = (4, 2, 8)


class Sample(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)
        self.register_buffer("table", torch.arange(4, dtype=torch.bfloat16))
        self.register_buffer("total", torch.ones(4))

    def forward(self, x, extras, *, scale):
        assert x.shape[0] % 2 == 0
        y = (self.linear(x).relu() + extras["shifts"][0]) * scale
        y = torch.cond(extras["flag"], torch.sin, torch.cos, (y,))
        self.total.add_(y.sum(0))
        wide = y.to(torch.float64).clamp(-float("inf"), 0.5).lgamma()
        return {"wide": wide, "more": (self.total * self.table, y.topk(2).values)}


def call_of(batch):
    x = torch.linspace(-1, 2, batch * 4).reshape(batch, 4)
    extras = {"shifts": [torch.tensor([0.4, 0.5, 0.6, 0.7])], "flag": torch.tensor(batch > 2)}
    return (x, extras), {"scale": torch.tensor(0.25)}


def results_of(module):
    """Of several calls in a row, since each changes the state."""
    results = []
    for args, kwargs in map(call_of, BATCHES):
        result = module(*args, **kwargs)
        results.append([tensor.tolist() for tensor in (result["wide"], *result["more"])])
    return results


def described(graph):
    """Every field of every node, read by name."""
    return [
        {
            "head": f"{node.name} {node.kind} {node.call} {node.inputs} {node.note}",
            "arguments": [type(argument).__name__ for argument in node.args],
            "value": f"{node.value} {[part.strides for part in node.value.parts()]}",
            "origin": f"{node.origin.nodes} {node.origin.ops} {node.origin.made_by}",
            "place": f"{node.origin.modules} {node.origin.stack}",
            "bodies": [described(body) for body in node.bodies],
        }
        for node in graph.nodes
    ]


def write_folders(target, graph_of):
    """``graph_of`` reads a folder's graph back, with the code that wrote it."""
    torch.manual_seed(0)
    model = Sample().eval()
    sizes = {
        "x": {0: torch.export.Dim.DYNAMIC(max=16)},
        "extras": {"shifts": [None], "flag": None},
        "scale": None,
    }
    program = torch.export.export(model, *call_of(4), dynamic_shapes=sizes)
    for module in program.graph_module.modules():
        for node in module.graph.nodes if hasattr(module, "graph") else ():
            node.meta.pop("stack_trace", None)  # it names folders of this machine
    expected = {"results": results_of(copy.deepcopy(model))}
    for name, options in FOLDERS.items():
        with trtviz.open(program, trtviz.Settings(**options), in_process=True) as session:
            session.save(target / name)
        expected[name] = described(graph_of(target / name))
    (target / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    from compiler.runtime.manifest import read_manifest

    write_folders(Path(sys.argv[1]), lambda folder: read_manifest(folder).graph)
