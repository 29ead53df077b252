"""The search's logic, against made-up compilers."""

import math
import random
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler.base.errors import InputError
from compiler.protocol.bisecting import Finding, Suspect
from trtviz.bisection.search import Plan, Search
from trtviz.bisection.strategies import STRATEGIES, smallest
from trtviz.bisection.trials import Trial

BUILD = Finding("build", phase="build")
CRASH = Finding("crash", phase="build")
WRONG = Finding("accuracy")
NAN = Finding("accuracy", symptom="nonfinite")


@dataclass
class Compiler:
    """Each fault is a finding and the nodes that must all be compiled for it. The first wins."""

    size: int
    faults: list
    fp32_fixes: bool = False
    chance: float = 1.0
    layer_size: int = 10**9
    """Nodes this far apart have the same op."""
    coin: random.Random = field(default_factory=lambda: random.Random(0))

    def __call__(self, probe):
        if probe.kind in ("passes", "values"):
            return Finding()
        names = [f"n{index}" for index in range(self.size)]
        gone = {r.name for r in probe.fix if r.setting != "fp32_nodes"}
        harmless = gone | {r.name for r in probe.fix if self.fp32_fixes}
        tried = set(names if probe.kind == "model" else probe.nodes)
        ops = {name: f"op{index % self.layer_size}" for index, name in enumerate(names)}
        suspects = tuple(Suspect(n, ops[n], self.fp32_fixes) for n in names if n in tried - gone)
        for finding, nodes in self.faults:
            present = {f"n{index}" for index in nodes} <= tried - harmless
            if present and finding.phase in probe.phases and self.coin.random() < self.chance:
                return finding._replace(suspects=suspects)
        return Finding(suspects=suspects)


def search(compiler, marks=lambda question: None, **plan):
    searcher, trials = Search(Plan(**plan)), []
    questions = searcher.run()
    question = next(questions)
    while True:
        trials.append(Trial(question, compiler(question.probe), marks(question)))
        try:
            question = questions.send(trials[-1])
        except StopIteration:
            return searcher.known, trials


def culprits(known):
    return [[int(name[1:]) for name in group.culprits] for group in known.first.groups]


def fix(known):
    assert known.passing is not None
    return {(entry.setting, int(entry.name[1:])) for entry in known.fix}


@st.composite
def places(draw, least=1, most=1, largest=60):
    size = draw(st.integers(least, largest))
    nodes = st.lists(st.integers(0, size - 1), min_size=least, max_size=most, unique=True)
    return size, sorted(draw(nodes))


@pytest.mark.parametrize("finding", [BUILD, WRONG])
def test_binary_search_keeps_its_bound_wherever_the_culprit_is(finding):
    for size in [*range(1, 34), 255, 257]:
        for place in range(0, size, 1 + size // 40):
            known, trials = search(Compiler(size, [(finding, [place])]))
            assert culprits(known) == [[place]]
            builds = [t for t in trials if t.builds or t.question.purpose == "values"]
            builds = [t for t in builds if t.question.purpose not in ("cure", "trim")]
            assert len(builds) <= 2 * math.log2(size) + 6, (size, place)


@given(places(most=4), st.sampled_from(list(STRATEGIES)), st.booleans())
def test_the_first_culprit_or_all_and_a_cure_for_all(case, strategy, find_all):
    size, nodes = case
    compiler = Compiler(size, [(BUILD, [node]) for node in nodes])
    known, _ = search(compiler, strategy=strategy, find_all=find_all)
    assert culprits(known) == [[node] for node in nodes[: None if find_all else 1]]
    assert fix(known) == {("unbuildable_nodes", node) for node in nodes}
    assert not known.intermittent


@given(places(least=2, most=4), st.sampled_from(list(STRATEGIES)))
def test_nodes_that_fail_only_together_are_all_named_and_one_is_the_cure(case, strategy):
    size, nodes = case
    known, _ = search(Compiler(size, [(WRONG, nodes)]), strategy=strategy)
    assert culprits(known) == [nodes]
    assert fix(known) == {("exclude_nodes", nodes[0])}


@given(places(least=2, most=2), st.sampled_from([(CRASH, BUILD), (BUILD, WRONG), (NAN, WRONG)]))
def test_the_search_keeps_to_its_first_failure_and_the_cure_covers_both(case, findings):
    size, (early, late) = case
    known, _ = search(Compiler(size, [(findings[0], [late]), (findings[1], [early])]))
    assert culprits(known) == [[late]]
    assert {node for _, node in fix(known)} == {early, late}


@given(places(most=5))
def test_fp32_is_preferred_to_pytorch(case):
    size, nodes = case
    known, _ = search(Compiler(size, [(NAN, [node]) for node in nodes], fp32_fixes=True))
    assert fix(known) == {("fp32_nodes", node) for node in nodes}


@pytest.mark.parametrize("setting", ["fp32_nodes", "exclude_nodes"])
def test_a_fault_in_every_layer_is_not_searched_for_in_every_layer(setting):
    nodes = range(57, 300, 10)  # the first five layers are healthy
    faults = [(NAN, [node]) for node in nodes]
    known, trials = search(Compiler(300, faults, setting == "fp32_nodes", layer_size=10))
    assert fix(known) == {(setting, node) for node in nodes}
    assert len(trials) < 5 * len(nodes)  # one search alone takes 9


def test_a_fault_that_comes_and_goes_is_called_so():
    outcomes = []
    for seed in range(200):
        coin = random.Random(seed)
        place = coin.randrange(50)
        known, _ = search(Compiler(50, [(WRONG, [place])], chance=0.5, coin=coin))
        if known.first.failure.fault:  # three lucky runs in a row hide it
            outcomes.append(known.intermittent and culprits(known) == [[place]])
    assert len(outcomes) > 160
    assert sum(outcomes) > 0.95 * len(outcomes)


def test_a_healthy_model_is_tried_repeatedly_and_not_blamed():
    known, trials = search(Compiler(9, []), repeats=4)
    assert (known.first.failure.fault, known.first.groups, known.fix) == (None, (), ())
    assert [trial.question.fresh for trial in trials] == [False, True, True, True]


def test_a_failure_with_nothing_compiled_has_no_culprit_and_no_cure():
    known, _ = search(Compiler(9, [(WRONG, [])]))
    assert (known.first.failure.fault, known.first.groups, known.passing) == ("accuracy", (), None)


def test_a_scope_limits_the_culprits_but_not_the_cure():
    compiler = Compiler(20, [(BUILD, [3]), (BUILD, [12])])
    known, _ = search(compiler, scope=tuple(f"n{index}" for index in range(10, 20)))
    assert culprits(known) == [[12]]
    assert {node for _, node in fix(known)} == {3, 12}
    assert search(compiler, scope=("n5", "n6"))[0].first.failure.fault is None


def test_marks_alone_steer_the_search_and_are_not_asked_twice():
    def user(question):
        probe = question.probe
        if probe.kind in ("model", "nodes"):
            has_it = "n7" in probe.nodes or (probe.kind == "model" and not probe.fix)
            return "bad" if has_it else "good"
        return None

    known, trials = search(Compiler(20, []), user)
    assert (culprits(known), known.intermittent) == ([[7]], False)
    assert len({trial.question.probe for trial in trials}) == len(trials)


@given(st.integers(1, 30), st.integers())
def test_no_item_can_be_dropped_from_the_smallest_even_where_less_is_more(size, seed):
    def holds(items):
        return len(items) == size or random.Random(f"{seed}{items}").random() < 0.3

    def suffices(items):
        return holds(items)
        yield

    with pytest.raises(StopIteration) as end:
        next(smallest(range(size), suffices))
    kept = end.value.value
    assert holds(kept)
    assert len(kept) == 1 or not any(holds([x for x in kept if x != gone]) for gone in kept)


@pytest.mark.parametrize(
    ("plan", "said"),
    [({"strategy": "binry"}, "Did you mean binary"), ({"repeats": 0}, "1 or more")],
)
def test_a_bad_plan_is_refused(plan, said):
    with pytest.raises(InputError, match=said):
        Plan(**plan)
