"""`bench --size-for`. No test here depends on how long a call takes."""

import json
from dataclasses import replace
from functools import partial

import pytest

from benchmarks.sizing import Scenario, fewest
from logitgate.bulk import bench, sizing
from logitgate.operations.instances import InstanceInfo
from tests.support.aws_services import SageMaker
from tests.support.messages import line_with, numbers
from tests.support.processes import logitgate_here

G6 = "ml.g6.xlarge"
STEP = bench.summarize(
    [bench.Call(due=0, ended=0.1, requests=1, rejections=0, result={"id": "1"}, error=None)],
    rate=1,
    seconds=1,
)


@pytest.mark.parametrize(
    ("call_ms", "p95_in_calls", "measured"), [(100, 2, 1), (100, 5, 3), (2000, 5, 1), (2000, 20, 1)]
)
def test_a_simulated_fleet_of_the_advised_size_holds_the_p95(call_ms, p95_in_calls, measured):
    """In the last case, a short step holds at several times the rate that can last."""
    scenario = Scenario(
        call_ms=call_ms, spread=0.2, p95_in_calls=p95_in_calls, busy_instances=6, measured=measured
    )
    least, most = fewest(scenario, 5000), 8 if p95_in_calls == 2 else 2.5
    for seed in range(5):
        assert least <= scenario.advised(seed) <= most * least


def test_only_what_was_answered_counts_as_carried():
    swamped = replace(STEP, rate=30, throughput=10)
    assert sizing.size_fleet(80, swamped, InstanceInfo()).instances == 10


@pytest.fixture
def size(web, capsys, monkeypatch):
    """Runs the command on a target whose lone call takes 100 ms, and that holds 10 a second."""

    def step(transport, rows, *, rate, seconds, retries):
        run.meanwhile()
        p95_ms = 200 if rate <= 10 else 9000
        found = replace(STEP, rate=rate, calls=round(rate * seconds), p95_ms=p95_ms)
        return replace(found, answered=found.calls, throughput=min(rate, 12), **run.changes)

    def run(*flags, rate=100, p95_ms=500):
        target = () if "--endpoint" in flags else ("--url", web.url)
        wanted = ("--size-for", rate, "--p95-ms", p95_ms, "--decision", "route")
        return logitgate_here(capsys, "bench", *target, *wanted, *flags)

    run.meanwhile, run.changes = lambda: None, {}
    monkeypatch.setattr(bench, "run_step", step)
    monkeypatch.setattr(bench, "single_call_ms", lambda *_: 100)
    return run


@pytest.fixture
def sagemaker(aws, monkeypatch):
    with SageMaker() as service:
        monkeypatch.setenv(service.variable, service.url)
        yield service


def test_an_endpoint_gives_its_type_and_the_count_rests_on_a_trial(size, sagemaker):
    sagemaker.add("mine", {G6: 1})
    done = size("--endpoint", "mine", "--json", "--seconds", 1)
    found = json.loads(done.stdout)["sizing"]
    assert [(it["rate"], it["calls"]) for it in found["trials"]] == [(10.3, 200), (8.41, 200)]
    assert (done.returncode, found["instances"], found["instance_type"]) == (0, 15, G6)
    assert found["monthly_cost"] == pytest.approx(15 * 1.1267 * 730, abs=0.01)
    assert "run 15 ml.g6.xlarge: about $12,337 a month (on-demand" in found["summary"]


def test_several_instances_share_the_credit_and_are_the_least_that_is_advised(size, sagemaker):
    sagemaker.add("mine", {G6: 4})
    ask = partial(size, "--endpoint", "mine", "--rates", "10,20")
    assert "run 50 ml.g6.xlarge" in ask().stdout
    few = ask(rate=1).stdout
    assert "run 4 ml.g6.xlarge" in few and numbers(line_with(few, "Fewer")) == [4]


def test_an_endpoint_that_grows_during_the_run_is_counted_at_its_largest(size, sagemaker):
    sagemaker.add("mine", {G6: 1})
    size.meanwhile = partial(sagemaker.add, "mine", {G6: 2})
    said = size("--endpoint", "mine", "--rates", "10,20").stdout
    assert "run 25 ml.g6.xlarge" in said and "went from 1 to 2 instances" in said
    size.meanwhile = partial(sagemaker.add, "mine", {"ml.g5.xlarge": 2})
    assert "from ml.g6.xlarge to ml.g5.xlarge" in size("--endpoint", "mine").stderr


def test_an_endpoint_whose_instances_are_in_doubt_is_not_loaded(size, sagemaker):
    size.meanwhile = partial(pytest.fail, "load was offered")
    sagemaker.add("mixed", {G6: 1, "ml.g5.xlarge": 1})
    sagemaker.add("mine", {G6: 2})
    assert "several instance types" in size("--endpoint", "mixed").stderr
    assert "runs on 2 ml.g6.xlarge" in size("--endpoint", "mine", "--instances", 1).stderr
    sagemaker.denied.add("DescribeEndpoint")
    assert "give --instances and --instance-type" in size("--endpoint", "mine").stderr
    size.meanwhile = lambda: None
    stated = size("--endpoint", "mine", "--instances", 2, "--instance-type", G6, "--rates", 10)
    assert "run 25 ml.g6.xlarge" in stated.stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), ["run 13 of the measured machines.", "type is unknown, so there is no cost"]),
        (("--instance-type", "ml.m7i.large"), ["run 13 ml.m7i.large.", "Give --hourly-price"]),
        (("--hourly-price", 2), ["about $18,980 a month (the price that you gave)"]),
        (("--seconds", 2), ["only 20 calls", "--seconds 20", "No rate missed the p95"]),
    ],
)
def test_a_count_comes_with_what_it_lacks(size, flags, words):
    done = size("--rates", 10, *flags)
    assert done.returncode == 0 and [it for it in words if it not in done.stdout] == []


def test_rows_that_came_from_the_cache_are_a_reason_for_doubt(size):
    assert "cache" not in size().stdout
    size.changes = {"reused_share": 0.97}
    assert "97%" in line_with(size().stdout, "cache")


@pytest.mark.parametrize(
    ("p95_ms", "changes", "words", "trials"),
    [
        (50, {}, "No number of these instances can hold a p95 of 50 ms", 0),
        (150, {}, "No count is known to hold a p95 of 150 ms", 7),
        (500, {"p95_ms": None, "failures": 99}, "calls got no answer", 1),
    ],
)
def test_a_p95_that_no_count_meets_gets_none(size, p95_ms, changes, words, trials):
    size.changes = changes
    done = size("--json", "--instance-type", G6, p95_ms=p95_ms)
    found = json.loads(done.stdout)["sizing"]
    assert (done.returncode, found["instances"], found["monthly_cost"]) == (1, None, None)
    assert words in found["summary"] and len(found["trials"]) == trials


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        *((("--size-for", it), "--size-for takes the calls") for it in ("0", "-1", "nan", "inf")),
        (("--size-for", 1, "--instance-type", "ml.g6.xlarg"), 'did you mean "ml.g6.xlarge"'),
        (("--instances", 2), "add --size-for"),
    ],
)
def test_bad_flags_are_refused_before_a_model_loads(capsys, flags, words):
    done = logitgate_here(capsys, "bench", "--model", "absent", *flags)
    assert done.returncode == 2 and words in done.stderr
