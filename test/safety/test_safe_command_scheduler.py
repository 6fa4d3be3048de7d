"""The resend schedule of the guard's safe command, on an injected clock."""

import numpy as np
import pytest

from mbmrl_ros.config import Settings
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.safety.guard import Guard
from mbmrl_ros.safety.safe_command_scheduler import GUARD_POLL_PERIOD, SafeCommandScheduler
from mbmrl_ros.sensors.state_assembly import SensorSample

START_TIME = 100.0


def test_first_safe_command_is_due_immediately(robot):
    scheduler = SafeCommandScheduler(robot.dt)
    assert not scheduler.has_sent_command
    assert scheduler.is_due(0, has_phase_changed=False)


def test_safe_command_replaces_a_controller_command_immediately(robot):
    scheduler = SafeCommandScheduler(robot.dt)
    scheduler.record_command(START_TIME, is_safe=True)
    scheduler.record_command(START_TIME, is_safe=False)
    assert scheduler.has_sent_command
    assert scheduler.is_due(START_TIME, has_phase_changed=False)


def test_phase_change_sends_the_safe_command_immediately(robot):
    scheduler = SafeCommandScheduler(robot.dt)
    scheduler.record_command(START_TIME, is_safe=True)
    assert not scheduler.is_due(START_TIME, has_phase_changed=False)
    assert scheduler.is_due(START_TIME, has_phase_changed=True)


@pytest.mark.parametrize(("control_period", "expected"), [(0.01, 0.008), (0.02, 0.018)])
def test_resend_is_due_one_poll_before_the_control_period_ends(control_period, expected):
    scheduler = SafeCommandScheduler(control_period)
    scheduler.record_command(START_TIME, is_safe=True)
    assert not scheduler.is_due(START_TIME + expected - 1e-4, has_phase_changed=False)
    assert scheduler.is_due(START_TIME + expected + 1e-4, has_phase_changed=False)


def test_safe_command_starts_at_the_default_timeout_and_repeats_every_period(robot):
    guard = Guard(robot, Settings())
    scheduler = SafeCommandScheduler(robot.dt)
    stamp = round(START_TIME * 1e9)
    setpoint = Setpoint.from_effort(np.ones(len(robot.joints)))
    guard.on_state(SensorSample(stamp, robot.make_rest_state()), START_TIME)
    guard.on_command(stamp, setpoint, START_TIME)
    guard.arm(START_TIME)
    assert guard.on_command(stamp, setpoint, START_TIME)
    scheduler.record_command(START_TIME, is_safe=False)

    send_times = []
    for elapsed in np.arange(1e-4, 0.2, GUARD_POLL_PERIOD):
        now = START_TIME + elapsed
        previous_phase = guard.phase
        if guard.on_tick(now) and scheduler.is_due(now, guard.phase != previous_phase):
            scheduler.record_command(now, is_safe=True)
            send_times.append(elapsed)
    assert 0.04 < send_times[0] < 0.04 + GUARD_POLL_PERIOD
    intervals = np.diff(send_times)
    assert intervals.min() > robot.dt - GUARD_POLL_PERIOD - 1e-9
    assert intervals.max() < robot.dt + 1e-9
    assert send_times[-1] > 0.2 - robot.dt - GUARD_POLL_PERIOD
