import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.simulation import load_kinematics, sample_state

from mbmrl_ros.robot.bases.floating import euler_to_quaternion, quaternion_to_euler

seeds = st.integers(0, 10_000)
parametrize_base_types = pytest.mark.parametrize("name", ["half_cheetah", "go2"])


def quaternion_to_matrix(quaternion):
    matrix = np.empty(9)
    mujoco.mju_quat2Mat(matrix, np.array(quaternion))
    return matrix.reshape(3, 3)


@parametrize_base_types
@given(seed=seeds)
def test_measured_and_centred_conversions_round_trip(name, seed):
    robot = load_kinematics(name).robot
    state = sample_state(robot, seed)
    np.testing.assert_allclose(robot.to_centred(robot.to_measured(*state)), state, atol=1e-9)


@parametrize_base_types
@given(seed=seeds)
def test_spatial_conversion_round_trips_and_matches_finite_differences(name, seed):
    robot = load_kinematics(name).robot
    body = robot.body
    positions, velocities = sample_state(robot, seed)
    spatial = body.to_spatial(*body.to_measured(positions, velocities))
    for actual, expected in zip(
        body.from_spatial(spatial), body.to_measured(positions, velocities), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-9)

    derivatives = velocities.copy()
    derivatives[body.travel] = velocities[body.travel] @ body.compute_level_rotation(positions)
    next_spatial = body.to_spatial(*body.to_measured(positions + 1e-6 * derivatives, velocities))
    displacement = quaternion_to_matrix(spatial.orientation).T @ (
        next_spatial.position - spatial.position
    )
    rotation_vector = np.empty(3)
    mujoco.mju_subQuat(rotation_vector, next_spatial.orientation, spatial.orientation)
    np.testing.assert_allclose([1e6 * displacement, 1e6 * rotation_vector], spatial[2:], atol=1e-4)


@parametrize_base_types
@given(seed=seeds)
def test_tilt_and_world_forward_match_the_orientation(name, seed):
    robot = load_kinematics(name).robot
    body = robot.body
    positions, velocities = sample_state(robot, seed)
    rotation = quaternion_to_matrix(
        body.to_spatial(*body.to_measured(positions, velocities)).orientation
    )
    assert body.compute_tilt(positions) == pytest.approx(np.arccos(rotation[2, 2]), abs=0.005)
    np.testing.assert_allclose(
        body.compute_world_forward(positions), body.compute_level_rotation(positions)[:, 0]
    )


@given(*3 * [st.floats(-1.5, 1.5)], st.sampled_from([1, -1, 2.5]))
def test_quaternion_to_euler_ignores_sign_and_scale(roll, pitch, yaw, scale):
    angles = 2 * roll, pitch, 2 * yaw
    assert quaternion_to_euler(scale * np.array(euler_to_quaternion(*angles))) == pytest.approx(
        angles, abs=1e-9
    )


def test_euler_rates_are_finite_at_gimbal_lock():
    pose = np.array([0, 0, 1, *euler_to_quaternion(0, np.pi / 2, 0)])
    assert abs(load_kinematics("go2").robot.body.to_centred(pose, np.ones(6))[1]).max() < 10
