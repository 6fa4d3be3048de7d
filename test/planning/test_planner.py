from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.simulation import run_steps

from mbmrl_ros.config import Settings, load_settings
from mbmrl_ros.control.loop import load_loop
from mbmrl_ros.evaluation.protocol import evaluate_episodes, step_controller
from mbmrl_ros.planning.cem import Cem, sample_correlated_noise
from mbmrl_ros.planning.limits import TorqueLimits
from mbmrl_ros.planning.scoring import get_speed_limit
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.tasks import load_task
from mbmrl_ros.utils.errors import ActionError


def make_cem(**settings):
    return Cem(
        Settings(**{"horizon": 3, "samples": 512, "elites": 32, "iterations": 1} | settings),
        joint_count=2,
    )


def record_returns(monkeypatch, sample_count):
    """Patches CEM to score fixed plans, and returns the list that collects their returns."""
    rng = np.random.default_rng(0)
    plans = sample_correlated_noise(rng, (10, sample_count, 6), 0.5).clip(-1, 1)
    returns = []

    def score_fixed_plans(cem, compute_returns):
        returns.append(compute_returns(plans))
        return cem.plan

    monkeypatch.setattr(Cem, "optimise_plan", score_fixed_plans)
    return returns


def test_cem_finds_a_known_optimum_within_the_bounds():
    target = np.array([[0.5, -0.3], [3.0, 0.1], [-0.8, -3.0]])

    def compute_returns(plans):
        assert abs(plans).max() <= 1
        return -abs(plans - target[:, None]).sum((0, 2))

    plan = make_cem(iterations=8, correlation=0).optimise_plan(compute_returns)
    np.testing.assert_allclose(plan, target.clip(-1, 1), atol=0.1)


def test_random_shooting_selects_the_best_sample():
    sampled_plans = []
    cem = make_cem(elites=1, warm_start=0, correlation=0)
    plan = cem.optimise_plan(lambda plans: sampled_plans.append(plans) or plans.sum((0, 2)))
    assert plan.sum() == pytest.approx(sampled_plans[0].sum((0, 2)).max())


def test_elites_are_weighted_by_their_advantage_over_the_worst_elite():
    sampled_plans = []

    def compute_returns(plans):
        sampled_plans.append(plans.copy())
        return np.float32([5, 3, 2, 0, 0, 0])

    plan = make_cem(samples=6, elites=3).optimise_plan(compute_returns)
    assert plan == pytest.approx(
        0.75 * sampled_plans[0][:, 0] + 0.25 * sampled_plans[0][:, 1], abs=1e-6
    )


def test_more_elites_than_samples_still_improve_the_plan():
    assert make_cem(samples=2).optimise_plan(lambda plans: plans.sum((0, 2))).sum() > 0.1


def test_plans_with_nan_returns_are_never_elites():
    plan = make_cem().optimise_plan(lambda plans: np.where(plans[0, :, 0] > -0.2, np.nan, -1e9))
    assert plan[0, 0] < -0.2


def test_equal_returns_do_not_bias_the_action():
    assert abs(make_cem().optimise_plan(lambda plans: np.full(512, 7.0))).max() < 1e-6


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_no_finite_return_is_an_error(value):
    with pytest.raises(ActionError, match="not finite"):
        make_cem().optimise_plan(lambda plans: np.full(512, value))


def test_warm_start_shifts_the_plan_and_is_cleared_by_a_reset():
    planner = make_cem()
    first_plan = planner.optimise_plan(lambda plans: plans.sum((0, 2)))
    planner.settings = Settings(spread=0)
    np.testing.assert_allclose(
        planner.optimise_plan(lambda plans: plans[0, :, 0])[:2], first_plan[1:], 1e-5
    )
    planner.reset()
    assert not planner.plan.any()


def test_noise_has_unit_variance_and_the_requested_correlation():
    noise = sample_correlated_noise(np.random.default_rng(0), (5, 20_000), 0.7)
    np.testing.assert_allclose(np.cov(noise[3:]), [[1, 0.7], [0.7, 1]], atol=0.03)


@pytest.mark.parametrize(
    "variant",
    [
        {"precision": "int8"},
        pytest.param(
            {"device": "cuda"},
            marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
        ),
    ],
)
@pytest.mark.parametrize("config", ["paper", "default"])
def test_returns_of_each_backend_correlate_with_float32(config, variant, monkeypatch):
    returns = record_returns(monkeypatch, sample_count=128)
    for settings in ({"precision": "float32"}, variant):
        loop = load_loop(load_settings({"config": config, "samples": 128} | settings))
        loop.step(0, np.r_[0, -0.1, np.zeros(16)])
    assert np.corrcoef(returns)[0, 1] > 0.9


@pytest.mark.parametrize("config", ["paper", "ant", "go2"])
def test_rollouts_on_tensors_choose_the_same_action(config, monkeypatch):
    monkeypatch.setattr(
        "mbmrl_ros.planning.backend.to_tensor", lambda array, device: torch.tensor(array).float()
    )
    actions = []
    for device in ("cpu", "cuda"):
        loop = load_loop(
            load_settings({"config": config, "device": device, "precision": "float32"})
        )
        actions.append(loop.step(0, loop.controller.robot.make_rest_state()))
    np.testing.assert_allclose(*actions, atol=1e-3)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("command", ["eval", "train"])
def test_cuda_without_a_gpu_is_a_clear_error(mbmrl, command):
    assert "no CUDA GPU" in mbmrl(command, "device:=cuda", fails=True)


def test_actions_respect_torque_limits_set_at_runtime():
    loop = load_loop(Settings())
    simulator = Simulator(loop.controller.robot, Settings())
    simulator.reset(0)
    actions = [np.zeros(6)]
    for limits in (TorqueLimits(0.2, 0.05), TorqueLimits(0.6, 0.3)):
        loop.controller.planner.limits = limits
        actions = actions[-1:]
        for _ in range(40):
            step_controller(simulator, loop)
            simulator.step()
            actions.append(simulator.plant.applied)
        assert np.abs(actions).max() == pytest.approx(limits.magnitude, rel=0.1)
        assert abs(np.diff(actions, axis=0)).max() == pytest.approx(limits.max_change)


def test_rollouts_apply_the_torque_limits(monkeypatch):
    returns = record_returns(monkeypatch, sample_count=64)
    loop = load_loop(Settings())
    for magnitude in (1, 0):
        loop.controller.planner.limits = TorqueLimits(magnitude)
        loop.step(0, np.r_[0, -0.1, np.zeros(16)])
    assert np.ptp(returns[1]) < 1e-3 * np.ptp(returns[0])


@pytest.mark.parametrize("top_speed", [5, 8])
@pytest.mark.slow
def test_the_cheetah_settles_near_its_top_speed(top_speed):
    speeds = [
        simulator.travel[0] for simulator, _ in run_steps(400, iterations=1, top_speed=top_speed)
    ]
    assert np.mean(speeds[200:]) == pytest.approx(top_speed, abs=1)


def test_speed_limit_is_in_the_direction_that_the_task_rewards(robot, checkpoint):
    forward = load_task("run", robot)
    backward = load_task("run", robot)
    backward.speed = lambda positions, travel: -travel[..., 0]
    dynamics = checkpoint.dynamics
    mirrored = copy(dynamics)
    mirrored.scales = replace(dynamics.scales, state_mean=-dynamics.scales.state_mean)
    assert get_speed_limit(backward, mirrored) == get_speed_limit(forward, dynamics) > 5


def test_episode_depends_only_on_its_seed():
    second_episode = list(evaluate_episodes(Settings(steps=60, episodes=2, seed=4)))[1]
    assert list(evaluate_episodes(Settings(steps=60, seed=5))) == [second_episode]
