"""On a robot, only `guard/stand_up` gets a fallen robot up."""

import numpy as np
import pytest
from support.guard_harness import WIRING_ERRORS, GuardHarness

from mbmrl_ros.control.guard_phase import Phase
from mbmrl_ros.utils.errors import StateError

pytestmark = pytest.mark.slow
SEED = 1


def make_fallen_harness(**settings):
    """The robot is on its back. From its side, it often rolls onto its belly by itself."""
    harness = GuardHarness("go2", seed=SEED, scenario="fallen", cmd_vel="0.5", **settings)
    harness.start_controller()
    return harness


def record_phases(harness):
    phases = []
    harness.step_callbacks.append(lambda *_: phases.append(harness.guard.phase))
    return phases


def test_a_fallen_robot_stays_down_until_it_is_told_to_stand_up():
    harness = make_fallen_harness()
    harness.run_for(2)
    assert harness.simulator.fallen
    assert not harness.guard.is_engaged

    phases = record_phases(harness)
    torques = []
    harness.step_callbacks.append(lambda *_: torques.append(harness.guard._limiter.last_torques))
    harness.stand_up()
    assert (harness.guard.phase, harness.guard.stop_reason) == (Phase.STANDING, "")
    assert Phase.GETTING_UP in phases
    assert not harness.simulator.fallen
    assert (abs(np.array(torques)) / harness.robot.limits).max() <= 0.8 + 1e-9


def test_after_a_fall_with_a_dead_joint_it_stays_stopped_and_then_walks_on():
    schedule = {0: {}, 125: {"FR_thigh_joint": 0}, 200: {"overturn": 1}}
    harness = GuardHarness("go2", seed=SEED, schedule=schedule, cmd_vel="0.5")
    assert harness.run_armed(5)
    harness.run_for(3)
    assert harness.guard.phase == Phase.STOPPED
    assert harness.simulator.fallen

    harness.stand_up()
    harness.guard.arm(harness.now)
    harness.run_for(3)
    assert harness.guard.is_armed
    assert harness.simulator.travel[0] > 0.3
    assert harness.scheduler.faults_by_joint == {"FR_thigh_joint": "dead"}


def test_it_stops_with_an_error_after_the_last_attempt():
    harness = make_fallen_harness(torque_limit=0.03)
    harness.stand_up()
    assert harness.guard.phase == Phase.STOPPED
    assert "could not get up" in harness.guard.stop_reason


def test_without_a_controller_that_can_get_up_the_request_is_refused():
    harness = GuardHarness("go2", seed=SEED, scenario="fallen")
    with pytest.raises(StateError, match=r"cannot stand up: .* tilt"):
        harness.stand_up()


def test_an_imu_that_is_upside_down_does_not_start_an_attempt():
    harness = GuardHarness("go2", WIRING_ERRORS["go2"]["imu_upside_down"][0])
    harness.start_controller()
    phases = record_phases(harness)
    harness.stand_up()
    assert "the legs carry the robot" in harness.guard.stop_reason
    assert Phase.GETTING_UP not in phases


def test_a_silent_controller_stops_an_attempt():
    harness = make_fallen_harness()
    harness.guard.stand_up(harness.now)
    harness.run_for(10, lambda: harness.guard.phase == Phase.GETTING_UP)
    harness.scheduler = None
    harness.run_for(0.2)
    assert "no fresh command" in harness.guard.stop_reason
