"""The guard's lie-down motion, from the narrow, high poses in which a gait halts."""

from itertools import repeat

import numpy as np
import pytest
from support.guard_harness import GuardHarness

from mbmrl_ros.control.guard_phase import Phase

NARROW_ANGLES = np.array(
    [[-0.14, 1.0, -1.42], [0.22, 0.88, -1.56], [-0.14, 0.78, -1.55], [0.13, 0.92, -1.57]]
).ravel()
"""A Go2's joint angles (rad) at the end of the phase `halting`, at a height of 0.34 m."""
GAIT_TARGET_OFFSETS = np.tile([0, 0, 0.25], 4)
"""Offsets (rad) of the targets that carry its weight at the gait's gains."""


def lie_down_from_narrow_pose(faults):
    """Returns the `LieDownResult` and the final height (m), without running a controller."""
    harness = GuardHarness("go2")
    robot = harness.robot
    simulator = harness.simulator
    state = robot.make_rest_state()
    state[2] = 0.335
    state[robot.layout.angles] = NARROW_ANGLES
    simulator.reset(0, state)
    setpoint = simulator.active_setpoint._replace(position=NARROW_ANGLES + GAIT_TARGET_OFFSETS)
    simulator.set_setpoint(setpoint)
    harness.step()
    harness.guard.start_routine("stand", Phase.STANDING, lambda _: repeat(setpoint), harness.now)
    simulator.plant.set_faults(faults)
    harness.run_for(0.1)
    return harness.lie_down(), robot.body.get_height(simulator.positions)


@pytest.mark.parametrize("leg", ["FL", "RR"])
@pytest.mark.parametrize("joint", ["hip", "thigh", "calf"])
@pytest.mark.parametrize(("suffix", "value"), [("", 0), (".lock", 1)], ids=["dead", "locked"])
def test_a_go2_lies_down_upright_with_a_failed_joint(leg, joint, suffix, value):
    result, height = lie_down_from_narrow_pose({f"{leg}_{joint}_joint{suffix}": value})
    assert result.is_upright
    assert result.max_tilt < 0.7
    assert result.max_rise < 0.01
    assert result.impact_speed < 1
    assert height < 0.15


def test_a_healthy_go2_lies_down_level_and_without_impact():
    result, height = lie_down_from_narrow_pose({})
    assert result.is_upright
    assert result.max_tilt < 0.15
    assert result.impact_speed < 0.2
    assert height < 0.15
