"""Sessions on graphs written by hand, and maps read back through Graphviz."""

from dataclasses import replace
from functools import cache
from itertools import pairwise
from xml.etree import ElementTree

import torch

from compiler.graph.lowered import LoweredModel, Reason, Stage, Verdict
from compiler.graph.origin import Origin
from compiler.graph.snapshot import Node, Ref, Snapshot, output_node, referenced
from compiler.graph.values import Value
from compiler.protocol.timings import LayerTime, Profile, Timing
from compiler.settings.options import Settings
from tests.support import export
from trtviz.session.session import Session

UNSUPPORTED = ("lgamma", "zeta")
SVG = "{http://www.w3.org/2000/svg}"


def tensor(*shape, dtype="float32"):
    return Value("tensor", dtype, shape)


def source(name, *shape, kind="input"):
    return Node(name, kind, kind, value=tensor(*shape))


def op(name, *inputs, value=None, module="", code="y = f(x)", exported=None):
    """The op is the name without its number. An input that is not a name is a plain argument."""
    args = tuple(Ref(item) if isinstance(item, str) else item for item in inputs)
    target, parts = f"aten.{name.rstrip('0123456789_')}.default", module.split(".")
    modules = tuple((".".join(parts[: at + 1]), "Layer") for at in range(len(parts)) if module)
    stack = f'File "model.py", line 7, in forward\n    {code}'
    origin = Origin((exported or name,), (target,), modules, stack)
    return Node(name, "op", target, args, (), referenced(args), value or tensor(2, 4), origin)


def graph(*nodes, name="exported"):
    return Snapshot(name, (*nodes, output_node([Ref(nodes[-1].name)])))


def chain(*ops):
    names = ["x", *(f"{kind}_{at}" for at, kind in enumerate(ops))]
    return graph(source("x", 2, 4), *(op(name, read) for read, name in pairwise(names)))


def stack_of(layers, middle="lgamma", width=lambda layer: 4):
    """Layers with a residual, which all read one mask."""
    nodes, last = [source("x", 2, 4), source("mask", 2, 4), op("exp", "x")], "exp"
    for at in range(layers):
        inside = {"module": f"layers.{at}", "value": tensor(2, width(at))}
        nodes += [
            op(f"mul_{at}", last, "mask", **inside),
            op(f"sin_{at}", f"mul_{at}", **inside),
            op(f"{middle}_{at}", f"sin_{at}", **inside),
            op(f"cos_{at}", f"{middle}_{at}", **inside),
            op(f"add_{at}", f"cos_{at}", last, **inside),
        ]
        last = f"add_{at}"
    return graph(*nodes, op("tanh", last))


def analysis_of(*snapshots, unsupported=UNSUPPORTED):
    def verdict(node):
        reason = Reason("no_converter", f"Nothing converts {node.op}.", f"Rewrite {node.short_op}.")
        return Verdict(reason if node.short_op in unsupported else None)

    verdicts = {node.name: verdict(node) for node in snapshots[-1].ops}
    return LoweredModel(tuple(Stage(s.name, s) for s in snapshots), verdicts, "TensorRT-RTX 1.6")


@cache
def any_model():
    return export(torch.sin, torch.ones(2))


class Written(Session):
    """A session whose lowering gives these snapshots. It fails if asked for the worker."""

    def __init__(self, *snapshots, **settings):
        super().__init__(any_model(), Settings(**settings), in_process=True)
        self.exported = replace(self.exported, snapshot=snapshots[0])
        self.written = analysis_of(*snapshots)

    def _lower(self, settings, progress):
        return self.written

    def run(self, job, *arguments, **keywords):
        raise AssertionError(f"{job} needs the worker")


def made_up_profile(session, **times):
    blocks = session.partition().block_of
    layers = [
        LayerTime(blocks[name].name, f"layer of {name}", time, (name,), "block.0", "model.py:7")
        for name, time in times.items()
    ]
    each = {block.name: Timing(0.25, 0.2, 0.3, 9) for block in blocks.values()}
    totals = Timing(8.0, 7.0, 9.0, 9), Timing(2.0, 1.0, 3.0, 9)
    flags = tuple(session.settings.flags())
    return Profile("Test GPU", "TensorRT-RTX 1.6", flags, *totals, False, each, tuple(layers))


class Picture:
    """What a viewer of an SVG sees."""

    def __init__(self, path):
        root = ElementTree.parse(path).getroot()
        self.size = tuple(int(root.get(side).removesuffix("pt")) for side in ("width", "height"))
        self.text = self._text(root)
        groups = list(root.iter(f"{SVG}g"))
        self.boxes, self.edges, self.clusters = (
            [self._text(group) for group in groups if group.get("class") == kind]
            for kind in ("node", "edge", "node title")
        )
        titles = (a.get("{http://www.w3.org/1999/xlink}title") for a in root.iter(f"{SVG}a"))
        self.tooltips = "\n".join(filter(None, titles))

    def box(self, title):
        (found,) = [text for text in self.boxes if text.splitlines()[0] == title]
        return found

    @staticmethod
    def _text(element):
        lines = (text.text or "" for text in element.iter(f"{SVG}text"))
        return "\n".join(line.replace("\xa0", " ").strip() for line in lines)
