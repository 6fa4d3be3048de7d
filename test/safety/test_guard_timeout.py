"""The guard's default timeout, on an injected clock, just inside and just outside each limit."""

import numpy as np
import pytest

from mbmrl_ros.config import Settings
from mbmrl_ros.control.guard_phase import Phase
from mbmrl_ros.ros.launch_plan import plan_launch
from mbmrl_ros.safety.guard import Guard
from mbmrl_ros.sensors.state_assembly import SensorSample
from mbmrl_ros.utils.errors import SettingError

DEFAULT_TIMEOUT_SECONDS = 0.04
STOP_SECONDS = {"robot": 0.04, "go2": 0.09}
"""Age at which the guard latches. A PD robot has 2.5 more periods, of 20 ms for the Go2."""
MARGIN_SECONDS = 1e-4


class ArmedGuard:
    """A guard with default settings, whose last state and command arrived at time `start`."""

    def __init__(self, robot, stop_seconds):
        self.robot = robot
        self.stop_seconds = stop_seconds
        self.guard = Guard(robot, Settings())
        self.start = 0.0
        self.send_state(0)
        if robot.pd:
            self.guard.stand_up(0)
            while self.guard.phase == Phase.STANDING_UP:
                self.start += robot.dt
                self.send_state(0)
        self.send_command(0)
        self.guard.arm(self.start)

    def send_state(self, elapsed):
        now = self.start + elapsed
        self.guard.on_state(SensorSample(round(now * 1e9), self.robot.make_rest_state()), now)

    def send_command(self, elapsed, state_age=0):
        stamp = self.guard.latest_sample.stamp - round(state_age * 1e9)
        setpoint = self.robot.drive.to_setpoint(np.zeros(len(self.robot.joints)))
        return self.guard.on_command(stamp, setpoint, self.start + elapsed)

    def run_tick(self, elapsed, missing_stream):
        """Sends a message of the other stream, and returns the safe command if there is one."""
        if missing_stream == "state":
            self.send_command(elapsed)
        else:
            self.send_state(elapsed)
        return self.guard.on_tick(self.start + elapsed)


@pytest.fixture(params=STOP_SECONDS, ids=["torque", "pd"])
def armed(request):
    return ArmedGuard(request.getfixturevalue(request.param), STOP_SECONDS[request.param])


@pytest.mark.parametrize("missing_stream", ["state", "command"])
def test_the_safe_command_starts_at_the_default_timeout(armed, missing_stream):
    assert armed.run_tick(DEFAULT_TIMEOUT_SECONDS - MARGIN_SECONDS, missing_stream) is None
    setpoint = armed.run_tick(DEFAULT_TIMEOUT_SECONDS + MARGIN_SECONDS, missing_stream)
    assert not setpoint.effort.any()
    assert not setpoint.kp.any()
    assert setpoint.kd.all() == bool(armed.robot.pd)


@pytest.mark.parametrize("missing_stream", ["state", "command"])
@pytest.mark.parametrize("is_outside", [False, True], ids=["inside", "outside"])
@pytest.mark.slow
def test_a_gap_latches_a_stop_only_beyond_the_limit(armed, missing_stream, is_outside):
    gap = armed.stop_seconds + (MARGIN_SECONDS if is_outside else -MARGIN_SECONDS)
    for elapsed in np.linspace(0, gap, 10)[1:]:
        armed.run_tick(elapsed, missing_stream)
    armed.send_state(gap)
    setpoint = armed.send_command(gap)
    if is_outside:
        assert setpoint is None
        assert armed.guard.stop_reason.startswith(f"no fresh {missing_stream}")
    else:
        assert setpoint is not None
        assert armed.guard.on_tick(armed.start + gap) is None


def test_a_command_is_not_forwarded_after_the_state_timeout(armed):
    assert armed.send_command(DEFAULT_TIMEOUT_SECONDS - MARGIN_SECONDS) is not None
    assert armed.send_command(DEFAULT_TIMEOUT_SECONDS + MARGIN_SECONDS) is None


def test_a_command_for_a_stale_state_stops_the_guard(armed):
    assert armed.send_command(0, state_age=armed.stop_seconds - MARGIN_SECONDS) is not None
    assert armed.send_command(0, state_age=armed.stop_seconds + MARGIN_SECONDS) is None
    assert "stale state" in armed.guard.stop_reason


def test_a_stall_of_the_guard_process_stops_the_guard(armed):
    armed.guard.on_pause(armed.stop_seconds - MARGIN_SECONDS)
    assert armed.guard.is_armed
    armed.guard.on_pause(armed.stop_seconds + MARGIN_SECONDS)
    assert "did not run" in armed.guard.stop_reason


def test_a_launch_refuses_a_timeout_of_one_period_before_any_node_starts():
    with pytest.raises(SettingError, match="timeout"):
        plan_launch("sim", {"config": "go2", "mode": "hardware", "timeout": 0.02})
