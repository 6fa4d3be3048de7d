"""The state estimator, on a walking Go2."""

import numpy as np
import pytest
from support.simulation import collect_transitions, load_kinematics, run_steps

from mbmrl_ros.models.estimator import Estimator
from mbmrl_ros.models.storage import load_checkpoint
from mbmrl_ros.sensors.state_estimation import StateEstimator

WALK_SETTINGS = {"config": "go2", "cmd_vel": "0.6,0.2,0.5", "iterations": 0}
HEIGHT_INDEX = 3
LINEAR_VELOCITY_INDICES = [0, 1, 3]


@pytest.fixture(scope="module")
def go2_checkpoint():
    return load_checkpoint("go2", load_kinematics("go2").robot)


def test_targets_restore_the_state_from_a_masked_state(go2_checkpoint):
    estimator = Estimator(go2_checkpoint.dynamics)
    true_state = collect_transitions(20, **WALK_SETTINGS, faults="slope=0.1,bumps=0.03")[-1].after
    masked_state = estimator.mask_unmeasured(true_state)
    restored_state = estimator.complete_state(masked_state, estimator.compute_targets(true_state))
    for actual, expected in zip(restored_state, true_state, strict=True):
        assert expected.any()
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_estimate_ignores_unmeasured_values_and_history_before_a_reset(go2_checkpoint):
    *earlier_transitions, (_, action, state) = collect_transitions(10, **WALK_SETTINGS)
    used_estimator = StateEstimator(go2_checkpoint.robot, go2_checkpoint)
    new_estimator = StateEstimator(go2_checkpoint.robot, go2_checkpoint)
    for transition in earlier_transitions:
        used_estimator.estimate_state(transition.after, transition.action, np.array([False]))
    perturbed_state = state.map(np.copy)
    perturbed_state.positions[0, HEIGHT_INDEX] += 1
    perturbed_state.velocities[0, LINEAR_VELOCITY_INDICES] += 1

    estimate = used_estimator.estimate_state(state, action, np.array([True]))
    perturbed_estimate = new_estimator.estimate_state(perturbed_state, action, np.array([True]))
    assert all(map(np.array_equal, estimate, perturbed_estimate))


def test_bundled_estimator_tracks_height_velocity_and_odometry():
    true_state = None
    errors = []
    for simulator, loop in run_steps(150, **WALK_SETTINGS, noise=1):
        if true_state is not None:  # The estimate is of the state before the simulator's step.
            to_centred = simulator.robot.to_centred
            errors.append(np.subtract(to_centred(loop.estimate), to_centred(true_state)))
        true_state = simulator.plant.state
    position_rms, velocity_rms = np.sqrt(np.square(errors[25:]).mean(0))
    assert position_rms[HEIGHT_INDEX] < 0.015
    assert velocity_rms[LINEAR_VELOCITY_INDICES].max() < 0.1
    odometry_drift = np.hypot(*errors[-1][0, :2])
    assert odometry_drift < 0.1 * np.hypot(*true_state[:2])
