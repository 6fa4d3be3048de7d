"""The odometry of a Go2, which has only an IMU and encoders."""

import numpy as np
import pytest
from support.simulation import run_steps

SETTINGS = {"config": "go2", "noise": 1}


def collect_odometry(step_count, **overrides):
    """Returns each step's errors and variances, both (steps, position or velocity, x or y)."""
    errors = []
    variances = []
    truth = None
    for simulator, loop in run_steps(step_count, **SETTINGS, **overrides):
        if truth:  # The estimate is of the state before the simulator's step.
            estimate = simulator.robot.to_spatial(loop.estimate)
            errors.append([estimate.position - truth.position, estimate.linear - truth.linear])
            variances.append(loop.odometry.compute_variances(loop.controller.normalized_residual))
        truth = simulator.robot.to_spatial(simulator.plant.state)
    return np.array(errors)[..., :2], np.array(variances)[..., :2]


@pytest.mark.parametrize(
    ("faults", "max_drift"),
    [
        ("", 0.02),
        ("FL_thigh_joint.offset=0.03,RR_hip_joint.offset=-0.03,payload=2", 0.02),
        ("FR_calf_joint=0", 0.3),  # The robot sways, and its feet slide.
    ],
)
@pytest.mark.slow
def test_position_drift_in_20_seconds_of_standing_is_bounded(faults, max_drift):
    errors, _ = collect_odometry(1100, cmd_vel="0", faults=faults)
    assert np.linalg.norm(errors[-1, 0] - errors[100, 0]) < max_drift


@pytest.mark.parametrize("cmd_vel", ["0", "0.05", "0.6,0.2,0.5"])
@pytest.mark.slow
def test_covariances_match_the_errors(cmd_vel):
    errors, variances = collect_odometry(400, cmd_vel=cmd_vel)
    position_ratio, velocity_ratio = np.sqrt((errors**2 / variances)[50:].mean((0, 2)))
    assert 0.3 < velocity_ratio < 2
    assert position_ratio < 3
    assert (np.diff(variances[:, 0, 0]) >= 0).all()
