import itertools

import numpy as np
import pytest

from mbmrl_ros.config import load_settings
from mbmrl_ros.control.loop import load_loop
from mbmrl_ros.control.message_scheduler import MessageScheduler
from mbmrl_ros.sensors.state_assembly import StampedState
from mbmrl_ros.utils.errors import ActionError


def make_scheduler(**overrides):
    return MessageScheduler(load_loop(load_settings(overrides)))


def test_cmd_vel_is_zero_after_half_a_second_or_when_the_guard_is_not_armed(go2):
    scheduler = make_scheduler(config="go2", mode="hardware", iterations=0)
    forward_commands = []
    for step in range(40):
        if step in (0, 30, 35):
            scheduler.set_cmd_vel(np.array([9.0, 0, 0]))
        if step == 35:
            scheduler.on_phase("halting")
        scheduler.compute_action(StampedState(10**12 + step * go2.period, go2.make_rest_state()))
        scheduler.finish_step()
        forward_commands.append(scheduler.loop.command[0])
    max_speed = go2.follow["forward"][1]
    assert forward_commands == [max_speed] * 26 + [0] * 4 + [max_speed] * 5 + [0] * 5
    assert not scheduler.loop.estimate[:2].any()  # No command was applied, so odometry is frozen.


@pytest.mark.parametrize(
    ("mode", "message"),
    [("realtime", "a step takes 31 ms, but the control period is 20"), ("lockstep", "")],
)
def test_overrun_is_reported_with_its_duration_except_in_lockstep(go2, mode, message):
    scheduler = make_scheduler(config="go2", mode=mode, iterations=0)
    duration = 31 * 10**6
    for step in range(5):
        stamp = step * go2.period
        action = scheduler.compute_action(StampedState(stamp, go2.make_rest_state()))
        scheduler.record_command(stamp, action, latency=duration, duration=duration)
    assert message in scheduler.overrun_error
    assert bool(scheduler.overrun_error) == bool(message)
    assert scheduler.missed_count == (5 if message else 0)


@pytest.mark.slow
def test_sample_count_drops_with_a_warning_under_load_and_recovers(robot):
    scheduler = make_scheduler(mode="realtime", samples=256)
    stamps = itertools.count(robot.period, robot.period)

    def run_steps(step_count, time_per_sample, queue_time=0):
        """Simulates steps with the given timing (ns), and returns the last sample count."""
        for stamp in itertools.islice(stamps, step_count):
            stamped_state = StampedState(stamp, robot.make_rest_state())
            action = scheduler.compute_action(stamped_state, queue_time)
            duration = 10**5 + time_per_sample * scheduler.loop.controller.planner.cem.samples
            scheduler.record_command(stamp, action, queue_time + duration, duration)
        return scheduler.get_metrics()["samples"]

    assert run_steps(10, 10**4) == 256
    assert scheduler.sample_budget_warning == ""
    assert run_steps(1, 10**4, queue_time=9 * 10**6) == 0
    assert run_steps(490, 10**5) == 64
    assert "sampling 64 plans instead of 256" in scheduler.sample_budget_warning
    assert scheduler.missed_count < 10
    assert run_steps(450, 10**4) == 256
    assert scheduler.sample_budget_warning == ""


@pytest.mark.parametrize(("gap_steps", "expected_speed"), [(1, 0.5), (500, 0)])
def test_cmd_vel_times_out_while_no_state_arrives(gap_steps, expected_speed):
    settings = load_settings({"config": "go2", "mode": "realtime", "iterations": 0})
    scheduler = MessageScheduler(load_loop(settings))
    robot = scheduler.loop.controller.robot
    for index in (1, 2):
        state = StampedState(index * robot.period, robot.make_rest_state())
        scheduler.enqueue_state(state, index * gap_steps * robot.period)
        scheduler.compute_action(state)
        scheduler.set_cmd_vel(np.array([0.5, 0, 0]))
    assert scheduler.loop.command[0] == expected_speed


def test_no_action_is_returned_while_planning_keeps_failing(robot, monkeypatch):
    def raise_action_error():
        raise ActionError("no plan has a finite return")

    scheduler = make_scheduler(mode="hardware")
    states = (StampedState(step * robot.period, robot.make_rest_state()) for step in range(3))
    with monkeypatch.context() as patch:
        patch.setattr(scheduler.loop.controller, "plan_ahead", raise_action_error)
        scheduler.compute_action(next(states))
        with pytest.raises(ActionError):
            scheduler.finish_step()
        with pytest.raises(ActionError):
            scheduler.compute_action(next(states))
    assert np.isfinite(scheduler.compute_action(next(states))).all()
