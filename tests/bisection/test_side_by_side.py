"""Looking ahead, and the further workers that run what it foresees."""

from types import SimpleNamespace

import pytest

from compiler.protocol.bisecting import Finding, Probe
from compiler.protocol.requests import PickBatch
from compiler.settings.options import Settings
from tests.bisection.test_bisect_search import BUILD, WRONG, Compiler, search
from tools.planted_faults.faults import write_plugin
from trtviz.bisection import Bisector, Plan, spares
from trtviz.bisection.forecast import Forecast, time_left
from trtviz.bisection.oracle import Oracle
from trtviz.bisection.search import Search
from trtviz.bisection.trials import Question
from trtviz.session.session import Session

FIRST, SECOND = (Question(Probe("nodes", (name,)), "search") for name in "ab")


def forecast(trials):
    return Forecast(lambda: Search(Plan()), trials)


@pytest.mark.parametrize("place", [0, 21, 63])
def test_the_trial_after_the_next_is_among_those_foreseen(place):
    _, trials = search(Compiler(64, [(WRONG, [place])]))
    for count in range(1, len(trials) - 1):
        assert trials[count + 1].question in forecast(trials[:count]).likeliest(2)


def test_the_time_left_counts_the_trials_to_come():
    _, trials = search(Compiler(64, [(BUILD, [21])]))
    for count in range(2, len(trials)):
        left = forecast(trials[:count]).seconds_left([(trials[1].question, 10.0)])
        assert abs(left - 10 * (len(trials) - count)) <= 10
    assert [time_left(12), time_left(130)] == ["about 15 s left", "about 3 min left"]


def oracle_with_a_spare(monkeypatch, findings):
    """``findings`` has what each worker finds, in turn. Also gives who was asked about what."""
    asked = []

    def worker(name):
        def run(job, progress=None, settings=None):
            if isinstance(job, PickBatch) or not job.probe.nodes:
                return ""
            asked.append((name, *job.probe.nodes))
            return findings[name].pop(0)

        return SimpleNamespace(run=run, cancel=list, close=list, model_file=list)

    monkeypatch.setattr(spares, "Session", lambda path, settings: worker("spare"))
    oracle = Oracle(worker("main"), Settings())
    oracle.add_spares(1)
    oracle._spares._latest[0].result()
    return oracle, asked


def test_a_foreseen_trial_is_not_run_again(monkeypatch):
    oracle, asked = oracle_with_a_spare(monkeypatch, {"main": [Finding()], "spare": [WRONG]})
    assert oracle.answer(FIRST, list, lambda: [SECOND]) == Finding()
    assert oracle.answer(SECOND, list) == WRONG
    assert sorted(asked) == [("main", "a"), ("spare", "b")]
    oracle.close()


@pytest.mark.parametrize("fault", ["crash", "hang", "run"])
def test_what_may_be_a_lack_of_memory_counts_only_in_a_trial_that_ran_alone(monkeypatch, fault):
    findings = {"main": [Finding(), Finding(fault), Finding()], "spare": [Finding(fault)]}
    oracle, asked = oracle_with_a_spare(monkeypatch, findings)
    oracle.answer(FIRST, list, lambda: [SECOND])
    assert oracle.answer(SECOND, list) == Finding()
    assert (asked.count(("main", "b")), oracle.spare_count) == (2, 0)


@pytest.mark.slow
def test_real_workers_ask_what_one_does(branches, tmp_path):
    plugin = write_plugin(tmp_path / "fault.py", ("plant", "wrong", "aten.add.Tensor", "add"))
    with Session(branches, Settings(imports=plugin)) as session:
        alone, together = (Bisector(session, plan=Plan("sequential"), jobs=n) for n in (1, 2))
        alone.finish()
        together.step()
        helpers = together._oracle._spares
        helpers._latest[0].result()
        warming = helpers._latest[0]
        together.finish()
    assert together.trials == alone.trials
    assert helpers._latest[0] is not warming and helpers._sessions[0].executor.pid is None
