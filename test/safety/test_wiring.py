"""The guard and `mbmrl check` against simulated robots, with correct and incorrect wiring."""

import re

import numpy as np
import pytest
from support.guard_harness import WIRING_ERRORS, GuardHarness, WiringError, corrupt_field

from mbmrl_ros.control.guard_phase import Phase
from mbmrl_ros.safety.wiring_test import WiringTest
from mbmrl_ros.utils.errors import StateError


@pytest.mark.parametrize(
    ("config", "name"),
    [(config, name) for config in WIRING_ERRORS for name in WIRING_ERRORS[config]],
)
@pytest.mark.slow
def test_a_wiring_error_is_identified_within_two_seconds_and_not_diagnosed(config, name):
    wiring_error, pattern = WIRING_ERRORS[config][name]
    harness = GuardHarness(config, wiring_error, torque_limit=1)
    assert re.search(pattern, harness.run_armed(2))
    assert not harness.diagnosed_joints
    assert harness.robot.body.compute_tilt(harness.simulator.positions) < 0.6


@pytest.mark.slow
def test_a_distant_odometry_origin_is_accepted():
    distant_origin = corrupt_field("position", lambda position: position + np.array([4e6, 7, 0]))
    harness = GuardHarness("default", distant_origin, torque_limit=1)
    assert harness.run_armed(2.5) == ""
    assert harness.simulator.travel[0] > 2


@pytest.mark.parametrize(
    "faults", ["FR_calf_joint=0", "RL_thigh_joint.lock=1", "FL_hip_joint=0.3,friction=0.5"]
)
@pytest.mark.slow
def test_a_joint_fault_is_not_reported_as_a_wiring_error(faults):
    harness = GuardHarness("go2", faults=faults)
    harness.stand_up()
    assert harness.guard.phase == Phase.STANDING


@pytest.mark.parametrize("faults", ["bthigh=0,bshin=0", "fthigh.lock=1,bfoot=0.3"])
@pytest.mark.slow
def test_a_torque_robot_stays_armed_with_joint_faults(faults):
    assert GuardHarness("default", faults=faults, torque_limit=0.5).run_armed(2) == ""


@pytest.mark.slow
def test_sensor_noise_above_the_nominal_level_is_accepted():
    harness = GuardHarness("go2", noise=4)
    harness.stand_up()
    harness.run_for(20)
    assert harness.guard.phase == Phase.STANDING


@pytest.mark.slow
def test_a_go2_stands_up_tolerates_a_dead_joint_and_lies_down():
    harness = GuardHarness("go2", loss=0.01)
    guard = harness.guard
    simulator = harness.simulator
    assert simulator.fallen
    assert harness.run_armed(2) == ""
    simulator.plant.set_faults({"FR_thigh_joint": 0})
    harness.run_for(4, lambda: simulator.fallen)
    assert guard.is_armed
    assert not simulator.fallen
    assert "FR_thigh_joint" in harness.diagnosed_joints
    with pytest.raises(StateError, match="the robot would fall"):
        guard.disable_torque()

    simulator.plant.set_faults({})
    guard.lie_down(harness.now)
    harness.run_for(6, lambda: not guard.is_powered)
    assert guard.phase == Phase.LYING
    assert harness.robot.body.get_height(simulator.positions) < 0.15
    assert simulator.active_setpoint.kd.all()
    guard.disable_torque()
    harness.run_for(0.2)
    assert not np.any([simulator.active_setpoint.kp, simulator.active_setpoint.kd])


@pytest.mark.slow
def test_a_go2_that_is_pushed_over_is_damped():
    harness = GuardHarness("go2")
    harness.run_armed(0.5)
    harness.simulator.plant.set_faults({"push": 6})
    harness.run_for(2)
    assert re.search("tilt|trunk is down", harness.guard.stop_reason)
    assert not harness.simulator.active_setpoint.kp.any()


@pytest.mark.parametrize("config", ["default", "go2"])
@pytest.mark.parametrize("faults", ["hanging=0.3", ""])
@pytest.mark.slow
def test_the_wiring_test_passes_with_correct_wiring(config, faults):
    findings, report = GuardHarness(config, faults=faults).run_wiring_test()
    assert not findings
    assert report.count(" ok") >= 5 * 6


def test_the_wiring_test_reports_a_low_topic_rate():
    harness = GuardHarness("default")
    wiring_test = WiringTest(harness.guard, harness.settings)
    wiring_test.format_report({"odom": 68, "joint_states": 99}, "")
    messages = [finding.text for finding in wiring_test.findings]
    assert messages == ["odom arrives at 68 Hz, but the model needs 100"]


@pytest.mark.parametrize("config", ["default", "go2"])
@pytest.mark.slow
def test_gaps_in_the_stamps_are_not_reported_as_unit_errors(config):
    harness = GuardHarness(config, timeout=0.9)
    rng = np.random.default_rng(0)

    def inject_stamp_gap(*_):
        if rng.random() < 0.02:
            harness.simulator.clock += 400_000_000

    harness.step_callbacks.append(inject_stamp_gap)
    assert harness.run_wiring_test()[0] == []


@pytest.mark.parametrize(
    ("config", "faults", "wiring_error", "expected"),
    [
        ("go2", "hanging=0.3", "hip_reversed", {("FR_hip_joint", "direction")}),
        ("go2", "hanging=0.3", "thigh_reversed", {("FL_thigh_joint", "range")}),
        ("go2", "hanging=0.3", "two_pi", {("FL_thigh_joint", "range")}),
        ("go2", "", "imu_backwards", {("", "axes")}),
        ("default", "", WiringError([(0, 3)]), {("bthigh", "order"), ("fthigh", "order")}),
        ("default", "hanging=0.3", WiringError(reversed_joints=[1]), {("bshin", "direction")}),
    ],
)
@pytest.mark.slow
def test_the_wiring_test_reports_the_affected_joints_and_aspects(
    config, faults, wiring_error, expected
):
    if isinstance(wiring_error, str):
        wiring_error, _ = WIRING_ERRORS[config][wiring_error]
    findings, report = GuardHarness(config, wiring_error, faults=faults).run_wiring_test()
    reported = {(subject, finding.aspect) for finding in findings for subject in finding.subjects}
    assert reported == expected
    assert report.count("WRONG") == len(expected)
