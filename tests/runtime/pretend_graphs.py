"""CUDA graphs for a machine with no GPU: a recording changes nothing, and keeps its addresses."""

from contextlib import nullcontext
from threading import RLock
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from compiler.program.ops import Engine, mutates
from compiler.runtime import replay
from compiler.runtime.gpu import GpuEngine
from compiler.worker import assemble
from compiler.worker.engines import emulated_engine


class Undoing(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.before = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if mutates(op) and isinstance(args[0], torch.Tensor) and 0 not in args[0].stride():
            self.before.append((args[0].detach(), args[0].clone()))
        return op(*args, **(kwargs or {}))


def record(work, stream, beside):
    with Undoing() as undoing:
        results = work()
    for tensor, before in reversed(undoing.before):
        tensor.copy_(before)

    def again():
        for result, value in zip(results, work()):
            if isinstance(result, torch.Tensor):
                result.copy_(value)

    return SimpleNamespace(replay=again), results


class PretendEngine(GpuEngine):
    may_be_recorded = is_capturable = True

    def __init__(self, spec):
        Engine.__init__(self, spec.name)
        self.emulated = emulated_engine(spec)
        self.overwritten = self.emulated.overwritten
        self.scratch_bytes = 0
        self.workspace = SimpleNamespace(
            device=torch.device("cpu"),
            lock=RLock(),
            own_stream=None,
            last_stream=SimpleNamespace(synchronize=lambda: None),
            follow_last_run=lambda stream: None,
            is_where_it_last_ran=lambda: True,
            reserve=lambda size, name: None,
        )

    def _run(self, inputs, in_place):
        return (self.emulated.in_place if in_place else self.emulated)(*inputs)

    def lend(self):
        def launcher(workspace, *inputs, in_place):
            return self._run(inputs, in_place)

        launcher.is_capturable = lambda workspace: self.is_capturable
        return launcher

    def take_back(self, launcher):
        pass


def pretend_graphs(monkeypatch):
    monkeypatch.setattr(assemble, "engine_for", lambda spec, runner: PretendEngine(spec))
    monkeypatch.setattr(replay, "record", record)
    monkeypatch.setattr(torch.cuda, "device", lambda index: nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: None)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
