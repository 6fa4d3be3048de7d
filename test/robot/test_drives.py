import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.simulation import load_kinematics

pytestmark = pytest.mark.parametrize("name", ["half_cheetah", "go2"])
seeds = st.integers(0, 10_000)


def sample_drive_inputs(name, seed):
    robot = load_kinematics(name).robot
    action, angles, rates = np.random.default_rng(seed).uniform(-1, 1, (3, len(robot.joints)))
    return robot.drive, action, robot.stance_angles + angles, 10 * rates


@given(seed=seeds)
def test_drive_torques_match_the_setpoint_torques(name, seed):
    drive, action, *joint_state = sample_drive_inputs(name, seed)
    setpoint = drive.to_setpoint(action)
    expected = (setpoint.compute_torques(*joint_state) / drive.limits).clip(-1, 1)
    np.testing.assert_allclose(drive.compute_torques(action, *joint_state), expected, atol=1e-5)
    np.testing.assert_allclose(drive.to_action(setpoint), action, atol=1e-6)


@given(seed=seeds)
def test_clip_action_clips_the_resulting_torques(name, seed):
    drive, action, *joint_state = sample_drive_inputs(name, seed)
    clipped_torques = drive.compute_torques(
        drive.clip_action(action, *joint_state, -0.1, 0.3), *joint_state
    )
    np.testing.assert_allclose(
        clipped_torques, drive.compute_torques(action, *joint_state).clip(-0.1, 0.3), atol=1e-5
    )


@given(seed=seeds, offset=st.floats(-0.5, 0.5))
def test_shift_action_compensates_for_an_encoder_offset(name, seed, offset):
    drive, action, angles, rates = sample_drive_inputs(name, seed)
    shifted_torques = drive.compute_torques(
        drive.shift_action(action, offset), angles + offset, rates
    )
    np.testing.assert_allclose(
        shifted_torques, drive.compute_torques(action, angles, rates), atol=1e-5
    )
