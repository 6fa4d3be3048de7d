"""A biped behind the guard, which can neither stand nor lie down without balancing."""

import numpy as np
import pytest
from support.guard_harness import GuardHarness, WiringError

from mbmrl_ros.control.guard_phase import Phase
from mbmrl_ros.utils.errors import StateError

pytestmark = pytest.mark.slow


def test_it_walks_from_the_harness_and_halts_instead_of_lying_down():
    harness = GuardHarness("g1", cmd_vel=0.5, iterations=0)
    simulator = harness.simulator
    standing_height = harness.robot.follow["height"]
    assert simulator.plant.state[2] == pytest.approx(standing_height, abs=0.05)
    assert harness.run_armed(5) == ""
    assert np.linalg.norm(simulator.positions[:2]) > 1.5
    harness.guard.lie_down(harness.now)
    harness.run_for(4)
    assert harness.guard.phase == Phase.STANDING
    assert not simulator.fallen and not harness.diagnosed_joints
    assert np.linalg.norm(simulator.travel[:2]) < 0.1
    with pytest.raises(StateError, match="a biped would fall"):
        harness.guard.lie_down(harness.now)


def test_swapped_commands_stop_it_before_it_is_armed():
    harness = GuardHarness("g1", WiringError([(2, 8)], signals=("commands",)))
    assert "hip_yaw_joint" in harness.start_robot()
    assert harness.armed_duration == 0


def test_the_wiring_check_passes_in_the_air():
    findings, report = GuardHarness("g1", faults="hanging=0.3").run_wiring_test()
    assert not findings, report
