"""Motor and battery monitoring, and the guard's reaction to it."""

import numpy as np
import pytest
from support.guard_harness import GuardHarness

from mbmrl_ros.control.guard_phase import Phase
from mbmrl_ros.hardware.health import Health
from mbmrl_ros.safety.health import HealthMonitor
from mbmrl_ros.utils.errors import StateError

JOINTS = [f"joint{index}" for index in range(12)]


def make_health(temperature=35, inactive_count=0, charge=90):
    temperatures = np.r_[np.full(11, 35), temperature]
    return Health(temperatures, (np.arange(12) >= inactive_count).astype(int), charge, 28.0, 2.0)


def run_monitor(*readings, is_powered=True):
    """Returns a monitor that has received each reading for one second."""
    monitor = HealthMonitor(JOINTS)
    for index, health in enumerate(readings):
        monitor.update(health, index, is_powered)
        monitor.update(health, index + 0.9, is_powered)
    return monitor


@pytest.mark.parametrize(
    ("fields", "warnings", "errors"),
    [
        ({"temperature": 69, "charge": 21}, [], []),
        ({"temperature": 78}, ["temperature/joint11"], []),
        ({"temperature": 80}, [], ["temperature/joint11"]),
        ({"charge": 20}, ["battery/charge"], []),
        ({"charge": 10}, [], ["battery/charge"]),
        ({"charge": 0}, [], ["battery/charge"]),
        ({"inactive_count": 1}, ["mode"], []),
        ({"inactive_count": 2}, [], ["mode"]),
        ({"inactive_count": 12}, [], ["mode"]),
    ],
)
def test_each_limit_warns_before_it_is_critical(fields, warnings, errors):
    monitor = run_monitor(make_health(), make_health(**fields))
    assert (list(monitor.warnings), list(monitor.errors)) == (warnings, errors)
    assert monitor.is_critical == bool(errors)


def test_unmeasured_fields_and_unpowered_motors_are_not_errors():
    unmeasured = run_monitor(Health(np.zeros(12, int), np.zeros(12, int), 0, 0.0, 0.0))
    switched_off = run_monitor(make_health(), make_health(inactive_count=12), is_powered=False)
    assert not any(monitor.warnings | monitor.errors for monitor in (unmeasured, switched_off))
    assert "battery/charge" not in unmeasured.get_values()


def test_limits_have_hysteresis_and_ignore_an_outlier():
    assert run_monitor(make_health(81), make_health(77)).is_critical
    assert not run_monitor(make_health(81), make_health(74)).errors
    assert run_monitor(make_health(charge=9), make_health(charge=13)).is_critical
    monitor = HealthMonitor(JOINTS)
    for step in range(50):
        monitor.update(make_health(127 if step == 5 else 77), step / 50, is_powered=True)
        assert not monitor.is_critical


@pytest.mark.slow
def test_a_go2_with_an_overheated_motor_lies_down_and_refuses_to_stand_up():
    harness = GuardHarness("go2")
    guard = harness.guard
    assert harness.run_armed(0.5) == ""
    phases = []

    def report_overheated_motor(*_):
        guard.on_health(make_health(82), harness.now)
        phases.append(guard.phase)

    harness.step_callbacks.append(report_overheated_motor)
    harness.run_for(8, lambda: not guard.is_powered)
    assert list(dict.fromkeys(phases)) == ["armed", "halting", "lying_down", "lying"]
    with pytest.raises(StateError, match=r"cannot stand up: .* RR_calf_joint is 82 °C"):
        guard.stand_up(harness.now)

    harness.step_callbacks.clear()
    guard.on_health(make_health(60), harness.now)
    guard.start_routine(
        "move", Phase.CHECKING, lambda generator: generator.hold_pose(60), harness.now
    )
    harness.step_callbacks.append(report_overheated_motor)
    harness.run_for(8, lambda: not guard.is_powered)
    assert phases[-2] == Phase.LYING_DOWN
    assert "82 °C" in guard.stop_reason


def test_a_voltage_without_a_charge_is_not_an_empty_battery(go2):
    monitor = HealthMonitor(go2.joints)
    monitor.update(Health(np.zeros(12), np.zeros(12), 0, 28.0, 1.0), 0.0, False)
    assert not monitor.errors
