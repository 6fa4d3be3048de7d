from dataclasses import replace

import numpy as np
import pytest
import torch

from mbmrl_ros.config import load_settings
from mbmrl_ros.control.loop import load_loop
from mbmrl_ros.evaluation.benchmark import record_run
from mbmrl_ros.evaluation.peers import SEARCH_BUILDERS, PeerPlanner
from mbmrl_ros.evaluation.timing import CALLS_PER_BLOCK, time_interleaved
from mbmrl_ros.planning.cem import Cem
from mbmrl_ros.planning.planner import Planner


@pytest.mark.parametrize(
    "overrides", [{"top_speed": 1}, {"top_speed": "auto"}, {"config": "go2"}, {"config": "paper"}]
)
@pytest.mark.slow
def test_peers_compute_the_same_returns_as_the_planner(overrides, monkeypatch):
    settings = load_settings(overrides | {"fault_step": 10, "samples": 32, "iterations": 1})
    samples = record_run(settings, 40)
    problem = samples[-1].problem
    controller = load_loop(settings).controller
    arguments = controller.task, controller.checkpoint, replace(settings, precision="float32")
    original_optimise_plan = Cem.optimise_plan
    calls = []

    def optimise_and_record(cem, compute_returns):
        def record_returns(plans):
            returns = np.array(compute_returns(plans))
            calls.append((plans.copy(), returns))
            return returns

        return original_optimise_plan(cem, record_returns)

    monkeypatch.setattr(Cem, "optimise_plan", optimise_and_record)
    Planner(*arguments).plan(*problem)
    ((plans, expected),) = calls
    monkeypatch.setattr(torch, "compile", lambda graph: graph)  # Only the trace is tested.
    for name, compiled in zip(SEARCH_BUILDERS, (False, True), strict=True):
        peer = PeerPlanner(name, *arguments, compiled)
        peer.plan(*samples[0].problem)
        assert abs(peer.plan(*problem)).max() <= 1
        actual = peer.compute_returns(torch.tensor(plans).swapaxes(0, 1)).numpy()
        relative_errors = abs(actual - expected) / expected.std()
        assert np.quantile(relative_errors, 0.9) < 0.002
        assert relative_errors.max() < 0.1  # A rollout occasionally amplifies rounding errors.


@pytest.mark.parametrize("name", SEARCH_BUILDERS)
@pytest.mark.slow
def test_peer_uses_the_configured_sample_count_and_finds_the_optimum(name):
    settings = load_settings({"samples": 512, "horizon": 2, "iterations": 5, "spread": 0.3})
    target = torch.tensor([[0.5, -0.3, 0.0], [-0.5, 0.3, 0.2]])
    shapes = []

    def compute_returns(plans):
        shapes.append(plans.shape)
        return -20 * ((plans - target) ** 2).sum((1, 2))

    torch.manual_seed(0)
    first_action = SEARCH_BUILDERS[name](compute_returns, settings, 3)()
    assert shapes == [(512, 2, 3)] * 5
    assert abs(first_action - target[0]).max() < 0.15


def test_cases_are_interleaved_in_blocks_and_run_every_index():
    calls = []
    cases = [lambda index: calls.append(("a", index)), lambda index: calls.append(("b", index))]
    time_interleaved(cases, CALLS_PER_BLOCK + 1)
    assert calls[CALLS_PER_BLOCK - 1 : CALLS_PER_BLOCK + 1] == [
        ("a", CALLS_PER_BLOCK - 1),
        ("b", 0),
    ]
    assert sorted(calls) == [(name, index) for name in "ab" for index in range(CALLS_PER_BLOCK + 1)]


@pytest.mark.slow
def test_bench_stage_durations_sum_to_the_step_duration(mbmrl):
    result = mbmrl("bench", "config:=go2", "--json", "--repeats", 1)
    ((width, timings),) = result["milliseconds"].items()
    median = {name: percentiles["median"] for name, percentiles in timings.items()}
    for name in ("mbmrl", "mbmrl float32"):
        stage_durations = [median[name + suffix] for suffix in (" estimate", " adapt", "")]
        assert min(stage_durations) > 0
        assert sum(stage_durations) == pytest.approx(median[f"{name} step"])
    assert result["speedup_over_peer"] == {
        width: min(map(median.get, SEARCH_BUILDERS)) / median["mbmrl"]
    }


def test_bench_times_the_policy_alone_without_peers(mbmrl):
    lines = mbmrl("bench", "config:=default", "iterations:=0", "--repeats", 2).splitlines()
    assert lines[1].split() == ["whole", "step", "estimate", "adapt", "plan"]
    assert [line.split()[0] for line in lines[2:]] == ["mbmrl", "mbmrl"]


@pytest.mark.parametrize("config", [[], ["config:=go2"]])
@pytest.mark.slow
def test_bench_reports_a_speedup_for_each_width(mbmrl, config):
    result = mbmrl("bench", "--json", "--widths", 16, 32, "--repeats", 2, "samples:=32", *config)
    assert list(result["speedup_over_peer"]) == ["16", "32"]
    assert {"mbmrl", "pytorch-mppi", "torchrl-cem"} <= result["milliseconds"]["16"].keys()
