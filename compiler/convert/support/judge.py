"""Converts each distinct node into a scratch network, to learn whether it is supported."""

import operator
from collections.abc import Hashable, Mapping
from typing import Any

from torch import fx

from compiler.base.errors import first_line
from compiler.convert.attention_cost import why_slower_in_engine
from compiler.convert.driver import trial
from compiler.convert.extra_work import Budget
from compiler.convert.families.recurrent import steps_of
from compiler.convert.registry import Decline, converter_for
from compiler.convert.support.batch_axis import touches_batch_axis
from compiler.convert.support.exact_sizes import inexact_sizes
from compiler.convert.support.holders import UNKNOWN_TRIPS, verdict_of_holder
from compiler.convert.tensor import MAX_RANK
from compiler.device.dtypes import TRT_DTYPES
from compiler.device.library import Library
from compiler.graph.bodies import is_control_flow
from compiler.graph.expressions import is_data_dependent
from compiler.graph.lowered import Reason, Verdict
from compiler.graph.snapshot import Argument, Node, Ref, Snapshot
from compiler.graph.values import Value
from compiler.program.bodies import open_bodies
from compiler.program.fakes import dtype_name
from compiler.program.ops import arguments, has_effects, may_alias, mutates
from compiler.program.private_cuda import ATTENTION
from compiler.program.program import Program, weight_of
from compiler.program.weights import WeightsMissing
from compiler.protocol.events import ConverterStarted
from compiler.protocol.progress import Progress, Step
from compiler.protocol.results import ConverterCrash

DTYPES = frozenset(map(dtype_name, TRT_DTYPES)) | {""}
WRITE_ONE = "Rewrite it with supported ops, or write a converter: `trtviz scaffold` starts one."
TRYING = "Trying the converters"
LEAST_LIMIT = 15.0
"""The first converter also starts TensorRT, which a short ``build_timeout`` would not allow."""
COPYING_ALIASES = ("to", "type_as", "dropout")
"""They may alias by their schemas, but where lowering has left them, they do work."""
VIEW_COPIES = ("view_copy", "expand_copy", "permute_copy", "slice_copy", "select_copy")


def judge(
    program: Program,
    snapshot: Snapshot,
    library: Library | None,
    progress: Progress,
    fatal: Mapping[str, ConverterCrash],
) -> dict[str, Verdict]:
    """A verdict on each op. With no library, a node is supported if it has a converter."""
    verdicts = _Judge(program, len(snapshot.ops), library, progress, fatal).graph(program, snapshot)
    progress(Step(TRYING, len(snapshot.ops), len(snapshot.ops)))
    return verdicts


class _Judge:
    def __init__(
        self,
        top: Program,
        total: int,
        library: Library | None,
        progress: Progress,
        fatal: Mapping[str, ConverterCrash],
    ) -> None:
        self.top, self.library, self.progress, self.fatal = top, library, progress, fatal
        self._step = Step(TRYING, 0, total, limit=max(top.settings.build_timeout, LEAST_LIMIT))
        self._budget = Budget.of(top)
        self._known: dict[Hashable, Verdict] = {}

    def graph(self, program: Program, snapshot: Snapshot) -> dict[str, Verdict]:
        verdicts, nodes = {}, program.by_name()
        for index, record in enumerate(snapshot.ops):
            node = nodes[record.name]
            key = _signature(node, record, snapshot, nodes)
            if key not in self._known:
                if program is self.top:
                    self._step = self._step._replace(done=index)
                self._known[key] = self._node(node, record, snapshot)
            verdicts[record.name] = self._known[key]
            if program is self.top and node.target is ATTENTION:  # it depends on other nodes too
                slower = why_slower_in_engine(arguments(node), self._budget)
                verdicts[record.name] = self._known[key]._replace(slower_in_engine=slower)
        for name, reason in inexact_sizes(snapshot).items():
            verdicts[name] = verdicts[name]._replace(reason=verdicts[name].reason or reason)
        return verdicts

    def _node(self, node: fx.Node, record: Node, snapshot: Snapshot) -> Verdict:
        """A branch or a loop is tried as a whole only if each node in it converts."""
        if is_control_flow(record):
            bodies = open_bodies(node)
            judged = [(body.snapshot, self.graph(body, body.snapshot)) for body in bodies]
            plain = verdict_of_holder(record, snapshot, judged)
        else:
            plain = Verdict(None, _computes(node, record), touches_batch_axis(node))
            plain = plain._replace(has_effects=has_effects(node))
        if plain.reason:
            return plain
        self.progress(self._step._replace(event=ConverterStarted(record.name)))
        crash = self.fatal.get(record.name)
        return _verdict(node, record, snapshot, plain, self.library, crash, self._budget)


def _signature(
    node: fx.Node, record: Node, snapshot: Snapshot, nodes: dict[str, fx.Node]
) -> Hashable:
    """All that a converter can base its decision on. Repeated layers are tried once."""

    def describe(argument: Argument) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(describe, argument))
        if not isinstance(argument, Ref):
            return type(argument), argument
        value = snapshot[argument.name].value
        if not (weight := weight_of(nodes[argument.name])):
            return value.without_strides
        # Indices and masks can decide the matter; of floats, only a lone number ever does.
        decides = weight.shape.numel() == 1 or not weight.dtype.is_floating_point
        return value.type, id(weight) if decides else None

    used = frozenset(user.args[1] for user in node.users) if record.value.kind == "tuple" else None
    call = record.op, describe(record.args), describe(record.kwargs)
    return call, record.value.without_strides, used


def _verdict(
    node: fx.Node,
    record: Node,
    snapshot: Snapshot,
    plain: Verdict,
    library: Library | None,
    crash: ConverterCrash | None,
    budget: Budget,
) -> Verdict:
    if node.target is operator.getitem:
        return plain  # it follows its producer
    values = [record.value, *(snapshot[name].value for name in record.inputs)]
    if reason := _missing(node, record) or _unfit(values):
        return plain._replace(reason=reason)
    if crash:
        return _failed(plain, f"The converter for {record.op} cost a worker. {crash.message}")
    try:
        if library:
            trial(library, node, budget)
    except WeightsMissing:
        pass  # the converter got as far as reading a weight, and there is no more to learn
    except Decline as decline:
        message = f"{record.op} is declined: {str(decline).rstrip('.')}."
        code = "shape" if decline.shape else "declined"
        return plain._replace(reason=Reason(code, message, decline.remedy or WRITE_ONE))  # type: ignore[arg-type]
    except Exception as error:
        return _failed(plain, f"The converter for {record.op} raised {first_line(error)}")
    return plain


def unfit_reason(record: Node, snapshot: Snapshot) -> Reason | None:
    """Why no converter could take the node."""
    return _unfit([record.value, *(snapshot[name].value for name in record.inputs)])


def _failed(plain: Verdict, message: str) -> Verdict:
    reason = Reason("declined", message, "Mend the converter; if it is trtviz's own, report it.")
    return plain._replace(reason=reason, converter_failed=True)


def _computes(node: fx.Node, record: Node) -> int:
    if not isinstance(steps := steps_of(node), int):
        return UNKNOWN_TRIPS
    if steps:
        return steps
    if record.value.kind not in ("tensor", "tuple") or record.is_inserted_cast:
        return 0
    aliases = may_alias(node.target) and not mutates(node.target)
    is_view = aliases and record.short_op not in COPYING_ALIASES
    return 0 if is_view or record.short_op in VIEW_COPIES else 1


def _missing(node: fx.Node, record: Node) -> Reason | None:
    if record.bodies and not is_control_flow(record):
        message = f"{record.op} holds a graph that could not be joined to the model's."
        return Reason("no_converter", message, "Write what it does with plain tensor ops.")
    if mutates(node.target) or converter_for(record.op) is None:
        return Reason("no_converter", f"Nothing converts {record.op}.", WRITE_ONE)
    return None


def _unfit(values: list[Value]) -> Reason | None:
    for part in (part for value in values for part in value.parts()):
        if part.dtype not in DTYPES:
            remedy = "Cast to float32 or int64 before this node, if the model can bear it."
            return Reason("dtype", f"It reads or gives {part.dtype}, which TensorRT lacks.", remedy)
        if len(part.shape) > MAX_RANK:
            message = f"{part} has rank {len(part.shape)}; TensorRT stops at {MAX_RANK}."
            return Reason("shape", message, "Merge neighbouring axes before this node.")
        if any(map(is_data_dependent, part.expressions())):
            message = f"{part} depends on tensor data, so no engine can be built for its size."
            return Reason("shape", message, "Pad to a fixed size, or mask instead of selecting.")
    return None
