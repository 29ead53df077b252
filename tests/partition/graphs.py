"""Random graphs, as analyses for our partitioners and as fx modules for torch's."""

import torch
from hypothesis import strategies as st
from torch import fx

from compiler.graph.lowered import LoweredModel, Reason, Stage, Verdict
from compiler.graph.snapshot import Node, Ref, Snapshot, output_node, referenced
from compiler.graph.values import Value

TENSOR = Value("tensor", "float32", (2,))
REFUSED = Reason("no_converter", "Nothing converts it.", "")


@st.composite
def wirings(draw, largest=24):
    """For each node, its two sources (0 is the input) and whether it is supported."""
    count = draw(st.integers(1, largest))
    sources = [
        st.integers(max(0, n - draw(st.sampled_from([1, 3, largest]))), n) for n in range(count)
    ]
    supported = st.sampled_from([True, True, False])
    return [(draw(source), draw(source), draw(supported)) for source in sources]


def leaves_of(wiring):
    read = {source for first, second, _ in wiring for source in (first, second)}
    return [number for number in range(1, len(wiring) + 1) if number not in read]


def analysis_of(wiring):
    nodes, verdicts = [Node("n0", "input", "input", value=TENSOR)], {}
    for number, (first, second, supported) in enumerate(wiring, 1):
        args = (Ref(f"n{first}"), Ref(f"n{second}"))
        op = "aten.sub.Tensor" if supported else "aten.hypot.default"
        nodes.append(Node(f"n{number}", "op", op, args, (), referenced(args), TENSOR))
        verdicts[f"n{number}"] = Verdict(None if supported else REFUSED)
    nodes.append(output_node(Ref(f"n{number}") for number in leaves_of(wiring)))
    return LoweredModel((Stage("exported", Snapshot("exported", tuple(nodes))),), verdicts, "test")


def compute(wiring, x):
    values = [x]
    for first, second, supported in wiring:
        values.append((torch.sub if supported else torch.hypot)(values[first], values[second]))
    return tuple(values[number] for number in leaves_of(wiring))


def module_of(wiring):
    graph = fx.Graph()
    x = fx.Proxy(graph.placeholder("x"), fx.proxy.GraphAppendingTracer(graph))
    graph.output(tuple(proxy.node for proxy in compute(wiring, x)))
    return fx.GraphModule(torch.nn.Module(), graph)
