import math
from contextlib import suppress

import numpy as np
import pytest
from support.simulation import collect_metrics, run_steps

from mbmrl_ros.config import Settings, load_settings
from mbmrl_ros.control.delay import DELAYS, CommandLog
from mbmrl_ros.control.diagnosis import parse_diagnosed_joints
from mbmrl_ros.control.loop import load_loop
from mbmrl_ros.evaluation.protocol import evaluate_episodes, step_controller
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.utils.errors import ActionError
from mbmrl_ros.utils.files import list_resources

MS = 1_000_000


@pytest.mark.parametrize("delay", [0, 1, 3])
def test_delay_is_estimated_and_not_diagnosed_as_a_fault(delay):
    history = collect_metrics(150, delay=delay, noise=1)
    assert {metrics["delay"] for metrics in history[30:]} == {delay}
    assert not any(parse_diagnosed_joints(metrics["diagnosis"]) for metrics in history)


@pytest.mark.parametrize("config", sorted(list_resources("checkpoint").keys() - {"paper"}))
def test_every_robot_compensates_for_a_delay(config):
    *_, (simulator, loop) = run_steps(60, config=config, delay=1)
    # The trait `latency` can account for half a step.
    assert loop.command_log.delay == pytest.approx(1, abs=0.5 * simulator.robot.has_lag)
    assert not simulator.fallen


@pytest.mark.parametrize(("error", "delay"), [(0.16, 1), (0.19, 0)])
def test_delay_estimate_switches_only_on_a_sufficiently_lower_error(error, delay):
    command_log = CommandLog(20 * MS, joint_count=12)
    for _ in range(50):
        command_log.update_delay_estimate(np.where(DELAYS == 1, error, 0.2))
    assert command_log.delay == delay


@pytest.mark.slow
def test_delay_reduces_the_reward_by_less_than_15_percent():
    undelayed_reward, delayed_reward = (
        sum(
            episode.total
            for episode in evaluate_episodes(Settings(steps=200, episodes=2, mode=mode))
        )
        for mode in ("lockstep", "realtime")
    )
    assert delayed_reward > 0.85 * undelayed_reward


def test_adaptation_is_skipped_across_a_gap_or_a_decreasing_stamp():
    loop = load_loop(Settings(iterations=0))
    adapted = []
    for stamp in (500, 510, 530, 540, 400):
        loop.step(stamp * MS, np.zeros(18))
        adapted.append(not math.isnan(loop.errors.meta))
    assert adapted == [False, True, False, True, False]


def test_context_does_not_adapt_while_the_robot_is_unpowered():
    loop = load_loop(Settings(iterations=0))
    for stamp in range(0, 500 * MS, 10 * MS):
        loop.mark_unpowered(stamp)
        loop.record_action(stamp, loop.step(stamp, np.zeros(18)))
    assert (loop.controller.context.strength == 1).all()


def test_cmd_vel_is_limited_and_times_out_after_half_a_second():
    loop = load_loop(load_settings({"config": "go2", "iterations": 0}))
    commands = []
    robot = loop.controller.robot
    loop.set_cmd_vel(0, np.array([9, 0, -0.3]))
    for stamp in (0, 500, 520):
        loop.step(stamp * MS, robot.make_rest_state())
        commands.append(loop.command.tolist())
    scaled = np.array([9, 0, -0.3]) * robot.follow["forward"][1] / 9
    np.testing.assert_allclose(commands, [scaled, scaled, [0, 0, 0]])


@pytest.mark.parametrize("iterations", [0, 1])
def test_a_non_finite_action_is_an_error_and_the_loop_recovers(iterations):
    *_, (simulator, loop) = run_steps(20, iterations=iterations)
    with pytest.raises(ActionError, match="not finite"):
        loop.step(simulator.clock, np.r_[np.zeros(17), np.nan])
    for step in range(1, 4):
        action = loop.step(simulator.clock + 10 * step * MS, simulator.read_sensors())
    assert abs(action).max() > 0.1


@pytest.mark.parametrize("overrides", [{"noise": 10}, {"mode": "hardware"}])
@pytest.mark.slow
def test_an_episode_is_independent_of_earlier_ones(overrides):
    common = {"steps": 30, "fault_step": 5, **overrides}
    _, in_sequence = evaluate_episodes(load_settings({**common, "episodes": 2}))
    (standalone,) = evaluate_episodes(load_settings({**common, "seed": 1}))
    assert in_sequence.total == standalone.total


def test_a_stamp_jump_in_lockstep_resets_the_controller_at_any_joint_speed():
    *_, (simulator, loop) = run_steps(40, faults="bshin=0")
    new_loop = load_loop(loop.controller.settings)
    state = simulator.read_sensors()
    state[-1] = 3
    stamp = simulator.clock + 1000 * MS
    np.testing.assert_array_equal(loop.step(stamp, state), new_loop.step(stamp, state))


@pytest.mark.parametrize("config", ["go2", "walker2d"])
@pytest.mark.parametrize("faults", ["", "motors=0"])
@pytest.mark.slow
def test_a_fall_is_detected_from_the_states(config, faults):
    history = [
        (simulator.fallen, loop.get_metrics()["fallen"])
        for simulator, loop in run_steps(120, config=config, faults=faults, iterations=0)
    ]
    actual, detected = np.array(history).T
    assert actual.any() == detected.any() == bool(faults)
    assert abs(actual.argmax() - detected.argmax()) <= 5


def test_odometry_recovers_from_a_nan():
    *_, (simulator, loop) = run_steps(5, config="go2")
    with pytest.raises(ActionError):
        loop.step(simulator.clock, simulator.read_sensors() * np.nan)
    for step in range(1, 10):
        with suppress(ActionError):  # Until the NaN has left the estimator's history.
            loop.step(simulator.clock + 20 * step * MS, simulator.read_sensors())
    assert np.isfinite(loop.estimate).all()


def test_predicted_path_starts_at_the_current_state():
    *_, (simulator, loop) = run_steps(100, iterations=1)
    path = loop.predict_path()
    state = simulator.plant.state
    assert path.shape == (loop.controller.settings.horizon, 18)
    np.testing.assert_allclose(path[0, :9], state[:9], atol=0.03)
    assert path[-1, 0] > state[0] + 0.1


@pytest.mark.parametrize("config", ["default", "paper"])
def test_adaptation_and_planning_follow_the_action_only_with_a_policy(config):
    settings = load_settings({"config": config, "samples": 32})
    loop = load_loop(settings)
    simulator = Simulator(loop.controller.robot, settings)
    simulator.reset(0)
    step_controller(simulator, loop)
    simulator.step()
    controller = loop.controller
    previous_plan = controller.planner.cem.plan
    previous_model = controller.adapter.model

    loop.compute_action(simulator.clock, simulator.read_sensors())
    assert (controller.planner.cem.plan is previous_plan) == settings.guide
    assert (controller.adapter.model is previous_model) == settings.guide
    loop.finish_step()
    assert controller.planner.cem.plan is not previous_plan
    assert controller.adapter.model is not previous_model


def test_unfinished_step_is_finished_before_the_next_action():
    settings = load_settings({"config": "go2"})
    loop = load_loop(settings)
    lazy_loop = load_loop(settings)
    simulator = Simulator(loop.controller.robot, settings)
    simulator.reset(0)
    for _ in range(5):
        state = simulator.read_sensors()
        action = loop.step(simulator.clock, state)
        assert np.array_equal(lazy_loop.compute_action(simulator.clock, state), action)
        loop.record_action(simulator.clock, action)
        lazy_loop.record_action(simulator.clock, action)
        simulator.set_setpoint(simulator.robot.drive.to_setpoint(action))
        simulator.step()


def test_plan_from_before_a_gap_is_not_followed(robot):
    loop = load_loop(load_settings({"mode": "realtime"}))
    state = robot.make_rest_state()
    policy_action = loop.step(0, state)
    assert loop.controller.planner.cem.plan.any()
    assert np.array_equal(loop.step(10 * robot.period, state), policy_action)
