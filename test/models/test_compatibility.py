"""Loading a checkpoint for a robot whose torque limits differ from those used in training."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.go2_variants import write_variant
from support.simulation import load_kinematics, run_steps

from mbmrl_ros.models.dynamics import Transition
from mbmrl_ros.models.estimator import Estimator
from mbmrl_ros.models.storage import load_checkpoint, save_checkpoint
from mbmrl_ros.robot.mjcf import resolve_mjcf_path
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.utils.errors import CheckpointError

LIMIT_SUBSTITUTIONS = (r"45\.43", "35.55"), (r"23\.7", "30")
"""Lowers the Go2's calf limit and raises its hip and thigh limits (N·m) in the MJCF file."""


@pytest.mark.slow
def test_each_joint_uses_the_lower_limit_and_the_robot_walks():
    robot_path = write_variant(*LIMIT_SUBSTITUTIONS)
    *_, (simulator, loop) = run_steps(75, config="go2", robot=robot_path)
    assert simulator.robot.limits.tolist() == 4 * [23.7, 23.7, 35.55]
    assert simulator.plant.state[0] > 0.5
    assert not simulator.fallen
    assert not str(loop.controller.diagnosis)


def test_lower_mjcf_limit_replaces_the_inherited_limit(robot):
    mjcf = resolve_mjcf_path(robot.mjcf).read_text()
    Path("a.xml").write_text(mjcf.replace('gear="90"', 'gear="50"').replace('"30"', '"99"'))
    Path("a.yaml").write_text("like: half_cheetah\nmjcf: a.xml")
    assert load_robot("a.yaml").joints == robot.joints | {"bshin": 50}


def test_renamed_robot_keeps_the_mjcf_limits():
    robot = load_robot(write_variant(*LIMIT_SUBSTITUTIONS, description="like: go2\nname: dog"))
    assert robot.limits.tolist() == 4 * [30, 30, 35.55]


@pytest.mark.parametrize(("config", "robot_name"), [("go2", "go2"), ("default", "half_cheetah")])
def test_equal_torques_give_equal_network_inputs(config, robot_name):
    kinematics = load_kinematics(robot_name)
    robot = kinematics.robot
    halved_limits = {joint: limit / 2 for joint, limit in robot.joints.items()}
    weaker_robot = replace(robot, joints=halved_limits)
    save_checkpoint(load_checkpoint(config, weaker_robot), Path("copy.npz"))
    state = kinematics.to_centred(robot.make_rest_state())
    setpoint = robot.drive.to_setpoint(np.full(len(robot.joints), 0.1))

    def compute_network_inputs(checkpoint_name, target_robot):
        dynamics = load_checkpoint(checkpoint_name, target_robot).dynamics
        action = target_robot.drive.to_action(setpoint)[None]
        context = dynamics.context_space.split(dynamics.context_space.nominal[None])
        inputs = dynamics.make_batch(Transition(state, action, state), context).inputs
        if robot.senses == "imu":
            return np.hstack(
                [inputs, Estimator(dynamics).compute_frame(state._replace(action=action))]
            )
        return inputs

    expected = compute_network_inputs(config, robot)
    for checkpoint_name in (config, "copy.npz"):
        actual = compute_network_inputs(checkpoint_name, weaker_robot)
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_higher_limit_is_rejected_with_the_joint_name(robot):
    with pytest.raises(CheckpointError, match=r"bshin .* 90 N·m, not 95 N·m; map bshin to at most"):
        load_checkpoint("default", replace(robot, joints=robot.joints | {"bshin": 95}))
